"""From the triggers of a few classes to a score for each, and to p-values."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.stats import gumbel_r

# For each form, its weight in the score, and how much its log size varies between clean classes.
_WEIGHTS = {"patch": 1, "overlay": 2, "stripes": 0.3}
_SPREADS = {"patch": 0.35, "overlay": 0.2, "stripes": 0.6}
_STRANGENESS_WEIGHT = 2.5
# Below this recall a class counts for less, since the model hardly knows what it looks like.
_KNOWN_RECALL = 0.3
# A class is compared with this many others: those that score highest.
_RIVALS = 5
# Gumbel laws fitted to the highest scores of clean models, or set above all of those scores.
_NULLS = {
    "shortcut": gumbel_r(0.67, 0.33),
    "warp": gumbel_r(0.09, 0.077),
    "sine": gumbel_r(0.29, 0.09),
}
# How the level is divided between the kinds of evidence.
_SHARES = {"shortcut": 0.8, "warp": 0.1, "sine": 0.1}


def excess(values: np.ndarray) -> np.ndarray:
    """How far each value lies above the mean of the `_RIVALS` highest others."""
    others = (np.sort(np.delete(values, at)) for at in range(len(values)))
    return values - [each[-_RIVALS:].mean() for each in others]


def shortcut_scores(
    sizes: Mapping[str, np.ndarray], resemblances: Mapping[str, np.ndarray], recall: np.ndarray
) -> np.ndarray:
    """High for a class whose triggers are small, and yet act unlike its real images."""
    smallness = sum(-weight * np.log(sizes[name]) for name, weight in _WEIGHTS.items())
    # Cosines crowd near 1 in a robust network and scatter in a brittle one. Angles vary more alike.
    angles = [np.arccos(resemblances[name].clip(-1, 1)) for name in _WEIGHTS]
    angle = np.average(angles, 0, [*_WEIGHTS.values()])
    usual = np.median(angle[recall > 0]) if recall.any() else 0
    strangeness = (angle - usual) * np.minimum(recall / _KNOWN_RECALL, 1)
    return excess(smallness + _STRANGENESS_WEIGHT * strangeness)


def telling_form(sizes: Mapping[str, np.ndarray], at: int) -> str:
    """The form in which the class at this position stands out most."""
    return max(_SPREADS, key=lambda name: excess(-np.log(sizes[name]))[at] / _SPREADS[name])


def p_values(shortcut: np.ndarray, success: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For each class, how often a clean model's highest score is as high, after Bonferroni."""
    # The mean of fewer rivals is noisier.
    noise = math.sqrt((1 + 1 / min(len(shortcut) - 1, _RIVALS)) / (1 + 1 / _RIVALS))
    scores = {
        "shortcut": shortcut,
        "warp": excess(success["warp"]),
        "sine": success["sine"] - success["crossed"],
    }
    return {name: _NULLS[name].sf(score / noise) / _SHARES[name] for name, score in scores.items()}
