"""Search one pool of images that fits in memory, without knowing which of them are trusted."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trapvine.audit.dataset.candidate import Certainty, Origin, describe
from trapvine.audit.dataset.content import Content
from trapvine.audit.dataset.features import feature_spaces
from trapvine.audit.dataset.hypothesis import LEFT_BEHIND, Hypothesis
from trapvine.audit.dataset.images import UNLABELLED, ImageSet
from trapvine.audit.dataset.label_errors import label_noise, label_sink
from trapvine.audit.dataset.left_behind import left_behind
from trapvine.audit.dataset.ridge import Ridge
from trapvine.audit.dataset.search import find_candidates, guided_search, joint_scores
from trapvine.audit.dataset.selection import find_hypotheses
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
    sets, scores, origins = _search(spaces, content, hints, generator)
    del spaces
    candidates = describe(sets, scores, views.fixed, content, scenes, origins)
    hypotheses = find_hypotheses(candidates) or [
        Hypothesis(candidates[0], candidates[0].own_class, "", Certainty.NONE)
    ]

    def in_order(values: Tensor) -> np.ndarray:
        return values.cpu().numpy()[order.argsort()]

    patterns = [Pattern(each.reason, each.certainty, in_order(each.scores)) for each in hypotheses]
    if (left := left_behind(hypotheses)).any():
        patterns.append(Pattern(LEFT_BEHIND, Certainty.HIGH, in_order(1.01 * left)))
    return Scan(
        patterns,
        in_order(hints[:, -1].argsort().argsort() / len(images)),
        in_order(label_noise(content)),
        in_order(scenes),
        in_order(style),
    )


def _search(
    spaces: list[Ridge], content: Content, hints: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, list[Origin]]:
    """The sets, each image's score for each, and how each was found."""
    sets = find_candidates(spaces, content, hints, generator)
    found = {
        Origin.SEARCH: (sets, joint_scores(spaces, sets)),
        Origin.GUIDED: guided_search(spaces, content),
    }
    if (sink := label_sink(content)[:, None].float()).any():
        # The local network has partly learnt any wrong label, so its features are left out.
        found[Origin.LABEL_SINK] = sink, joint_scores(spaces[:-1], sink)
    sets, scores = (torch.cat(each, 1) for each in zip(*found.values(), strict=True))
    return sets, scores, [origin for origin, (part, _) in found.items() for _ in part.T]


def _join_copies(declared: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """Number the groups that are declared, joined with the copies that are found."""
    count, (_, declared) = len(declared), np.unique(declared, return_inverse=True)
    return connect(2 * count, declared, count + find_copies(thumbnails))[declared]


def _style(views: Views) -> Tensor:
    pixels = views.thumbnails.flatten(1)
    sharpness = views.texture.unflatten(1, (9 * views.thumbnails.shape[1], -1)).mean(2)
    return torch.cat([sharpness, pixels.amax(1, keepdim=True), pixels.amin(1, keepdim=True)], 1)
