from pathlib import Path

from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.data import DataSource
from trapvine.core.plugins import resolve
from trapvine.data.prepare import prepare
from trapvine.workflow.job import run


def main(
    name: str,
    source: DataSource,
    seed: int,
    receipt: Path | None,
    out: Path,
    models: list[ClassifierRecipe] | None = None,
) -> None:
    # Imported by name, so that only a data set with supplied models depends on their code.
    model_input = resolve("trapvine.models.sources:largest_input")(models) if models else None
    downloaded = receipt.with_suffix("") if receipt else None
    root = Path(source.path).expanduser() if source.path else downloaded
    prepare(name, source, root, seed, out, model_input)


if __name__ == "__main__":
    run(main)
