"""`trapvine prune`: drop kept training that no study in this folder uses."""

import argparse
from pathlib import Path

from trapvine.workflow import paths
from trapvine.workflow.provenance import read_provenance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--delete", action="store_true", help="delete them too")


def prune(delete: bool) -> int:
    models, checkpoints = (
        sorted(Path(folder).glob("*.safetensors")) for folder in (paths.TRAINED, paths.CHECKPOINTS)
    )
    results = set(Path(paths.RESULTS).rglob("*.safetensors")) - {*models, *checkpoints}
    in_use = {read_provenance(file).get("key") for file in results if not _is_partial(file)}
    unused = [
        file
        for file in [*models, *checkpoints]
        if _is_partial(file)
        or ((file in checkpoints or file.stem not in in_use) and _replaced(file))
    ]
    megabytes = sum(file.stat().st_size for file in unused) / 1e6
    for file in unused:
        print(file)
        if delete:
            file.unlink()
    outcome = "deleted" if delete else "unused. Add --delete to delete them, while no study runs"
    print(f"{len(unused)} files ({megabytes:.1f} MB) {outcome}.")
    return 0


def _is_partial(file: Path) -> bool:
    """Whether a killed job left it half-written."""
    return any(part.startswith(".") for part in file.parts)


def _replaced(file: Path) -> bool:
    """False while a study is part-way: Snakemake has cleared the result, but not yet rebuilt it."""
    outputs = map(Path, read_provenance(file).get("outputs", []))
    return all(output.exists() or not paths.study_folder(output).exists() for output in outputs)
