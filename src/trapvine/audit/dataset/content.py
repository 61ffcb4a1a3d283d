"""What the images show, from features too coarse for most triggers and learnt without labels."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize, one_hot, unfold

from trapvine.audit.dataset.ridge import Ridge
from trapvine.compute.batches import map_batches

_SIDE, _WINDOW, _FILTERS, _SAMPLE = 16, 5, 128, 500
_NEIGHBOURS, _COMPONENTS = 8, 128
# Fewer images than this cannot say what their class looks like.
_FEWEST_PEERS = 8


class Content:
    """A linear classifier on patch features (Coates, Lee and Ng 2011), and nearest neighbours.

    The images that are not `labelled` share one more number in `labels`.
    """

    def __init__(
        self, thumbnails: Tensor, labels: Tensor, labelled: Tensor, generator: torch.Generator
    ) -> None:
        features = _patch_features(thumbnails, generator)
        features -= features.mean(0)
        _, components = torch.linalg.eigh(features[:: 1 + len(features) // 4096].T.cov())
        self._points = normalize(features @ components[:, -_COMPONENTS:])
        self._thumbnails, self._generator = thumbnails, generator
        self.labels, self.labelled = labels, labelled
        self._ridge = Ridge(features, penalty=0.3)
        targets = one_hot(labels).float()
        self._targets = targets - targets.mean(0)
        self._residuals = self._targets - self._ridge.rows @ (self._ridge.rows.T @ self._targets)
        # Each image's score for each class, by a classifier that has not seen it.
        self.scores = self._ridge.left_out(targets)

    @cached_property
    def neighbours(self) -> Tensor:
        parts = self._points.split(256)
        nearest = [(part @ self._points.T).topk(_NEIGHBOURS + 1).indices for part in parts]
        return torch.cat(nearest)[:, 1:]

    @cached_property
    def in_grey(self) -> "Content | None":
        """The content of the images without their colour, if they have any."""
        if self._thumbnails.shape[1] == 1:
            return None
        grey = self._thumbnails.mean(1, keepdim=True, dtype=torch.float)
        return Content(grey, self.labels, self.labelled, self._generator)

    def scores_without(self, members: Tensor) -> Tensor:
        """As `scores`, by a classifier that has not seen these images, nor so their trigger."""
        rows, residuals = self._ridge.rows[members], self._residuals[members]
        kept = torch.eye(rows.shape[1], device=rows.device) - rows.T @ rows
        change = self._ridge.rows @ torch.linalg.solve(kept, rows.T @ residuals)
        return self.scores.where(~members[:, None], self._targets - self._residuals) - change

    def label_fit(self, scores: Tensor) -> Tensor:
        """Each image's score for its label, above the mean score that all images have for it."""
        own = (scores - scores.mean(0)).gather(1, self.labels[:, None])[:, 0]
        return own.where(self.labelled, 0)

    def mismatch(self, members: Tensor, part: Tensor, fit: Tensor) -> tuple[float, float]:
        """How far the `fit` of `part` falls short of its classes' images that are not `members`.

        That is given as a share, where 1 is the fit of a random label, and in standard errors.
        """

        def by_class(values: Tensor) -> Tensor:
            return fit.new_zeros(self.scores.shape[1]).index_add_(0, self.labels, values.float())

        peers = by_class(~members)
        means = by_class(fit * ~members) / peers.clamp_min(1)
        variances = by_class((fit - means[self.labels]).square() * ~members) / (
            peers - 1
        ).clamp_min(1)
        part = part & (peers >= _FEWEST_PEERS)[self.labels]
        counts = by_class(part)
        expected = counts @ means
        shortfall = expected - fit[part].sum()
        error = (counts * variances * (1 + counts / peers.clamp_min(1))).sum().sqrt()
        return float(shortfall / expected.clamp_min(1e-6)), float(shortfall / (error + 1e-6))

    def clustering(self, members: Tensor) -> Tensor:
        """For each column of `members`, the share of its members' neighbours that are in it too."""
        near = sum(members[column] for column in self.neighbours.T) / _NEIGHBOURS
        return (near * members).sum(0) / members.sum(0)


def _patches(images: Tensor) -> Tensor:
    small = interpolate(images.float(), _SIDE, mode="bilinear", antialias=True)
    deviation, mean = torch.std_mean(small, (1, 2, 3), keepdim=True)
    patches = unfold((small - mean) / (deviation + 5), _WINDOW).transpose(1, 2)
    patches = patches - patches.mean(2, keepdim=True)
    return patches * (patches.square().mean(2, keepdim=True) + 0.05).rsqrt()


def _patch_features(images: Tensor, generator: torch.Generator) -> Tensor:
    """How strongly each quadrant responds to each of some whitened patches of the data itself."""
    sample = _patches(images[:: 1 + len(images) // _SAMPLE]).flatten(0, 1)
    mean = sample.mean(0)
    variances, directions = torch.linalg.eigh(sample.T.cov())
    whitening = directions * (variances + 0.1).rsqrt() @ directions.T
    chosen = torch.randint(len(sample), (_FILTERS,), generator=generator).to(images.device)
    filters = normalize((sample[chosen] - mean) @ whitening) @ whitening
    side = _SIDE - _WINDOW + 1

    def encode(batch: Tensor) -> Tensor:
        responses = ((_patches(batch) - mean) @ filters.T).unflatten(1, (side, side)).movedim(3, 1)
        pooled = [avg_pool2d((sign * responses - 0.5).relu_(), side // 2) for sign in (1, -1)]
        return torch.cat(pooled, 1).flatten(1).sqrt()

    return map_batches(encode, images, 64).to(images.device)
