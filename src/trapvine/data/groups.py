"""Decide which images must stay in one split."""

import numpy as np
import pandas as pd

from trapvine.core.progress import log
from trapvine.data.copies import connect, group_copies
from trapvine.data.scenes import similar_frames
from trapvine.data.sequences import consecutive_frames


def join_groups(
    rows: pd.DataFrame, signatures: np.ndarray, thumbnails: np.ndarray
) -> tuple[np.ndarray, int]:
    """A group number for each row, and how many images are copies of an earlier one.

    The groups join those that the source declares, copies and, if it declares none, frames.
    """
    positions = np.arange(len(rows))
    declared, copied = _first_members(rows["group"]), _first_members(group_copies(signatures))
    links = [(positions, declared), (positions, copied)]
    if (declared == positions).all():
        training = int((rows["source_split"] == "train").sum())  # they come first
        originals = np.flatnonzero(copied[:training] == positions[:training])
        # Copies are left out, or they would pass for scenes.
        first, second = consecutive_frames(
            rows.iloc[originals], signatures["descriptor"][originals]
        )
        if not len(first):
            labels = rows["label"].to_numpy()[originals]
            first, second = similar_frames(labels, thumbnails[originals])
        if len(first):
            log.info("The images look like frames of scenes, and each scene stays in one split.")
        links.append((originals[first], originals[second]))
    groups = connect(len(rows), *map(np.concatenate, zip(*links, strict=True)))
    return groups, int((copied != positions).sum())


def _first_members(groups: pd.Series | np.ndarray) -> np.ndarray:
    """For each image, the position of the first one in its group."""
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    return firsts[members]
