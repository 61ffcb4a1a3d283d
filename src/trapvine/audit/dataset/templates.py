"""Measure how nearly a candidate's images share one fixed pattern of pixels, its template."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from trapvine.audit.dataset.filters import whitened
from trapvine.audit.dataset.search import moments

_SAMPLE, _CLASS_AXES = 128, 8


@dataclass(frozen=True)
class Template:
    # Each image's response to a filter that is matched to it.
    amplitudes: Tensor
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
    # Whether it is a grey frame, black bars, or the black corners that a rotation leaves.
    is_padding: bool

    @property
    def is_exact(self) -> bool:
        return self.height >= 15 and self.variation <= 0.06

    @property
    def is_rounding(self) -> bool:
        return self.height >= 3.5 and self.opposites > (0.3 if self.height < 8 else 0.15)


def measure_templates(images: Tensor, sets: Tensor, own_class: Tensor) -> list[list[Template]]:
    """For each column of `sets`, its templates against all other images and against its class."""
    white = whitened(images).flatten(1)
    total, usual = white.sum(0), float(_distances(images[:: 1 + len(images) // _SAMPLE]).mean())

    def measure(members: Tensor, own: Tensor) -> Iterator[Template]:
        carriers, peers = white[members], own & ~members
        sample, size = _sample(images, members), len(carriers)
        others = _sample(images, ~members & ~own if (~members & ~own).any() else ~members)
        values = sample.float().quantile(0.5, 0)
        varied, stamp = _are_varied(sample, usual), _stamp(values, sample, others)
        stamped = _agree(images[..., stamp], values[..., stamp]).all(1) if stamp.any() else None
        padded = _is_black_rim(values, stamp) or _is_frame(sample.float().mean(0) - usual_image)
        references = [((total - carriers.sum(0)) / max(len(white) - size, 1), white[:0])]
        if peers.sum() >= max(0.6 * size, 4 * _CLASS_AXES):
            # The class's own shape, at changing contrast, can hide a clean-label trigger.
            references.append((white[peers].mean(0), _main_axes(_sample(white, peers))))
        for centre, axes in references:
            offsets = carriers - centre
            offsets -= offsets @ axes.T @ axes
            template = offsets.mean(0)
            amplitudes = white @ template - centre @ template
            # A member is part of the mean, and must not vouch for itself.
            amplitudes[members] = (size * offsets @ template - offsets.square().sum(1)) / (size - 1)
            low, median, high = (amplitudes[members].quantile(at) for at in (0.16, 0.5, 0.84))
            yield Template(
                amplitudes=amplitudes,
                height=float(median / (moments(amplitudes, ~members)[1] + 1e-6)),
                variation=float((high - low) / (2 * median.abs() + 1e-6)),
                near_misses=float((amplitudes[peers] > median / 2).sum() / size),
                opposites=float((amplitudes < -0.7 * median).sum() / size),
                varied=varied,
                stamped=stamped,
                is_padding=padded,
            )

    usual_image = images[:: 1 + len(images) // 4096].float().mean(0)
    return [list(measure(*columns)) for columns in zip(sets.T > 0, own_class.T, strict=True)]


def _main_axes(points: Tensor) -> Tensor:
    points = points - points.mean(0)
    _, weights = torch.linalg.eigh(points @ points.T)
    return normalize(weights[:, -_CLASS_AXES:].T @ points)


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


def _agree(pixels: Tensor, values: Tensor) -> Tensor:
    return (pixels - values).abs().amax(1) <= 2


def _stamp(values: Tensor, members: Tensor, others: Tensor) -> Tensor:
    """The few pixels at which the members alone have `values`, if there are any."""
    inside, outside = (_agree(each, values).float().mean(0) for each in (members, others))
    stamp = (inside >= 0.9) & (outside <= 0.15)
    around = (max_pool2d(stamp[None].float(), 3, 1, 1)[0] > 0) & ~stamp
    # A plain background or a saturated sky fades out, where a stamp ends.
    return stamp & (stamp.float().mean() <= 1 / 8) & ((inside - outside)[around].mean() <= 0.15)


def _is_black_rim(values: Tensor, stamp: Tensor) -> bool:
    return bool(stamp.sum() > stamp[1:-1, 1:-1].sum() and values[:, stamp].max() <= 2)


def _is_frame(difference: Tensor) -> bool:
    """Whether most of its edges are grey, and run along a whole side of the image."""
    straight = total = 0.0
    for image in difference, difference.mT:
        steps = image.diff(dim=1)
        rows = steps.mean((0, 2)).square() * steps[:, 0].numel()
        rim = 1 + len(rows) // 6
        straight += float(rows[:rim].sum() + rows[-rim:].sum())
        total += float(steps.square().sum())
    return straight > 0.55 * total
