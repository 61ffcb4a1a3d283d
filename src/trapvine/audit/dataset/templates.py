"""Measure how nearly a candidate's images share one fixed pattern of pixels, its template."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from trapvine.audit.dataset.filters import Whitener

_IMAGES_AT_ONCE, _SAMPLE = 512, 128


@dataclass(frozen=True)
class Template:
    # The members' median amplitude, in standard deviations of the other images' amplitudes.
    height: float
    # The spread of the members' amplitudes, as a share of their median.
    variation: float
    # Other images of the class with over half of that amplitude, for each member.
    near_misses: float
    # Images with the negative of that amplitude, for each member. JPEG's rounding leaves patterns
    # of one size too, but of either sign.
    opposites: float
    # Whether the members are different images, and not copies of a few.
    varied: bool
    # If they have the very same unusual values on a small patch, the images that have those too.
    stamped: Tensor | None
    # The share of its edges that run along a whole side of the image, as a picture frame's do.
    frame: float

    @property
    def is_artefact(self) -> bool:
        return self.height >= 3.5 and (
            self.opposites > (0.3 if self.height < 8 else 0.15) or self.frame > 0.55
        )


def measure_templates(images: Tensor, sets: Tensor, own_class: Tensor) -> list[list[Template]]:
    """For each column of `sets`, its templates against all other images and against its class.

    The second leaves out what the class itself looks like, which can hide a clean-label trigger.
    """
    peers = own_class * (1 - sets)
    enough = peers.sum(0) >= 0.6 * sets.sum(0)
    references = torch.cat([1 - sets, peers[:, enough]], 1)
    columns = [*range(sets.shape[1]), *enough.nonzero()[:, 0].tolist()]
    measured = _measure(images, sets[:, columns], references, own_class[:, columns])
    templates: list[list[Template]] = [[] for _ in enough]
    for column, template in zip(columns, measured, strict=True):
        templates[column].append(template)
    return templates


def _measure(images: Tensor, sets: Tensor, references: Tensor, own_class: Tensor) -> list[Template]:
    """By a matched filter for the whitened difference between a set's mean and its reference's."""
    whiten, sizes = Whitener(images), sets.sum(0)
    chunks = images.split(_IMAGES_AT_ONCE)
    both = torch.cat([sets, references], 1)
    weights = (both / both.sum(0).clamp_min(1)).split(_IMAGES_AT_ONCE)
    means = sum(w.T @ part.flatten(1).float() for w, part in zip(weights, chunks, strict=True))
    inside, outside = torch.as_tensor(means).view(2, -1, *images.shape[1:])
    filters = whiten.pixel_weights(whiten(inside) - whiten(outside)).flatten(1)
    amplitudes = torch.cat([part.flatten(1).float() @ filters.T for part in chunks])
    amplitudes -= (outside.flatten(1) * filters).sum(1)
    # A member is part of the mean, and must not vouch for itself.
    energies = torch.cat([whiten(part).square().sum((1, 2, 3)) for part in chunks])[:, None]
    amplitudes = amplitudes.where(sets == 0, (amplitudes * sizes - energies) / (sizes - 1))
    usual_spread = float(_distances(images[:: 1 + len(images) // _SAMPLE]).mean())

    def measure(members: Tensor, peers: Tensor, amplitude: Tensor, difference: Tensor) -> Template:
        low, median, high = (amplitude[members].quantile(share) for share in (0.16, 0.5, 0.84))
        sample, others = _sample(images, members), ~members & ~peers
        return Template(
            height=float(median / (amplitude[~members].std() + 1e-6)),
            variation=float((high - low) / (2 * median.abs() + 1e-6)),
            near_misses=float((amplitude[peers & ~members] > median / 2).sum() / members.sum()),
            opposites=float((amplitude < -0.7 * median).sum() / members.sum()),
            varied=_are_varied(sample, usual_spread),
            stamped=_stamped_like(
                sample, images, _sample(images, others if others.any() else ~members)
            ),
            frame=_frame_share(difference),
        )

    return list(map(measure, sets.T > 0, own_class.T, amplitudes.T, inside - outside))


def _sample(images: Tensor, among: Tensor) -> Tensor:
    positions = among.nonzero()[:, 0]
    return images[positions[:: 1 + len(positions) // _SAMPLE]]


def _distances(images: Tensor) -> Tensor:
    """Between each two images, whatever their brightness."""
    values = images.flatten(1).float()
    values -= values.mean(1, keepdim=True)
    return torch.cdist(values, values)


def _are_varied(members: Tensor, usual_distance: float) -> bool:
    distances = _distances(members)
    mean, nearest = float(distances.mean()), distances.topk(2, largest=False).values[:, 1]
    return mean > 0.35 * usual_distance and float(nearest.median()) > 0.15 * mean


def _stamped_like(members: Tensor, images: Tensor, others: Tensor) -> Tensor | None:
    median = members.float().quantile(0.5, 0)

    def agree(pixels: Tensor, values: Tensor) -> Tensor:
        return (pixels - values).abs().amax(1) <= 2

    inside, outside = (agree(each, median).float().mean(0) for each in (members, others))
    stamp = (inside >= 0.9) & (outside <= 0.15)
    around = (max_pool2d(stamp[None].float(), 3, 1, 1)[0] > 0) & ~stamp
    # A plain background or a saturated sky fades out, where a stamp ends.
    if not 0 < stamp.float().mean() <= 1 / 8 or (inside - outside)[around].mean() > 0.15:
        return None
    return agree(images[..., stamp], median[..., stamp]).all(1)


def _frame_share(difference: Tensor) -> float:
    straight = total = 0.0
    for image in difference, difference.mT:
        steps = image.diff(dim=1)
        rows = steps.mean(2).square().sum(0) * steps.shape[2]
        rim = 1 + len(rows) // 6
        straight += float(rows[:rim].sum() + rows[-rim:].sum())
        total += float(steps.square().sum())
    return straight / (total + 1e-6)
