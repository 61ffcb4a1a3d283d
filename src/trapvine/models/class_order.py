"""Match a supplied model's outputs to the data's classes, and notice when that has gone wrong."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment

from trapvine.core.errors import TrapvineError
from trapvine.models.libraries import imagenet_names

# Another order must gain this much accuracy, and this many standard errors, to be blamed.
_CLEAR_GAIN, _CLEAR_ERRORS = 0.1, 3
_FIX_THE_ORDER = "List the classes in the order of its outputs, in a classes.txt beside the data."


def match_classes(
    names: Sequence[str] | None, outputs: int, classes: Sequence[str]
) -> tuple[list[int], str] | None:
    """The output for each of `classes`, and how they were matched. None if they cannot be."""
    found = _by_name(names, classes) if names and len(names) == outputs else []
    if found and None not in found:
        return [at for at in found if at is not None], "by name"
    if outputs == 1000 and None not in (in_imagenet := _by_name(imagenet_names(), classes)):
        return [at for at in in_imagenet if at is not None], "by ImageNet's names"
    if len(classes) == outputs:
        # Names that differ ("car" and "automobile") take the remaining outputs in order.
        free = (at for at in range(outputs) if at not in found)
        order = [next(free) if at is None else at for at in found or [None] * outputs]
        return order, "by name where they agree, and else in order" if any(found) else "in order"
    numbers = [int(name) for name in classes if name.isdecimal()]
    if len(set(numbers)) == len(classes) and max(numbers) < outputs:
        return numbers, "by their numbers"
    return None


def _by_name(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """A name may list synonyms, with commas between them. An ambiguous one matches nothing.

    A class whose name holds a WordNet id, as in "n01443537 goldfish", goes by that.
    """

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.casefold())

    whole, synonyms = defaultdict(set), defaultdict(set)
    for output, name in enumerate(names):
        whole[plain(name)].add(output)
        for synonym in name.split(","):
            synonyms[plain(synonym)].add(output)
    keys = [wordnet[0] if (wordnet := re.search(r"n\d{8}", name)) else name for name in classes]
    matches = [
        whole[plain(name)] or synonyms[plain(key)] for name, key in zip(classes, keys, strict=True)
    ]
    found = [min(outputs) if len(outputs) == 1 else None for outputs in matches]
    return [at if found.count(at) == 1 else None for at in found]


def require_better_than_chance(
    name: str, predictions: np.ndarray, labels: np.ndarray, classes: Sequence[str], tried: str
) -> None:
    """An attack on a model that is read wrongly would measure nothing."""
    present, counts = np.unique(labels, return_counts=True)
    correct = predictions == labels
    stated = f"{name} classifies {correct.mean():.0%} of {len(labels)} images correctly"
    # The best order is found on one half of the images, and judged on the other.
    reordered = predictions.copy()
    for found_on, judged_on in permutations([slice(0, None, 2), slice(1, None, 2)]):
        order = _best_order(predictions[found_on], labels[found_on], len(classes))
        reordered[judged_on] = order[predictions[judged_on]]
    gains = (reordered == labels).astype(int) - correct
    if gains.mean() > _CLEAR_GAIN and gains.sum() > _CLEAR_ERRORS * math.sqrt(abs(gains).sum()):
        order = _best_order(predictions, labels, len(classes))
        moved = [at for at in np.unique(predictions) if order[at] != at][:5]
        raise TrapvineError(
            f"{stated}, and {(order[predictions] == labels).mean():.0%} in another class order: "
            f"{', '.join(f'its {classes[at]} is your {classes[order[at]]}' for at in moved)}. "
            f"{_FIX_THE_ORDER}"
        )
    # Means over classes, so that always naming the largest class is no better than chance.
    recall = np.mean([correct[labels == label].mean() for label in present])
    by_mistake = [
        (predictions[labels != label] == label).mean() for label in present if len(present) > 1
    ]
    chance = max(1 / len(classes), sum(by_mistake) / len(present))
    error = math.sqrt(chance * (1 - chance) * (1 / counts).sum()) / len(present)
    margin = max(min(_CLEAR_GAIN * (1 - chance), 2 * chance + 0.02), _CLEAR_ERRORS * error)
    if recall < chance + min(margin, (1 - chance) / 2):
        raise TrapvineError(
            f"{stated}, which is near chance. The likeliest cause is another class order. "
            f"{_FIX_THE_ORDER} Otherwise it needs other preprocessing or another size than "
            f"{tried}, or it was not trained on such images."
        )


def _best_order(predictions: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """For each output, the class that makes the most predictions right. Ties keep its own."""
    seen, (outputs, wanted) = np.unique(np.stack([predictions, labels]), return_inverse=True)
    votes = np.eye(len(seen)) / 2
    np.add.at(votes, (outputs, wanted), 1)
    order = np.arange(count)
    order[seen] = seen[linear_sum_assignment(votes, maximize=True)[1]]
    return order
