from pathlib import Path

from trapvine.config.data import DataSource
from trapvine.data.prepare import prepare
from trapvine.workflow.job import run


def main(name: str, source: DataSource, seed: int, receipt: Path | None, out: Path) -> None:
    downloaded = receipt.with_suffix("") if receipt else None
    prepare(name, source, Path(source.path).expanduser() if source.path else downloaded, seed, out)


if __name__ == "__main__":
    run(main)
