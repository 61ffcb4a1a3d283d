"""A folder of images for each class, with or without a folder for each split above them."""

from trapvine.data.source import Part, some
from trapvine.data.tree import SPLIT_NAMES, Tree, as_text
from trapvine.errors import TrapvineError


def read_folders(tree: Tree) -> list[Part]:
    top = [folder for folder in tree.folders if "/" not in folder]
    splits = {f"{name}/": SPLIT_NAMES[name.lower()] for name in top if name.lower() in SPLIT_NAMES}
    if "train" not in splits.values():
        # `test/cat/1.png` shows a split; `test/1.png`, a class that happens to have that name.
        if any(folder.startswith(tuple(splits)) for folder in tree.folders):
            raise TrapvineError(
                f"{tree.root} has {some(splits)} but no `train/`. "
                "Move the training classes into one, or point `path` at the class folders."
            )
        splits = {"": "train"}
    elif len(splits) < len(top) and _holds_images(tree, next(iter(splits))):
        splits = {"": "train"}  # aeroplane, ship, train
    outside = [path for path in tree.images if not path.startswith(tuple(splits))]
    tree.report_unused(outside, "are in no split's folder")
    tree.report_unused([path for path in tree.others if path != "classes.txt"], "are not images")
    return [_read_classes(tree, prefix, split) for prefix, split in splits.items()]


def _holds_images(tree: Tree, prefix: str) -> bool:
    return not any(folder.startswith(prefix) for folder in tree.folders)


def _read_classes(tree: Tree, prefix: str, split: str) -> Part:
    def inside(paths: list[str]) -> list[str]:
        return [path for path in paths if path.startswith(prefix)]

    def class_of(path: str) -> str:
        return as_text(path.removeprefix(prefix).partition("/")[0])

    folder, files = tree.root / prefix, inside(tree.images)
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
