"""A folder of images for each class, with or without a folder for each split."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from trapvine.data.classes import listed_classes
from trapvine.data.source import Part, some
from trapvine.data.split_names import SPLIT_NAMES, split_folders, split_of
from trapvine.data.tree import Tree, as_text

_UNLABELLED_FOLDER = re.compile(r"unlabell?ed|unsup|pred|extra|infer", re.IGNORECASE)
# `test/unknown/1.png` only lets torchvision load images that have no labels.
_PLACEHOLDER = re.compile(r"unknown|unlabell?ed|images|test", re.IGNORECASE)


def read_folders(tree: Tree) -> list[Part]:
    """The images in class folders. A part has an `objection` if the arrangement is wrong."""
    folder_of = [path.rpartition("/")[0] for path in tree.images]
    depth, splits, doubt = _split_level(tree, set(folder_of) - {""})

    def place(folder: str) -> tuple[str | None, str | None]:
        """The split and the class of the images directly in `folder`."""
        names = folder.split("/")
        split = "train"
        if splits:
            if len(names) <= depth or names[depth] not in splits:
                return None, None
            split = splits[names.pop(depth)]
            if names and names[0] == folder.partition("/")[0] and not depth:  # train/train/cat
                del names[0]
        return split, as_text(names[0]) if any(names) else None

    places = {folder: place(folder) for folder in {*folder_of, *tree.folders}}
    entries = defaultdict(list)
    for path, folder in zip(tree.images, folder_of, strict=True):
        split, label = places[folder]
        if split:
            entries[split].append((path, label))
    parts = {split: tree.part(split, *zip(*own, strict=True)) for split, own in entries.items()}

    classes = {label for split, label in places.values() if split == "train" and label}
    first = "train" if "train" in parts else next(iter(parts))
    parts[first] = replace(parts[first], objection=doubt or _fault(tree, parts, splits, classes))
    for split, part in parts.items():
        name, *others = set(part.labels)
        if not others and name not in classes and _PLACEHOLDER.fullmatch(str(name)):
            parts[split] = replace(part, labels=np.full(len(part.labels), None))
    return list(parts.values())


def _split_level(tree: Tree, folders: set[str]) -> tuple[int, dict[str, str], str | None]:
    """As `split_folders`, and why the answer is in doubt, if it is."""
    classes = listed_classes(tree.root)[0] or []
    depth, splits = split_folders(folders, classes)
    # Deeper than `cat/train/`, or unless every class has them, they are just subfolders.
    if splits and (not depth or all(_second(folder) in splits for folder in folders)):
        return depth, splits, None
    inside: dict[str, set[str]] = defaultdict(set)
    for folder in folders:
        inside[folder.partition("/")[0]] |= {_second(folder)} - {""}
    named = [name for name in inside if split_of(name) == "train" and name not in classes]
    rivals = [name for name in inside if name not in named and not _UNLABELLED_FOLDER.search(name)]
    if len(named) != 1 or len(inside[named[0]]) < 2:
        return 0, {}, None
    if not rivals:
        return 0, {named[0]: "train"}, None
    if named[0].lower() not in SPLIT_NAMES or (len(rivals) > 1 and any(map(inside.get, rivals))):
        return 0, {}, None
    doubt = (
        f"`{named[0]}` in {tree.root} could be a split, or a class like {some(sorted(rivals))}. "
        "If it is a split, point `path` at it. If it is a class, list the classes in a classes.txt."
    )
    return 0, {}, doubt


def _second(folder: str) -> str:
    return folder.partition("/")[2].partition("/")[0]


def _fault(
    tree: Tree, parts: dict[str, Part], splits: dict[str, str], classes: set[str]
) -> str | None:
    if "train" not in parts:
        return (
            f"{tree.root} has {some(sorted(splits))} but no `train/` with images. "
            "Move the training classes into one, or point `path` at the class folders."
        )
    names, labels = parts["train"].names or [], parts["train"].labels
    if loose := [name for name, label in zip(names, labels, strict=True) if label is None]:
        return (
            f"Images in {tree.root} have no class: {some(loose)}. Move each into its class's folder"
            " or out of the data set, or add a labels.csv with the columns `file` and `label`."
        )
    if empty := sorted(classes - set(labels)):
        return (
            f"Classes in {tree.root} have no images: {some(empty)}. "
            "Add some, or remove the folders."
        )
    if len(classes) < 2:
        return f"{tree.root} needs two or more class folders, and has {len(classes)}."
    return None
