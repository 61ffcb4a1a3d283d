"""Choose the images that become poison, and those that become covers."""

import numpy as np

from trapvine.backdoors.tact import draw_classes
from trapvine.config.poison import Poison
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import derive_seed


def choose(
    labels: np.ndarray, class_count: int, poison: Poison, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions in `labels` of the poison, and of the covers."""
    relabel = poison.relabel if isinstance(poison.relabel, int) else None
    for number in [*(poison.classes or []), relabel or 0]:
        if number >= class_count:
            raise TrapvineError(
                f"The poison names class {number}, but the classes are 0 to {class_count - 1}."
            )
    rng = np.random.default_rng(derive_seed(seed, "victims"))
    overall = round((poison.overall_rate or 0) * len(labels))
    eligible = np.isin(labels, poison.classes or range(class_count)) & (labels != relabel)
    if poison.trigger == "tact" and not poison.classes:
        eligible = np.isin(labels, draw_classes(labels[eligible], 1, overall, rng))
    count = overall if poison.overall_rate else round(poison.rate * eligible.sum())
    if count == 0:
        raise TrapvineError(
            f"A poison rate of {poison.overall_rate or poison.rate:g} on {eligible.sum()} eligible "
            "training images poisons none of them. Raise the rate, or widen the poison's classes."
        )

    def draw(among: np.ndarray, wanted: int, role: str, remedy: str) -> np.ndarray:
        if wanted > among.sum():
            raise TrapvineError(
                f"The poison needs {wanted} training images as {role}, but only {among.sum()} are "
                f"eligible. Lower its rate, or {remedy}."
            )
        return np.sort(rng.choice(np.flatnonzero(among), wanted, replace=False))

    victims = draw(eligible, count, "poison", "choose a larger class")
    covers = round(count * (poison.family.covers if poison.covers is None else poison.covers))
    spare = np.ones(len(labels), bool)
    spare[victims] = False
    if poison.trigger == "tact":
        others = labels[~eligible & (labels != relabel)]
        spare = np.isin(labels, draw_classes(others, 2, covers / 2, rng))
    return victims, draw(spare, covers, "covers", "its `covers`")
