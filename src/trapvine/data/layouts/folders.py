"""A folder of images for each class, with or without a folder for each split above them."""

from dataclasses import replace

from trapvine.core.errors import TrapvineError
from trapvine.data.source import Part, some
from trapvine.data.tree import SPLIT_NAMES, Tree, as_text, split_of


def read_folders(tree: Tree) -> list[Part]:
    splits = _split_folders(tree)
    outside = [path for path in tree.images if not path.startswith(tuple(splits))]
    tree.report_unused(outside, "are in no split's folder")
    tree.report_unused([path for path in tree.others if path != "classes.txt"], "are not images")
    return [_read_classes(tree, prefix, split) for prefix, split in splits.items()]


def _split_folders(tree: Tree) -> dict[str, str]:
    """The split that each path prefix stands for."""
    top = [folder for folder in tree.folders if "/" not in folder]
    nested = {folder.partition("/")[0] for folder in tree.folders if "/" in folder}
    # `train/cat/1.png` shows a split, but `train/1.png` may be a class beside `car` and `ship`.
    if not any(map(split_of, nested)) and sum(name.lower() in SPLIT_NAMES for name in top) < 2:
        return {"": "train"}
    splits = {f"{name}/": split for name in top if (split := split_of(name))}
    if "train" not in splits.values():
        raise TrapvineError(
            f"{tree.root} has {some(splits)} but no `train/`. "
            "Move the training classes into one, or point `path` at the class folders."
        )
    return splits


def _read_classes(tree: Tree, prefix: str, split: str) -> Part:
    def inside(paths: list[str]) -> list[str]:
        return [path for path in paths if path.startswith(prefix)]

    def class_of(path: str) -> str:
        return as_text(path.removeprefix(prefix).partition("/")[0])

    folder, files = tree.root / prefix, inside(tree.images)
    if all("/" not in path.removeprefix(prefix) for path in files):
        objection = f"Images in {folder} have no class. Move each into its class's folder."
        part = tree.part(split, files, [None] * len(files))
        return replace(part, objection=objection if split == "train" else None)
    if loose := [as_text(path) for path in files if "/" not in path.removeprefix(prefix)]:
        raise TrapvineError(
            f"Images in {folder} have no class: {some(loose)}. Move each into its class's folder "
            "or out of the data set, or add a labels.csv with the columns `file` and `label`."
        )
    labels = [class_of(path) for path in files]
    classes = {class_of(path) for path in inside(tree.folders)}
    if split == "train" and (empty := sorted(classes - set(labels))):
        raise TrapvineError(
            f"Classes in {folder} have no images: {some(empty)}. Add some, or remove the folders."
        )
    if split == "train" and len(classes) < 2:
        raise TrapvineError(f"{folder} needs two or more class folders, and has {len(classes)}.")
    return tree.part(split, files, labels)
