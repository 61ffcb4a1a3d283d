"""Attack held-out training images, and fit a regression that tells them from clean ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from trapvine.attacks.autoattack import autoattack
from trapvine.attacks.cw import cw
from trapvine.attacks.deepfool import deepfool
from trapvine.attacks.fgsm import fgsm
from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.pgd import pgd
from trapvine.attacks.pixle import pixle
from trapvine.compute.batches import in_batches
from trapvine.config.cells import CHUNK
from trapvine.config.registry import ATTACKS
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import Detector

# Imported, and not resolved by name, so that editing an attack refits the detectors.
_ATTACKS: dict[str, Callable[..., Tensor]] = {
    attack.__name__: attack for attack in (pgd, fgsm, cw, pixle, deepfool, autoattack)
}
_HELD_OUT_SHARE, _FOLDS = 0.25, 5


@dataclass(frozen=True)
class Examples:
    images: Tensor
    attacked: np.ndarray
    # The near-duplicate group of the image that each was made from.
    groups: np.ndarray


def options_with_budget(detector: Detector) -> dict[str, Any]:
    """The detector's options, with the budget that its attack will really have; 0 for none."""
    name, eps = detector.options["attack"], detector.options["eps"] or detector.eps
    key = f"tmm.options.{detector.name}"
    if name not in _ATTACKS:
        raise TrapvineError(f"{key}.attack is {name}. Choose from: {', '.join(_ATTACKS)}.")
    if not ATTACKS[name].bounded:
        eps = 0.0
    elif not 0 < eps <= 1:
        raise TrapvineError(f"{key}.eps is {eps:g}. Give a budget in (0, 1], such as 4/255.")
    return detector.options | {"eps": eps}


def disjoint_parts(data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled training rows: most for reference, and the rest to attack. They share no group."""
    rng = np.random.default_rng(derive_seed(seed, "fitting"))
    rows = rng.permutation(data.split("train"))
    groups = data.groups[rows]
    shuffled = rng.permutation(np.unique(groups))
    held_out = np.isin(groups, shuffled[: int(_HELD_OUT_SHARE * len(shuffled))])
    return rows[~held_out], rows[held_out]


def make_examples(detector: Detector, data: Dataset, rows: np.ndarray) -> Examples:
    """Each image that the attack fools the model on: attacked, clean and equally noisy."""
    name, eps = detector.options["attack"], detector.options["eps"] or None
    entry, model, classes = ATTACKS[name], detector.model, len(data.classes)
    _require_enough(detector, data.groups[rows])
    all_labels = torch.from_numpy(data.labels[rows])

    def work(part: slice) -> dict[str, Tensor]:
        clean = torch.from_numpy(data.floats(rows[part])).to(model.device)
        labels, attacked = all_labels[part].to(model.device), clean.clone()
        wrong = (labels + torch.randint_like(labels, 1, classes)) % classes
        # The detector will be judged on each of the attack's modes, so it is fitted on each.
        for mode, share in zip(
            entry.modes, torch.arange(len(clean)).chunk(len(entry.modes)), strict=False
        ):
            targets = wrong[share] if mode == "targeted" else None
            task = Task(clean[share], labels[share], targets, eps)
            with torch.enable_grad():
                found = _ATTACKS[name](Victim(model), task, **entry.options)
            attacked[share] = found.detach()
        fooled = (model(clean).argmax(1) == labels) & (model(attacked).argmax(1) != labels)
        return {"clean": clean, "attacked": attacked, "fooled": fooled}

    made = in_batches(work, len(rows), 2 * CHUNK)
    fooled = made["fooled"]
    clean, attacked = made["clean"][fooled], made["attacked"][fooled]
    groups = data.groups[rows][fooled.numpy()]
    _require_enough(detector, groups)
    size = (attacked - clean).square().mean((1, 2, 3), keepdim=True).sqrt()
    noisy = (clean + size * torch.randn_like(clean)).clamp(0, 1)
    is_attacked = np.repeat([True, False, False], len(clean))
    return Examples(torch.cat([attacked, clean, noisy]), is_attacked, np.tile(groups, 3))


def _require_enough(detector: Detector, groups: np.ndarray) -> None:
    if (count := len(np.unique(groups))) < _FOLDS:
        raise TrapvineError(
            f"{detector.name} needs {_FOLDS} unrelated training images on which "
            f"{detector.options['attack']} fools the model, and has at most {count}. Add images, "
            f"or raise eps or examples in tmm.options.{detector.name}."
        )


def regress(scores: np.ndarray, attacked: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights and bias that take unscaled scores to the log odds of an attack."""
    scaler = StandardScaler().fit(scores)
    regression = LogisticRegression(C=100, max_iter=1000).fit(scaler.transform(scores), attacked)
    weights = regression.coef_[0] / scaler.scale_
    return weights, float(regression.intercept_[0] - weights @ scaler.mean_)


def held_out_auroc(scores: np.ndarray, examples: Examples) -> float:
    """Cross-validated, with all examples from one image in one fold."""
    odds = np.empty(len(scores))
    for seen, unseen in GroupKFold(_FOLDS).split(scores, groups=examples.groups):
        weights, bias = regress(scores[seen], examples.attacked[seen])
        odds[unseen] = scores[unseen] @ weights + bias
    return float(roc_auc_score(examples.attacked, odds))
