"""Image files, whose labels may come from class folders, from CSV files, or from both."""

from collections.abc import Sequence

import pandas as pd

from trapvine.core.errors import TrapvineError
from trapvine.data.layouts.folders import read_folders
from trapvine.data.layouts.label_csv import read_csvs
from trapvine.data.layouts.label_table import has_usual_name, lists_images
from trapvine.data.source import Columns, Part
from trapvine.data.tree import Tree


def read_image_files(tree: Tree, columns: Columns) -> list[Part]:
    """Stops if the two sources of labels disagree."""
    tables = [path for path in tree.find(r".*\.[ct]sv") if path.count("/") <= 1]
    tables = [path for path in tables if lists_images(tree.root / path, columns)]
    if not tables:
        if not tree.images:
            raise TrapvineError(
                f"{tree.root} holds no images, and no Parquet, npz or idx files. "
                "Correct `path`, or unpack the archive in it."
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
    folders, labels = set(pairs["folder"]), set(pairs["label"])
    if 2 * len(folders & labels) >= len(folders):
        expected = {name: name for name in folders & labels}
        pairs = pairs[~pairs["folder"].isin(expected) & ~pairs["label"].isin(expected)]
        folders_are_classes = True
    else:
        expected = {}
    commonest = pairs.drop_duplicates("folder")
    # Folders may also be shards or patients. Then several have the same commonest label.
    if not (folders_are_classes or (commonest["label"].is_unique and len(folders) == len(labels))):
        return
    commonest = commonest.drop_duplicates("label")
    expected |= dict(zip(commonest["folder"], commonest["label"], strict=True))
    wrong = both[both["folder"].map(expected) != both["label"]]
    if len(wrong):
        table, label, folder = wrong.iloc[0][["origin", "label", "folder"]]
        raise TrapvineError(
            f"{table} and the folders in {tree.root} disagree on the labels of {len(wrong):,} "
            f"images: `{wrong.index[0]}` lies in `{folder}` and is listed as `{label}`. "
            f"To use the folders, move {table.name} away. To use it, point `path` at it."
        )
