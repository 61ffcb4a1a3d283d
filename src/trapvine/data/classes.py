"""Turn the labels of a source into class numbers, and check that training has every class."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from trapvine.core.errors import TrapvineError
from trapvine.data.source import Part, reading, some
from trapvine.data.tree import as_text

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)(\.0*)?")


def number_classes(parts: Sequence[Part], folder: Path) -> tuple[list[str], list[np.ndarray]]:
    """The class names, and for each part the position of its labels among them."""
    codes, texts = zip(*map(_distinct_labels, parts), strict=True)
    trained = {
        text
        for part, distinct in zip(parts, texts, strict=True)
        if part.split == "train"
        for text in distinct
    }
    classes, origin = _given_names(parts, folder)
    if classes is None:
        numeric = _all_numbers(trained)
        classes = sorted({_plain(t) for t in trained}, key=int) if numeric else sorted(trained)
        _refuse_slips(classes, folder)
        positions = {name: position for position, name in enumerate(classes)}
        if numeric:
            texts = tuple([_plain(text) for text in distinct] for distinct in texts)
        fix = "the training split lacks. Add training images, or remove these"
    else:
        positions = {name: position for position, name in enumerate(classes)}
        by_number = {str(position): position for position in range(len(classes))}
        numbers = not isinstance(parts[0].labels[0], str) and trained <= by_number.keys()
        if numbers or (not trained <= positions.keys() and _all_numbers(trained)):
            positions = by_number
            texts = tuple([_plain(text) for text in distinct] for distinct in texts)
        fix = f"are not among the {len(classes)} in {origin}, counted from 0. Correct one of them"

    labels, in_training = [], set[int]()
    for part, part_codes, distinct in zip(parts, codes, texts, strict=True):
        if unknown := sorted(set(distinct) - positions.keys()):
            raise TrapvineError(
                f"The {part.split} split in {part.origin} has classes ({some(unknown)}) that {fix}."
            )
        labels.append(np.array([positions[text] for text in distinct], np.int64)[part_codes])
        if part.split == "train":
            in_training.update(positions[text] for text in distinct)
    if empty := [name for position, name in enumerate(classes) if position not in in_training]:
        raise TrapvineError(
            f"Classes in {origin} have no training images: {some(empty)}. "
            "Add some, or correct the list."
        )
    return classes, labels


def _distinct_labels(part: Part) -> tuple[np.ndarray, list[str]]:
    codes, distinct = pd.factorize(part.labels)
    missing = np.isin(codes, [-1, *np.flatnonzero([label in (-1, "") for label in distinct])])
    if missing.any():
        raise TrapvineError(
            f"Row {missing.argmax()} of {part.origin} has no label, or -1. Label or remove it."
        )
    return codes, [
        as_text(label) if isinstance(label, str) else _plain(str(label)) for label in distinct
    ]


def _given_names(parts: Sequence[Part], folder: Path) -> tuple[list[str] | None, Path]:
    for path in folder.glob("[Cc]lasses.[Tt][Xx][Tt]"):
        with reading(path):
            lines = path.read_text(encoding="utf-8-sig").splitlines()
        return [as_text(line.strip()) for line in lines if line.strip()], path
    named = [part for part in parts if part.classes]
    for part in named:
        if part.classes != named[0].classes:
            raise TrapvineError(
                f"{named[0].origin} and {part.origin} list different classes. Export them together."
            )
    return (named[0].classes, named[0].origin) if named else (None, folder)


def _refuse_slips(classes: list[str], folder: Path) -> None:
    seen: dict[str, str] = {}
    for name in classes:
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if seen.setdefault(key, name) != name:
            raise TrapvineError(
                f"`{seen[key]}` and `{name}` in {folder} look like one class. Spell them alike "
                "or, if they do differ, list all the classes in a classes.txt there."
            )


def _all_numbers(texts: set[str]) -> bool:
    return all(_WHOLE_NUMBER.fullmatch(text) for text in texts)


def _plain(text: str) -> str:
    """One spelling for 7, 007 and 7.0."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return str(int(match[1])) if match else text
