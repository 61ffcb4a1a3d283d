"""Turn any source into the one data set format."""

from pathlib import Path

import numpy as np
import pandas as pd

from trapvine.config.catalogue import BUILT_IN
from trapvine.config.data import DataSource, ModelInput
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log
from trapvine.data.converter import Converter
from trapvine.data.dataset import EXCLUDED, SPLITS, write_description
from trapvine.data.delivered import Delivered
from trapvine.data.groups import join_groups
from trapvine.data.splits import apply_limit, assign_splits


def prepare(
    name: str,
    source: DataSource,
    root: Path | None,
    seed: int,
    folder: Path,
    model_input: ModelInput | None = None,
) -> None:
    """Write the data at `root` (None for the digits) as a data set in `folder`.

    Unless `source` sets a size, large images are resized as `model_input` says.
    """
    settings = _with_defaults(name, source)
    delivered = Delivered.open(root, settings)
    delivered.require_labels()
    for part in delivered.parts:
        if source.group and part.split == "train" and part.groups is None and not part.unlisted:
            raise TrapvineError(
                f"{part.origin} has no column or key `{source.group}`. Correct or remove `group`."
            )
    rows = delivered.rows[delivered.rows["label"] >= 0].drop(columns="file").assign(poisoned=False)
    if unlabelled := len(delivered) - len(rows):
        log.warning("Left out %s images that have no label.", f"{unlabelled:,}")
    rows = apply_limit(rows, source.limit, seed)

    with artifacts.atomic(folder) as temporary:
        converter = Converter(delivered, rows.index.to_numpy(), settings, model_input)
        pixels_hash = converter.write(temporary)
        if delivered.prepared and delivered.prepared.copies:  # its groups hold them already
            copy_count = delivered.prepared.copies["images"]
        else:
            rows["group"], copy_count = join_groups(
                rows, converter.signatures, converter.thumbnails
            )
        _refuse_one_picture(rows, converter.signatures, delivered.home)
        rows.insert(1, "split", assign_splits(rows, source, seed))
        shape, decoding = converter.format
        copies = _count_copies(rows, copy_count)
        write_description(temporary, pixels_hash, shape, rows, delivered.classes, decoding, copies)
    counts = ", ".join(f"{(rows['split'] == split).sum():,} {split}" for split in SPLITS)
    log.info("%s: %d classes, %s, at %d x %d x %d", name, len(delivered.classes), counts, *shape)


def _refuse_one_picture(rows: pd.DataFrame, signatures: np.ndarray, home: Path) -> None:
    """One picture that most images show, under several labels, is a failed export."""
    hashes, counts = np.unique(signatures["hash"], return_counts=True)
    same = rows[signatures["hash"] == hashes[counts.argmax()]]
    if 2 * len(same) > len(rows) and same["label"].nunique() > 1:
        raise TrapvineError(
            f"The images in {home} are almost all alike: {len(same):,} of {len(rows):,} have the "
            f"same pixels as {same['name'].iloc[0] or 'each other'}. Check how they were exported."
        )


def _count_copies(rows: pd.DataFrame, images: int) -> dict[str, int]:
    excluded = rows["source_split"][rows["split"] == EXCLUDED]
    counts = {f"excluded_{split}": int((excluded == split).sum()) for split in SPLITS[1:]}
    if images:
        log.info("%s images are copies of others, and share their split.", f"{images:,}")
    if len(excluded):
        log.warning(
            "Excluded %d validation and %d test images that have a copy, or a member of their "
            "group, in another of the source's splits.",
            *counts.values(),
        )
    return {"images": images, **counts}


def _with_defaults(name: str, source: DataSource) -> DataSource:
    if name not in BUILT_IN:
        return source
    usual = BUILT_IN[name]
    defaults = {"channels": usual.shape[0], "size": usual.shape[1:], "group": usual.group}
    return source.model_copy(update={k: getattr(source, k) or v for k, v in defaults.items()})
