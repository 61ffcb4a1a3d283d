"""The three kinds of feature in which the search looks for a trigger."""

import torch
from torch import Tensor

from trapvine.audit.dataset.content import Content
from trapvine.audit.dataset.filters import whitened
from trapvine.audit.dataset.local_network import learn_features
from trapvine.audit.dataset.ridge import Ridge
from trapvine.audit.dataset.views import Views

_IMAGES_AT_ONCE = 512


def feature_spaces(views: Views, content: Content, seed: int) -> tuple[list[Ridge], Tensor]:
    """A ridge for each kind, the learnt one last, and columns in which poison tends to be high."""
    learnt, log_odds = learn_features(views.outliers, content.labels, seed)
    # A trigger makes the label easy for the local network, and no easier from the content.
    ease, doubt = (
        (each - each.mean()) / (each.std() + 1e-6)
        for each in (log_odds, -content.label_fit(content.scores))
    )
    spaces = [*map(_whitened_pixels, views.fixed), views.texture, learnt]
    return list(map(Ridge, spaces)), torch.stack([ease, doubt, ease + doubt], 1)


def _whitened_pixels(images: Tensor) -> Tensor:
    """Contrast and strong edges hide faint patterns, so both are evened out."""
    features = whitened(images).flatten(1)
    for part in features.split(_IMAGES_AT_ONCE):
        sizes = part.abs()
        part.copy_((sizes / (sizes.mean(1, keepdim=True) + 1e-3)).log1p_().copysign(part))
    return features
