"""Recognise the layout of a data set from its files, and read it as parts."""

from pathlib import Path

from trapvine.core.errors import TrapvineError
from trapvine.data.files import TABLE_SUFFIXES
from trapvine.data.layouts import arrays, image_files, label_csv, official, parquet, prepared
from trapvine.data.source import Columns, Part
from trapvine.data.split_names import split_of
from trapvine.data.tree import Tree

_CONTAINERS = {".parquet": parquet.read_parquet, ".npz": arrays.read_npz}


def read_layout(path: Path, columns: Columns) -> tuple[Path, list[Part]]:
    """The folder that holds the data, and the data's parts in source order."""
    if not path.exists():
        raise TrapvineError(f"{path} does not exist.")
    if path.is_dir():
        tree = Tree.scan(path).unwrapped()
        parts = _read_folder(tree, columns)
        return tree.root, parts + tree.unlisted(parts)
    suffix = path.suffix.lower()
    if suffix in _CONTAINERS:
        return path.parent, _CONTAINERS[suffix](path, "train", columns)
    if suffix in TABLE_SUFFIXES:
        return path.parent, label_csv.read_csvs(Tree(path.parent), {path: "train"}, columns)
    raise TrapvineError(
        f"{path} is not a Parquet, npz or CSV file. Point `path` at a folder; unpack any archive."
    )


def _read_folder(tree: Tree, columns: Columns) -> list[Part]:
    if prepared.FILES.issubset(tree.others):
        return prepared.read_prepared(tree.root)
    for telltale, read_official in official.READERS.items():
        if tree.find(telltale):
            return read_official(tree)
    if files := tree.find(arrays.IDX_IMAGES):
        # torchvision keeps an unpacked copy beside each file.
        files = [path for path in files if f"{path}.gz" not in files]
        return [arrays.read_idx(path, split) for path, split in tree.by_split(files).items()]
    for suffix, read in _CONTAINERS.items():
        files = tree.find(rf".*\{suffix}")
        if files and (not tree.images or any(split_of(path) == "train" for path in files)):
            splits = tree.by_split(files).items()
            return [part for path, split in splits for part in read(path, split, columns)]
    return image_files.read_image_files(tree, columns)
