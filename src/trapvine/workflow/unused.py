"""Find the kept models and checkpoints that no study in this folder uses."""

import re
from pathlib import Path

from trapvine.workflow import paths
from trapvine.workflow.lineage import location
from trapvine.workflow.ownership import Owner
from trapvine.workflow.provenance import read_provenance


def unused_training() -> list[Path]:
    root = Path(paths.RESULTS)
    models, checkpoints = (
        sorted(Path(folder).glob("*.safetensors")) for folder in (paths.TRAINED, paths.CHECKPOINTS)
    )
    # One folder at a time, since `rglob` does not follow a study's folder that is a link.
    results = {
        file
        for folder in root.glob("*/")
        for pattern in ("model.safetensors", "autoencoders/*.safetensors")
        for file in folder.rglob(pattern)
    }
    owners = filter(None, map(Owner.of_folder, [root, *root.glob("*/")]))
    read = {location(path) for owner in owners for path in owner.reads}
    in_use = {_key(file) for file in results if not _is_partial(file)}
    return [
        file
        for file in [*models, *checkpoints]
        if _is_partial(file)
        or (
            # A checkpoint's parts are numbered. Under any other name, it is a user's copy.
            (re.sub(r"\.\d+$", "", file.stem) if file in checkpoints else file.stem) == _key(file)
            and location(file) not in read
            and (file in checkpoints or file.stem not in in_use)
            and _replaced(file)
        )
    ]


def _key(file: Path) -> str | None:
    return read_provenance(file).get("key")


def _is_partial(file: Path) -> bool:
    """Whether a killed job left it half-written."""
    return any(re.match(r"\..*-\d+~", part) for part in file.parts)


def _replaced(file: Path) -> bool:
    """False while a study is part-way: Snakemake has cleared the result, but not yet rebuilt it."""
    outputs = map(Path, read_provenance(file).get("outputs", []))
    return all(output.exists() or not paths.study_folder(output).exists() for output in outputs)
