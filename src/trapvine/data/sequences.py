"""Find runs of frames, as from a video, which show one scene without being copies."""

import numpy as np
import pandas as pd

# The last number in a file's name, and what follows it.
_FRAME_NUMBER = r"\d+[^\d/]*$"
_FEWEST_PAIRS = 100
# How often an image must be closer to the next than to a random one of its class. Chance is 0.5.
_CLOSER_TO_THE_NEXT = 0.7
_LONGEST_RUN_SHARE, _BLOCK_SHARE, _SHORTEST_BLOCK = 1 / 3, 1 / 10, 16


def consecutive_frames(
    rows: pd.DataFrame, descriptors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of positions in `rows` that follow each other in a run, if the data is made of runs.

    A run is in one class. Its file names differ only in their last number, or it has no names.
    """
    names, labels = rows["name"], rows["label"].to_numpy()
    stems = pd.factorize(names.str.replace(_FRAME_NUMBER, "", regex=True))[0]
    # By length first, so that frame 9 comes before frame 10.
    order = np.lexsort((pd.factorize(names, sort=True)[0], names.str.len(), stems, labels))
    labels, stems = labels[order], stems[order]
    links = np.flatnonzero((np.diff(labels) == 0) & (np.diff(stems) == 0))

    class_sizes = np.bincount(labels)[labels]
    generator = np.random.default_rng(0)
    tried = generator.permutation(links)[:2000]
    others = np.searchsorted(labels, labels[tried]) + generator.integers(class_sizes[tried])

    def similarity(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        pair = descriptors[order[these]], descriptors[order[those]]
        return np.einsum("ij,ij->i", *pair, dtype=np.float32, casting="unsafe")

    closer = similarity(tried, tried + 1) > similarity(tried, others)
    if len(tried) < _FEWEST_PAIRS or closer.mean() < _CLOSER_TO_THE_NEXT:
        return links[:0], links[:0]
    kept = []
    for run in np.split(links, np.flatnonzero(np.diff(links) > 1) + 1):
        size = class_sizes[run[0]]
        if len(run) > _LONGEST_RUN_SHARE * size:  # the names do not say where scenes end
            longest = max(int(_BLOCK_SHARE * size), min(_SHORTEST_BLOCK, size // 3), 1)
            run = np.delete(run, _cuts(similarity(run, run + 1), longest))
        kept.append(run)
    links = np.concatenate(kept)
    return order[links], order[links + 1]


def _cuts(similarity: np.ndarray, longest: int) -> list[int]:
    """The weakest links to cut so that no block has more than `longest` images."""
    cuts: list[int] = []
    start = 0
    while len(similarity) - start >= longest:
        earliest = start + longest // 3
        cuts.append(earliest + int(similarity[earliest : start + longest].argmin()))
        start = cuts[-1] + 1
    return cuts
