"""Search one pool of images that fits in memory, without knowing which of them are trusted."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trapvine.audit.dataset.candidate import Certainty, describe
from trapvine.audit.dataset.content import Content
from trapvine.audit.dataset.evidence import Hypothesis, find_hypotheses
from trapvine.audit.dataset.features import feature_spaces
from trapvine.audit.dataset.images import UNLABELLED, ImageSet
from trapvine.audit.dataset.label_errors import label_noise, label_sink
from trapvine.audit.dataset.removal import removal_scores
from trapvine.audit.dataset.search import find_candidates, joint_scores
from trapvine.audit.dataset.views import Views, make_views
from trapvine.core.seeds import derive_seed
from trapvine.data.copies import connect, find_copies


@dataclass(frozen=True)
class Pattern:
    reason: str
    certainty: Certainty
    # Above 1 for the images to remove, should it be a trigger.
    scores: np.ndarray


@dataclass(frozen=True)
class Scan:
    """Each array has an entry for each image."""

    # If there is no hypothesis, the strongest candidate stands here with no certainty.
    patterns: list[Pattern]
    # In [0, 1]: how much easier the label is to learn from small windows than from the content.
    suspicion: np.ndarray
    label_noise: np.ndarray
    groups: np.ndarray
    # Brightness, contrast and sharpness, which tell one pipeline from another.
    style: np.ndarray


def scan(images: ImageSet, seed: int, device: torch.device) -> Scan:
    generator = torch.Generator().manual_seed(derive_seed(seed, "scan"))
    # Shuffled, so that no step can depend on where the trusted images stand.
    order = torch.randperm(len(images), generator=generator).numpy()
    views, given = make_views(images, order, device), images.labels[order]
    groups = _join_copies(images.groups[order], views.thumbnails.cpu().numpy())
    labels, labelled, scenes = (
        torch.from_numpy(each).to(device)
        for each in (np.unique(given, return_inverse=True)[1], given != UNLABELLED, groups)
    )
    style, content = _style(views), Content(views.thumbnails, labels, labelled, generator)
    spaces, hints = feature_spaces(views, content, derive_seed(seed, "network"))
    sets = find_candidates(spaces, content, hints, generator)
    scores = joint_scores(spaces, sets)
    if (sink := label_sink(content)).any():
        # The local network has partly learnt any wrong label, so its features are left out.
        sets = torch.cat([sets, sink[:, None]], 1)
        scores = torch.cat([scores, joint_scores(spaces[:-1], sets[:, -1:])], 1)
    del spaces
    candidates = describe(sets, scores, views.fixed, content, scenes, sink)
    hypotheses = find_hypotheses(candidates, removal_scores) or [
        Hypothesis(candidates[0], candidates[0].own_class, "", Certainty.NONE)
    ]

    def in_order(values: Tensor) -> np.ndarray:
        return values.cpu().numpy()[order.argsort()]

    return Scan(
        [
            Pattern(hypothesis.reason, hypothesis.certainty, in_order(removal_scores(hypothesis)))
            for hypothesis in hypotheses
        ],
        in_order(hints[:, -1].argsort().argsort() / len(images)),
        in_order(label_noise(content)),
        in_order(scenes),
        in_order(style),
    )


def _join_copies(declared: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """Number the groups that are declared, joined with the copies that are found."""
    count, (_, declared) = len(declared), np.unique(declared, return_inverse=True)
    return connect(2 * count, declared, count + find_copies(thumbnails))[declared]


def _style(views: Views) -> Tensor:
    pixels = views.thumbnails.flatten(1)
    sharpness = views.texture.unflatten(1, (9 * views.thumbnails.shape[1], -1)).mean(2)
    return torch.cat([sharpness, pixels.amax(1, keepdim=True), pixels.amin(1, keepdim=True)], 1)
