"""Turn the labels of a source into class numbers."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from trapvine.core.errors import TrapvineError
from trapvine.data.files import class_lists
from trapvine.data.source import Part, reading, some
from trapvine.data.tree import as_text

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)(\.0*)?")
_EXPONENT_FORM = re.compile(r"[+-]?\d\.\d+[eE][+-]\d\d?")  # as numpy's `savetxt` writes


def number_classes(parts: Sequence[Part], folder: Path) -> tuple[list[str], list[np.ndarray]]:
    """The class names, and for each part the position of its labels among them, or -1 for none."""
    classes, origin = _given_names(parts, folder)
    codes, texts = zip(*map(_distinct_labels, parts), strict=True)
    texts = _blank_minus_one(parts, texts, classes)
    trained = _labels_of("train", parts, texts) or set().union(*texts) - {""}
    if not trained:
        return [], [np.full(len(part.labels), -1) for part in parts]
    if classes is None:
        by_number = _all_numbers(trained)
        classes = sorted({_plain(t) for t in trained}, key=int) if by_number else sorted(trained)
        _refuse_near_spellings(classes, folder)
        positions = {name: position for position, name in enumerate(classes)}
        fix = "the training split lacks. Add training images, or remove these"
    else:
        positions = {name: position for position, name in enumerate(classes)}
        numbers = {str(position): position for position in range(len(classes))}
        by_number = (not isinstance(parts[0].labels[0], str) and trained <= numbers.keys()) or (
            not trained <= positions.keys() and _all_numbers(trained)
        )
        positions = numbers if by_number else positions
        fix = f"are not among the {len(classes)} in {origin}, counted from 0. Correct one of them"
    if by_number:
        texts = tuple([_plain(text) for text in distinct] for distinct in texts)
    positions[""] = -1

    labels = []
    for part, part_codes, distinct in zip(parts, codes, texts, strict=True):
        if unknown := sorted(set(distinct) - positions.keys()):
            raise TrapvineError(
                f"The {part.split} split in {part.origin} has classes ({some(unknown)}) that {fix}."
            )
        labels.append(np.array([positions[text] for text in distinct], np.int64)[part_codes])
    return classes, labels


def _distinct_labels(part: Part) -> tuple[np.ndarray, list[str]]:
    """The part's distinct labels as text, and each image's position among them. None is ""."""
    codes, distinct = pd.factorize(part.labels)  # a missing label gets -1, the last position
    texts = [as_text(x) if isinstance(x, str) else _plain(str(x)) for x in distinct]
    return codes, [*texts, ""]


def _labels_of(split: str, parts: Sequence[Part], texts: Sequence[list[str]]) -> set[str]:
    own = (distinct for part, distinct in zip(parts, texts, strict=True) if part.split == split)
    return set().union(*own) - {""}


def _blank_minus_one(
    parts: Sequence[Part], texts: Sequence[list[str]], classes: list[str] | None
) -> tuple[list[str], ...]:
    """Hugging Face writes -1 for "no label", but labels of -1 and 1 are two classes."""
    trained = set(map(_plain, _labels_of("train", parts, texts)))
    if classes is not None:
        is_class = "-1" in classes
    else:  # as a folder's name or in a CSV, it is a name like any other
        is_class = "-1" in trained and (
            trained == {"-1", "1"} or "-2" in trained or isinstance(parts[0].labels[0], str)
        )
    return tuple(
        distinct
        if is_class and set(map(_plain, _labels_of(part.split, parts, texts))) != {"-1"}
        else ["" if _plain(text) == "-1" else text for text in distinct]
        for part, distinct in zip(parts, texts, strict=True)
    )


def listed_classes(folder: Path) -> tuple[list[str] | None, Path]:
    """The names in the folder's classes.txt, if it has one, and that file."""
    for path in class_lists(folder):
        with reading(path):
            lines = path.read_text(encoding="utf-8-sig").splitlines()
        return [as_text(line.strip()) for line in lines if line.strip()], path
    return None, folder


def _given_names(parts: Sequence[Part], folder: Path) -> tuple[list[str] | None, Path]:
    if (listed := listed_classes(folder))[0] is not None:
        return listed
    named = [part for part in parts if part.classes]
    for part in named:
        if part.classes != named[0].classes:
            raise TrapvineError(
                f"{named[0].origin} and {part.origin} list different classes. Export them together."
            )
    return (named[0].classes, named[0].origin) if named else (None, folder)


def _refuse_near_spellings(classes: list[str], folder: Path) -> None:
    seen: dict[str, str] = {}
    for name in classes:
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        key = "".join(filter(str.isprintable, key))
        if seen.setdefault(key, name) != name:
            raise TrapvineError(
                f"`{seen[key]}` and `{name}` in {folder} look like one class. Spell them alike "
                "or, if they do differ, list all the classes in a classes.txt there."
            )


def _all_numbers(texts: set[str]) -> bool:
    return all(_WHOLE_NUMBER.fullmatch(_plain(text)) for text in texts)


def _plain(text: str) -> str:
    """One spelling for 7, 007, 7.0 and 7.0e+00."""
    if _EXPONENT_FORM.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    match = _WHOLE_NUMBER.fullmatch(text)
    return str(int(match[1])) if match else text
