"""`trapvine prune`: drop kept training that no study in this folder uses."""

from pathlib import Path

from trapvine import artifacts
from trapvine.workflow import paths


def prune(delete: bool) -> int:
    models = (
        model
        for pattern in ("model.safetensors", "autoencoders/*.safetensors")
        for model in Path(paths.RESULTS).rglob(pattern)
    )
    in_use = {(artifacts.read_header(model)["provenance"] or {}).get("key") for model in models}
    kept = [*Path(paths.TRAINED).glob("*"), *Path(paths.CHECKPOINTS).glob("*")]
    unused = sorted(file for file in kept if file.stem not in in_use)
    megabytes = sum(file.stat().st_size for file in unused) / 1e6
    for file in unused:
        print(file)
        if delete:
            file.unlink()
    outcome = "deleted" if delete else "unused. Add --delete to delete them, while no study runs"
    print(f"{len(unused)} files ({megabytes:.1f} MB) {outcome}.")
    return 0
