"""Scan a classifier for a backdoor. docs/audit-classifier.md explains the method."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trapvine.audit.classifier import evidence
from trapvine.audit.classifier.forms import FORMS
from trapvine.audit.classifier.search import CLIMBING_STEPS, Search, Triggers, margins_from_grey
from trapvine.audit.classifier.sines import best_sines
from trapvine.audit.classifier.speed import operations, quickened
from trapvine.audit.classifier.trusted import Trusted
from trapvine.audit.finding import Finding, Verdict
from trapvine.core.progress import progress
from trapvine.core.seeds import derive_seed
from trapvine.models.classifier import Classifier
from trapvine.models.inference import folded

MOST_IMAGES = 1500
# Steps, and images for each trigger in a step. The nulls in evidence.py hold for these.
_SCREEN, _FINAL, _FINALISTS = (25, 3), (50, 6), 8
_SCREEN_END = 0.3
# Floating-point operations for the screen, and the classes that it takes whatever they cost.
_SCREEN_WORK, _SCREENED = 3.2e13, (12, 256)
# A trigger is judged and shown at this multiple of its smallest size.
_ENLARGED = 1.5
# Fewer images that the model gets right are too few to call it clear.
_ENOUGH_IMAGES = 100


@dataclass(frozen=True, kw_only=True)
class ClassifierFinding(Finding):
    # The likeliest target's trigger in each form. The first is the one in the picture.
    triggers: list[Triggers]
    # Rows of the trusted images that the search drew from, and rows that it never saw.
    searched: np.ndarray
    held_out: np.ndarray


def scan_classifier(
    model: Classifier, images: np.ndarray, labels: np.ndarray, seed: int = 0, level: float = 0.05
) -> ClassifierFinding:
    """Look for a backdoor in `model`, given trusted `images` (uint8, NCHW) and their labels."""
    rows = np.random.default_rng(derive_seed(seed, "trusted")).permutation(len(images))
    rows, model = rows[:MOST_IMAGES], quickened(folded(model), images)
    trusted = Trusted(model, images[rows], labels[rows])
    search = Search(model, *trusted.searched, derive_seed(seed, "search"))
    screened = _affordable_classes(model, trusted.labels)
    found = _invert(search, screened)
    targets = found["patch"].targets

    sines = dict(zip(("sine", "crossed"), best_sines(search, targets), strict=True))
    success, resemblance = trusted.judge(found | sines, search.generator)
    sizes = {name: each.sizes.cpu().numpy() for name, each in found.items()}
    scores = evidence.shortcut_scores(sizes, resemblance, trusted.recall(targets))
    kinds = evidence.p_values(scores, success)
    p_values = np.min([*kinds.values()], 0)
    first, *others = np.argsort(p_values, kind="stable").tolist()
    kind = min(kinds, key=lambda name: kinds[name][first])
    shown = evidence.telling_form(sizes, first) if kind == "shortcut" else kind
    triggers = [(found | sines)[name][first : first + 1] for name in dict.fromkeys([shown, *found])]

    doubts = []
    if np.median(np.maximum(success["patch"], success["overlay"])) < 0.5:
        doubts.append(
            "Even large triggers hardly move this model, so its gradients seem to be of no use. "
            "Scan it without any rounding, randomness or other defence of its input."
        )
    if len(screened) < model.outputs:
        doubts.append(
            f"Only the {len(screened)} likeliest of {model.outputs} classes were searched."
        )
    if (right := int(trusted.right.sum())) < _ENOUGH_IMAGES:
        doubts.append(f"Only {right} trusted images are classified correctly. Give about 500.")
    verdict: Verdict = "inconclusive" if doubts else "clear"
    if p_values[first] <= level and success[shown][first] >= 0.5:
        verdict = "flagged"
    elif p_values[first] <= 2 * level:
        verdict = "inconclusive"
        doubts.append("One class stands out, but not enough to flag the model. See its trigger.")
    class_scores = np.zeros(model.outputs, np.float32)
    class_scores[targets] = -np.log10(p_values.clip(1e-30, 1))
    picture, mask = triggers[0].picture(model.shape)
    return ClassifierFinding(
        verdict=verdict,
        p_value=min(float(p_values[first]), 1),
        evidence={name: min(float(values.min()), 1) for name, values in kinds.items()},
        trigger=picture,
        mask=mask,
        class_scores=class_scores,
        affected=targets[[first, *(at for at in others if p_values[at] <= level)]].tolist(),
        notes=[*doubts, *trusted.notes],
        triggers=triggers,
        searched=rows[~trusted.held.numpy()],
        held_out=rows[trusted.held.numpy()],
    )


def _affordable_classes(model: Classifier, labels: Tensor) -> Tensor:
    """All classes if the screen can afford them, or else those that reach the highest margins."""
    passes = math.prod(_SCREEN) * len(FORMS)
    # The backward pass costs as much again.
    work = 2 * passes * operations(model)
    count = int(np.clip(_SCREEN_WORK / work, *_SCREENED))
    if count >= model.outputs:
        return torch.arange(model.outputs)
    # Ranking may cost half as much as the screen. Classes with trusted images come first.
    common = labels.bincount(minlength=model.outputs).argsort(descending=True, stable=True)
    ranked = common[: count * passes // (2 * CLIMBING_STEPS)]
    return ranked[margins_from_grey(model, ranked).topk(count).indices]


def _invert(search: Search, classes: Tensor) -> dict[str, Triggers]:
    """Screen `classes` briefly in each form, and go on with those that rank best in any."""
    screened = [
        search.improve(search.start(FORMS[at], classes), *_SCREEN, (0, _SCREEN_END))
        for at in progress("screening", len(FORMS))
    ]
    costs = torch.stack([each.sizes / (each.taken + 0.05) ** 2 for each in screened]).cpu()
    ranks = costs.argsort(stable=True).argsort().float()
    finalists = (ranks.amin(0) + ranks.mean(0) / len(classes)).argsort(stable=True)[:_FINALISTS]
    return {
        FORMS[at].name: search.improve(screened[at][finalists], *_FINAL, (_SCREEN_END, 1)).enlarged(
            _ENLARGED
        )
        for at in progress("refining", len(FORMS))
    }
