"""Choose which images to use, and carve the splits that the source lacks."""

import logging

import numpy as np
import pandas as pd

from trapvine.config.data import CALIBRATION_SHARE, DataSource
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import derive_seed

MAX_DEFAULT_CALIBRATION = 5_000

log = logging.getLogger("trapvine")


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
    """The split of each row. Those that the source gives are kept as they are."""
    splits = rows["source_split"].copy()
    if not (splits == "test").any():  # a validation split is what its makers test on
        splits[splits == "calibration"] = "test"
    training = int((splits == "train").sum())
    counts = {"test": round(source.test * training)}
    if source.calibration is None:
        counts["calibration"] = min(round(CALIBRATION_SHARE * training), MAX_DEFAULT_CALIBRATION)
    else:
        counts["calibration"] = round(source.calibration * training)
    for split, count in counts.items():
        if not (splits == split).any():
            splits[_draw(rows[splits == "train"], count, derive_seed(seed, "split", split))] = split
    if shared := int((splits.groupby(rows["group"]).nunique() > 1).sum()):
        log.warning("The source's own splits share %d groups; they are kept as given.", shared)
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
