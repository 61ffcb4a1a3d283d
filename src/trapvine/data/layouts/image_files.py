"""Image files, whose labels may come from class folders, from CSV files, or from both."""

from collections.abc import Sequence

import pandas as pd

from trapvine.core.errors import TrapvineError
from trapvine.data.layouts.folders import read_folders
from trapvine.data.layouts.label_csv import read_csvs
from trapvine.data.layouts.label_table import has_usual_name, lists_images
from trapvine.data.source import Columns, Part
from trapvine.data.tree import Tree

# The share of images whose label differs from the rest of their folder's.
_NOT_CLASSES_FROM = 1 / 3


def read_image_files(tree: Tree, columns: Columns) -> list[Part]:
    """Stops if the two sources of labels disagree."""
    tables = [path for path in tree.find(r".*\.[ct]sv") if path.count("/") <= 1]
    tables = [path for path in tables if lists_images(tree.root / path, columns)]
    if not tables:
        if not tree.images:
            raise TrapvineError(
                f"{tree.root} holds no images, and no Parquet, npz or idx files. "
                "Correct the path, or unpack the archive in it."
            )
        tree.report_unused([p for p in tree.others if p.lower() != "classes.txt"], "are not images")
        return read_folders(tree)
    listed = read_csvs(tree, tree.by_split(tables), columns)
    in_folders = read_folders(tree) if tree.images else []
    folders, given = _labels(in_folders), _labels(listed)
    if columns.label or folders["label"].nunique() < 2:
        return listed

    both = given.join(folders["label"].rename("folder"), how="inner")
    _refuse_disagreement(tree, both)
    if any(part.objection for part in in_folders):
        return listed
    # A table that the user did not name as the labels may be any program's output.
    intended = columns != Columns() or all(has_usual_name(part.origin) for part in listed)
    if not any(part.split == "train" for part in listed):
        return [part for part in in_folders if part.split not in {p.split for p in listed}] + listed
    if intended or (len(both) == len(folders) and (both["label"] == both["folder"]).all()):
        return listed
    _refuse_disagreement(tree, both, folders_are_classes=True)
    tree.report_unused(tables, "only repeat the folders' labels")
    return in_folders


def _labels(parts: Sequence[Part]) -> pd.DataFrame:
    """The `label` of each labelled image and the `origin` of that label, by the image's name."""
    rows = [
        (name, label, part.origin)
        for part in parts
        for name, label in zip(part.names or (), part.labels, strict=True)
        if label is not None
    ]
    return pd.DataFrame(rows, columns=["name", "label", "origin"]).set_index("name")


def _refuse_disagreement(tree: Tree, both: pd.DataFrame, folders_are_classes: bool = False) -> None:
    """A table may give the classes other names, such as numbers, but must keep their members."""
    if both.empty:
        return
    pairs = both.value_counts(["folder", "label"]).reset_index()
    shared = set(pairs["folder"]) & set(pairs["label"])
    # Each other folder stands for its commonest label, unless a larger folder has taken that.
    others = pairs[~pairs["folder"].isin(shared) & ~pairs["label"].isin(shared)]
    others = others.drop_duplicates("folder").drop_duplicates("label")
    meaning = {name: name for name in shared} | dict(others[["folder", "label"]].to_numpy())
    wrong = both[both["folder"].map(meaning) != both["label"]]
    # Folders may also be shards, patients, or families of the table's classes.
    folders_are_classes |= 2 * len(shared) >= pairs["folder"].nunique() or (
        len(wrong) < _NOT_CLASSES_FROM * len(both) and not pairs["label"].is_unique
    )
    if folders_are_classes and len(wrong):
        table, label, folder = wrong.iloc[0][["origin", "label", "folder"]]
        raise TrapvineError(
            f"{table} and the folders in {tree.root} disagree on the labels of {len(wrong):,} "
            f"images: `{wrong.index[0]}` lies in `{folder}` and is listed as `{label}`. "
            f"To use the folders, move {table.name} away. To use it, point `path` at it."
        )
