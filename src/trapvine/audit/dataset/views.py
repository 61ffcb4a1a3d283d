"""Reduce images of any size to a few small arrays, without losing a small or faint trigger."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, interpolate, max_pool2d, pad

from trapvine.audit.dataset.filters import NOISE_FLOOR, local_spectra
from trapvine.audit.dataset.images import ImageSet
from trapvine.core.errors import TrapvineError

SMALLEST_SIDE, SIDE = 8, 32
# Images up to this size, if they all share it, are searched as they are.
_LARGEST_WHOLE = 40
_TEXTURE_CELLS = 6
# The sides of the windows that are cut from a large image and tiled to `SIDE`.
_FIXED_WINDOW, _OUTLIER_WINDOW = 16, 8
# Fixed windows are sought this far from the corners and the centre.
_LARGEST_FRAME = 512
_LABEL_BUCKETS = 8
_PIXELS_PER_BATCH = 2**17


@dataclass(frozen=True)
class Views:
    """`thumbnails`, `details` and `outliers` are uint8 and NCHW. Small images are all three."""

    thumbnails: Tensor
    # Windows at full resolution, from the places where the images agree most.
    details: Tensor
    # Each image's most unusual windows, at full resolution.
    outliers: Tensor
    # The mean log size of each local frequency, in each cell of a coarse grid.
    texture: Tensor

    @property
    def fixed(self) -> list[Tensor]:
        """The views in which a pixel has the same place in every image."""
        return [self.thumbnails] + [self.details] * (self.details is not self.thumbnails)


def searched_whole(images: ImageSet) -> bool:
    sizes = images.shapes[:, 1:]
    return bool((sizes == sizes[0]).all() and sizes.max() <= _LARGEST_WHOLE)


def make_views(images: ImageSet, order: np.ndarray, device: torch.device) -> Views:
    """The views of the images at the positions `order`."""
    channels, *size = images.usual_shape
    if min(size) < SMALLEST_SIDE:
        raise TrapvineError(f"The audit needs images of {SMALLEST_SIDE} pixels a side or more.")

    def gathered(parts: Iterable[tuple[Tensor, ...]]) -> list[Tensor]:
        positions = torch.from_numpy(order).to(device)
        return [torch.cat(each)[positions] for each in zip(*parts, strict=True)]

    if searched_whole(images):
        batches = _batches(images, channels, device)
        pixels, texture = gathered((batch, _texture(local_spectra(batch))) for batch in batches)
        return Views(pixels, pixels, pixels, texture)

    places = _agreed_places(images, channels, device)

    def reduce(batch: Tensor) -> tuple[Tensor, ...]:
        spectra = local_spectra(batch, stride=2 if min(batch.shape[2:]) > 4 * SIDE else 1)
        thumbnails = interpolate(batch.float(), (SIDE, SIDE), mode="bilinear", antialias=True)
        details = [_window(batch, place) for place in places]
        outliers = _outlier_windows(batch, spectra)
        return (
            thumbnails.round().byte(),
            _tiled(torch.stack(details, 1)),
            outliers,
            _texture(spectra),
        )

    return Views(*gathered(map(reduce, _batches(images, channels, device, SIDE))))


def _batches(
    images: ImageSet, channels: int, device: torch.device, least: int = 0
) -> Iterator[Tensor]:
    """Runs of images of one shape, with their edges repeated up to `least` pixels a side."""
    stream = images.stream(np.arange(len(images)))
    for (_, height, width), run in itertools.groupby(stream, np.shape):
        margins = (0, 0), (0, 0), (0, max(least - height, 0)), (0, max(least - width, 0))
        while batch := list(itertools.islice(run, 1 + _PIXELS_PER_BATCH // (height * width))):
            pixels = (
                np.pad(batch, margins, "edge") if least > min(height, width) else np.stack(batch)
            )
            yield torch.from_numpy(pixels).to(device).expand(-1, channels, -1, -1)


def _texture(spectra: Tensor) -> Tensor:
    return adaptive_avg_pool2d(spectra.abs().add_(NOISE_FLOOR).log_(), _TEXTURE_CELLS).flatten(1)


def _tiled(windows: Tensor) -> Tensor:
    """Lay each image's square number of windows (N, windows, C, h, w) side by side."""
    across = SIDE // windows.shape[-1]
    grid = windows.unflatten(1, (across, across)).permute(0, 3, 1, 4, 2, 5)
    return grid.reshape(len(windows), -1, SIDE, SIDE)


def _outlier_windows(batch: Tensor, spectra: Tensor) -> Tensor:
    sizes = spectra.abs()
    surprise = (sizes / (sizes.mean((2, 3), keepdim=True) + NOISE_FLOOR)).mean(1, keepdim=True)
    surprise = avg_pool2d(surprise, 3, 1, 1)
    peaks = surprise.where(surprise == max_pool2d(surprise, 5, 1, 2), 0)
    best = peaks.flatten(1).topk((SIDE // _OUTLIER_WINDOW) ** 2).indices
    offsets = torch.arange(_OUTLIER_WINDOW, device=batch.device)

    def span(centres: Tensor, axis: int) -> Tensor:
        length, stride = batch.shape[axis], round(batch.shape[axis] / spectra.shape[axis])
        starts = (stride * centres + 2 - _OUTLIER_WINDOW // 2).clamp(0, length - _OUTLIER_WINDOW)
        return starts[..., None] + offsets

    rows, columns = span(best // spectra.shape[3], 2), span(best % spectra.shape[3], 3)
    each = torch.arange(len(batch), device=batch.device)[:, None, None, None]
    return _tiled(batch[each, :, rows[..., None], columns[..., None, :]].movedim(-1, 2))


Anchor = tuple[float, float]
Place = tuple[Anchor, tuple[int, int], tuple[slice, slice]]


def _frame(batch: Tensor, anchor: Anchor, size: tuple[int, int]) -> Tensor:
    """Crop or pad to `size`, keeping the point `anchor` (shares of each side) in its place."""
    margins: list[int] = []
    for share, wanted, length in zip(anchor, size, batch.shape[2:], strict=True):
        before = int(share * (wanted - length))
        margins = [before, wanted - length - before, *margins]
    return pad(batch, margins) if any(margins) else batch


def _window(batch: Tensor, place: Place) -> Tensor:
    """Mirrored where it leaves the images. Padding would be a pattern on all images of a size."""
    for axis, (share, wanted, span) in enumerate(zip(*place, strict=True), 2):
        length = batch.shape[axis]
        start = span.start - int(share * (wanted - length))
        at = torch.arange(start, start + _FIXED_WINDOW, device=batch.device) % (2 * length)
        batch = batch.index_select(axis, at.minimum(2 * length - 1 - at))
    return batch


def _agreed_places(images: ImageSet, channels: int, device: torch.device) -> list[Place]:
    """The windows where fine detail, which averages out over natural images, does so least."""
    anchors: list[Anchor] = [(0, 0)]
    if ((sizes := images.shapes[:, 1:]) != sizes[0]).any():
        anchors += [(1, 1), (0, 1), (1, 0), (0.5, 0.5)]
    height, width = np.median(sizes, axis=0).astype(int).clip(SIDE, _LARGEST_FRAME)
    frame = int(height), int(width)
    sums = torch.zeros(len(anchors), _LABEL_BUCKETS, channels, *frame, device=device)
    squares = torch.zeros_like(sums)
    buckets = torch.from_numpy(images.labels % _LABEL_BUCKETS).to(device)
    done = 0
    for batch in _batches(images, channels, device, SIDE):
        detail = _fine_detail(batch.float())
        for number, anchor in enumerate(anchors):
            framed, own = _frame(detail, anchor, frame), buckets[done : done + len(batch)]
            sums[number].index_add_(0, own, framed)
            squares[number].index_add_(0, own, framed.square())
        done += len(batch)
    # Squared t-statistics, for each bucket of classes and for all of them together.
    sums, squares = (torch.cat([each, each.sum(1, keepdim=True)], 1) for each in (sums, squares))
    agreement = avg_pool2d((sums.square() / (squares + 1)).mean(2), 5, 1, 2).amax(1).cpu()
    places = []
    for _ in range((SIDE // _FIXED_WINDOW) ** 2):
        number, *centre = map(int, np.unravel_index(int(agreement.argmax()), agreement.shape))
        top, left = np.clip(
            np.array(centre) - _FIXED_WINDOW // 2, 0, np.array(frame) - _FIXED_WINDOW
        )
        window = slice(top, top + _FIXED_WINDOW), slice(left, left + _FIXED_WINDOW)
        # One large patch must not take every window, since an attack may have several.
        reach = max(_FIXED_WINDOW // 2, min(frame) // 8)
        rows, columns = (slice(max(at - reach, 0), at + reach) for at in centre)
        agreement[number, rows, columns] = 0
        agreement[(number, *window)] = 0
        places.append((anchors[number], frame, window))
    return places


def _fine_detail(images: Tensor) -> Tensor:
    """Each pixel less its neighbours' mean, for brightness and colour, with large values damped."""
    opponents = torch.cat([images[:, :1], images[:, 1:] - images[:, :1]], 1)
    around = pad(opponents, (1, 1, 1, 1), "replicate")
    detail = 4 * opponents - around[..., :-2, 1:-1] - around[..., 2:, 1:-1]
    detail -= around[..., 1:-1, :-2] + around[..., 1:-1, 2:]
    return detail.clamp_(-96, 96)
