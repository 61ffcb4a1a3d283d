"""Choose which images to use, and carve the splits that the source lacks."""

import numpy as np
import pandas as pd

from trapvine.config.data import CALIBRATION_SHARE, DataSource
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import EXCLUDED

MAX_DEFAULT_CALIBRATION = 5_000


def apply_limit(rows: pd.DataFrame, limit: int | None, seed: int) -> pd.DataFrame:
    """At most `limit` rows of each source split."""
    if limit is None:
        return rows
    if limit < (classes := rows["label"].nunique()):
        raise TrapvineError(f"`limit` is {limit}, but there are {classes} classes. Raise it.")
    for split, members in rows.groupby("source_split"):
        singles = members.assign(group=members["index"])
        surplus = _draw(singles, len(members) - limit, derive_seed(seed, "limit", split))
        rows = rows.drop(surplus)
    return rows


def assign_splits(rows: pd.DataFrame, source: DataSource, seed: int) -> pd.Series:
    """The split of each row. The source's own are kept, less the images that would leak."""
    splits = rows["source_split"].copy()

    def exclude_relatives(of: str, within: list[str]) -> None:
        splits[splits.isin(within) & rows["group"].isin(rows["group"][splits == of])] = EXCLUDED

    if not (splits == "test").any():  # a validation split is what its makers test on
        splits[splits == "calibration"] = "test"
    given = splits.value_counts()
    exclude_relatives("train", ["calibration", "test"])
    exclude_relatives("test", ["calibration"])

    counts = {"test": round(source.test * given["train"])}
    if source.calibration is None:
        counts["calibration"] = min(
            round(CALIBRATION_SHARE * given["train"]), MAX_DEFAULT_CALIBRATION
        )
    else:
        counts["calibration"] = round(source.calibration * given["train"])
    for split, count in counts.items():
        # A split that was mostly copies is made up from the training images, like a missing one.
        if 2 * (left := int((splits == split).sum())) < given.get(split, 1):
            drawn = _draw(rows[splits == "train"], count - left, derive_seed(seed, "split", split))
            splits[drawn] = split
    return splits


def _draw(rows: pd.DataFrame, count: int, seed: int) -> pd.Index:
    """About `count` rows in whole groups and in class proportions, leaving some of each class."""
    codes, _ = pd.factorize(rows["group"])
    turn = np.random.default_rng(seed).permutation(codes.max() + 1)[codes]
    shuffled = pd.DataFrame({"label": rows["label"], "turn": turn})
    groups = shuffled.groupby("turn")["label"].agg(["first", "size"])
    sizes = groups.groupby("first")["size"]
    # How far through its class a group's middle lies. In that order, any prefix is stratified.
    groups["depth"] = (sizes.cumsum() - groups["size"] / 2) / sizes.transform("sum")
    last_of_a_class = shuffled.groupby("label")["turn"].max()
    queue = groups.drop(last_of_a_class).sort_values("depth", kind="stable")["size"]
    return rows.index[np.isin(turn, queue.index[queue.cumsum() - queue / 2 < count])]
