"""The forms of trigger that the scan searches for. Each has free parameters and one size."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample, interpolate

from trapvine.compute.batches import to_device

Shape = tuple[int, int, int]
# A mask has at most this many cells along a side, and a warp this many control points.
_MASK_CELLS, _WARP_POINTS = 32, 6


class Form(ABC):
    """The first axis of every tensor runs over triggers, which are searched side by side."""

    name: str
    # The size that a search starts from, and the largest that it may try.
    start: float
    limit: float
    # Adam's learning rate for each parameter.
    rates: tuple[float, ...]

    @abstractmethod
    def draw(self, count: int, shape: Shape, generator: torch.Generator) -> list[Tensor]: ...

    @abstractmethod
    def apply(self, images: Tensor, parameters: list[Tensor], size: Tensor) -> Tensor:
        """`images` holds a batch for each trigger, and `size` has as many axes as it."""

    @abstractmethod
    def project(self, parameters: list[Tensor]) -> None:
        """Bring the parameters back into their range, in place."""

    def picture(self, parameters: list[Tensor], size: Tensor, shape: Shape) -> Tensor:
        """What one trigger changes (CHW, about 0)."""
        grey = torch.full((1, 1, *shape), 0.5, device=size.device)
        return (self.apply(grey, parameters, size) - grey)[0, 0]


class Patch(Form):
    """A pattern shown through a mask, as in Neural Cleanse. The size is the share covered."""

    name, start, limit, rates = "patch", 0.08, 0.6, (0.4, 0.25)

    def draw(self, count: int, shape: Shape, generator: torch.Generator) -> list[Tensor]:
        cells = (min(side, _MASK_CELLS) for side in shape[1:])
        return [torch.zeros(count, 1, *cells), torch.full((count, *shape), 0.5)]

    def apply(self, images: Tensor, parameters: list[Tensor], size: Tensor) -> Tensor:
        weights, pattern = parameters
        # A planted patch is in one piece, and a natural trigger is scattered.
        weights = (weights + avg_pool2d(weights, 3, 1, 1, count_include_pad=False)) / 2
        # Steps in a softmax multiply, so the mask gathers on a few cells within tens of steps.
        spread = interpolate(_shares(weights) * weights[0].numel(), images.shape[-2:])
        mask = 1 - (-size * spread[:, None]).exp()
        return images + mask * (pattern[:, None] - images)

    def project(self, parameters: list[Tensor]) -> None:
        parameters[1].clamp_(0, 1)


class Overlay(Form):
    """Any pattern, added to the whole image. The size is its root mean square."""

    name, start, limit, rates = "overlay", 0.055, 0.36, (0.3,)

    def draw(self, count: int, shape: Shape, generator: torch.Generator) -> list[Tensor]:
        return [0.1 * torch.randn(count, *shape, generator=generator)]

    def apply(self, images: Tensor, parameters: list[Tensor], size: Tensor) -> Tensor:
        pattern = parameters[0] / _root_mean_square(parameters[0])
        return (images + size * pattern[:, None]).clamp(0, 1)

    def project(self, parameters: list[Tensor]) -> None:
        parameters[0] /= _root_mean_square(parameters[0])


class Stripes(Form):
    """A few added sine waves, each with its colour and phase. The size sums their amplitudes."""

    name, start, limit, rates = "stripes", 0.6, 3.6, (0.4, 0.25)

    def draw(self, count: int, shape: Shape, generator: torch.Generator) -> list[Tensor]:
        channels, height, width = shape
        waves = 0.1 * torch.randn(count, channels, height, width // 2 + 1, 2, generator=generator)
        return [torch.zeros(count, 1, height, width // 2 + 1), waves]

    def apply(self, images: Tensor, parameters: list[Tensor], size: Tensor) -> Tensor:
        weights, waves = parameters
        spectrum = torch.view_as_complex(waves * _shares(weights)[..., None])
        pattern = torch.fft.irfft2(spectrum, images.shape[-2:], norm="forward") / 2
        return (images + size * pattern[:, None]).clamp(0, 1)

    def project(self, parameters: list[Tensor]) -> None:
        parameters[1] /= parameters[1].square().sum((1, 4), keepdim=True).sqrt().clamp_min(1)


class Warp(Form):
    """A smooth displacement, as in WaNet, of about a pixel at most.

    A larger warp is no stronger, so the gradient chooses its length, and the size stays 1.
    """

    name, start, limit, rates = "warp", 1, 1, (0.15,)

    def draw(self, count: int, shape: Shape, generator: torch.Generator) -> list[Tensor]:
        return [0.2 * torch.randn(count, 2, _WARP_POINTS, _WARP_POINTS, generator=generator)]

    def apply(self, images: Tensor, parameters: list[Tensor], size: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        field = _field(parameters[0], (height, width))
        # In a smaller image, a whole pixel would turn one digit into another.
        pixel = to_device(2 / torch.tensor([width, height]).clamp_min(32), images.device)
        unmoved = torch.eye(2, 3, device=images.device)[None]
        grid = affine_grid(unmoved, [1, 1, height, width], align_corners=True)
        grid = grid + field.movedim(1, -1) * pixel
        moved = grid_sample(images.flatten(1, 2), grid, padding_mode="border", align_corners=True)
        return moved.view(images.shape)

    def project(self, parameters: list[Tensor]) -> None:
        parameters[0] /= _root_mean_square(parameters[0]).clamp_min(1)

    def picture(self, parameters: list[Tensor], size: Tensor, shape: Shape) -> Tensor:
        """Red is a move across and green a move down. In one channel, their sum."""
        across, down = _field(parameters[0], shape[1:])[0]
        return torch.stack([across, down, 0 * down] if shape[0] == 3 else [across + down])


FORMS = Patch(), Overlay(), Stripes(), Warp()


def _field(points: Tensor, size: tuple[int, int]) -> Tensor:
    return interpolate(points, size, mode="bicubic", align_corners=True)


def _shares(weights: Tensor) -> Tensor:
    return weights.flatten(1).softmax(1).view(weights.shape)


def _root_mean_square(values: Tensor) -> Tensor:
    return values.square().mean((1, 2, 3), keepdim=True).sqrt()
