from pathlib import Path

from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.data import DataSource, ModelInput
from trapvine.core.plugins import resolve
from trapvine.data.dataset import Dataset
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
    downloaded = receipt.with_suffix("") if receipt else None
    root = Path(source.path).expanduser() if source.path else downloaded

    def prepared(model_input: ModelInput | None) -> Dataset:
        prepare(name, source, root, seed, out, model_input)
        return Dataset.open(out)

    if models:
        # Imported by name, so that only a data set with supplied models depends on their code.
        resolve("trapvine.models.loading:prepared_for")(models, prepared)
    else:
        prepare(name, source, root, seed, out)


if __name__ == "__main__":
    run(main)
