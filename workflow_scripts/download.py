from pathlib import Path

from trapvine.core import artifacts
from trapvine.data.download import download
from trapvine.workflow.job import run


def main(name: str, receipt: Path) -> None:
    download(name, receipt.with_suffix(""))
    artifacts.write_json(receipt, dataset=name)


if __name__ == "__main__":
    run(main)
