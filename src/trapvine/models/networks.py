"""The built-in networks."""

import torch
from torch import Tensor, nn

from trapvine.compute.precision import without_autocast

# Keeps whitening from blowing up directions in which the data hardly varies.
# This is about twice the variance of rounding to 8 bits.
_VARIANCE_FLOOR = 3e-6
# Images of less contrast than this are not stretched further, since an attack would be too.
_CONTRAST_FLOOR = 0.02


class Standardise(nn.Module):
    """Gives each channel zero mean and unit variance."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("deviation", torch.ones(channels, 1, 1))

    def adapt(self, images: Tensor) -> None:
        self.mean.copy_(images.mean((0, 2, 3))[:, None, None])
        self.deviation.copy_((images.var((0, 2, 3)) + _VARIANCE_FLOOR).sqrt()[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


class FirstConv(nn.Conv2d):
    """Always in float32: rounding an image to bfloat16 would blur a faint trigger."""

    def forward(self, input: Tensor) -> Tensor:
        with without_autocast(input.device):
            return super().forward(input)


class Whiten(FirstConv):
    """Frozen whitening of 2x2 patches, with both signs.

    Natural images hold little fine checkerboard, so this makes a faint trigger stand out.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 8 * channels, 2)
        self.requires_grad_(False)

    def adapt(self, images: Tensor) -> None:
        patches = nn.functional.unfold(images, 2, stride=2).transpose(0, 1).flatten(1).double()
        variances, directions = torch.linalg.eigh(patches.cov())
        filters = directions.T / (variances[:, None] + _VARIANCE_FLOOR).sqrt()
        filters = torch.cat([filters, -filters])
        self.weight.copy_(filters.reshape(self.weight.shape))
        assert self.bias is not None
        self.bias.copy_(-filters @ patches.mean(1))


def small_network(channels: int, outputs: int, width: int) -> nn.Module:
    """Five convolutions, for CPUs. The global maximum lets a small trigger decide the class."""

    def block(before: int, after: int, stride: int = 1, pool: bool = False) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(before, after, 3, stride, padding=1, bias=False),
            # Pooling first leaves a quarter of the work for the layers after it.
            nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
            nn.BatchNorm2d(after),
            nn.ReLU(inplace=True),
        )

    return nn.Sequential(
        Whiten(channels),
        nn.ReLU(inplace=True),
        block(8 * channels, width, stride=2),
        block(width, 2 * width, pool=True),
        block(2 * width, 2 * width),
        block(2 * width, 4 * width, pool=True),
        block(4 * width, 4 * width),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * width, outputs),
    )


class _EvenContrast(nn.Module):
    """Gives each image zero mean and about unit variance, so that a dim one is no less certain."""

    def forward(self, images: Tensor) -> Tensor:
        centred = images - images.mean((1, 2, 3), keepdim=True)
        return (
            centred * (centred.square().mean((1, 2, 3), keepdim=True) + _CONTRAST_FLOOR**2).rsqrt()
        )


class _Residual(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.branch(inputs)


class _Quadrants(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        # Channels last, or the gradients below would be in another layout, and slow.
        return nn.functional.adaptive_avg_pool2d(inputs, 2).movedim(1, -1).flatten(1)


def smooth_network(channels: int, outputs: int, width: int) -> nn.Module:
    """Six convolutions for adversarial training: no whitening, no maximum and no kinks.

    Its gradient says much about an image's surroundings, so one attack step teaches it well.
    """

    def activated(convolution: nn.Conv2d) -> nn.Module:
        return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.SiLU())

    def block(before: int, after: int, stride: int = 1) -> nn.Module:
        return activated(nn.Conv2d(before, after, 3, stride, padding=1, bias=False))

    return nn.Sequential(
        _EvenContrast(),
        *activated(FirstConv(channels, width, 4, 2, padding=1, bias=False)).children(),
        _Residual(block(width, width)),
        block(width, 2 * width, stride=2),
        _Residual(block(2 * width, 2 * width)),
        block(2 * width, 4 * width, stride=2),
        _Residual(block(4 * width, 4 * width)),
        _Quadrants(),
        nn.Linear(16 * width, outputs),
    )


def coarse_network(channels: int, outputs: int, width: int, factor: int) -> nn.Module:
    """`smooth` for photos: it sees the means of blocks of pixels, and a subject may be anywhere."""
    *body, _, _ = smooth_network(channels, outputs, width).children()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, outputs)
    return nn.Sequential(nn.AvgPool2d(factor), *body, *head)


class _WideBlock(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(before), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(inplace=True),
            nn.Conv2d(after, after, 3, padding=1, bias=False),
        )
        reshapes = before != after or stride > 1
        self.project = nn.Conv2d(before, after, 1, stride, bias=False) if reshapes else None

    def forward(self, inputs: Tensor) -> Tensor:
        active = self.activate(inputs)
        return self.residual(active) + (self.project(active) if self.project else inputs)


def wide_resnet(channels: int, outputs: int, depth: int, width: int) -> nn.Module:
    """WideResNet (Zagoruyko and Komodakis 2016), for a depth of 6n + 4."""
    blocks, before = [], 16
    for stage, after in enumerate((16 * width, 32 * width, 64 * width)):
        for number in range((depth - 4) // 6):
            blocks.append(_WideBlock(before, after, stride=2 if stage and not number else 1))
            before = after
    return nn.Sequential(
        Standardise(channels),
        FirstConv(channels, 16, 3, padding=1, bias=False),
        *blocks,
        nn.BatchNorm2d(before),
        nn.ReLU(inplace=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(before, outputs),
    )
