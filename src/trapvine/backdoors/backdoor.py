"""A trigger by its name, for uint8 images."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trapvine.backdoors.adaptive_blend import AdaptiveBlend
from trapvine.backdoors.adaptive_patch import AdaptivePatch
from trapvine.backdoors.badnets import BadNets, Patch
from trapvine.backdoors.blended import Blended
from trapvine.backdoors.bpp import Bpp
from trapvine.backdoors.colour_filter import ColourFilter
from trapvine.backdoors.evasive import Evasive
from trapvine.backdoors.ftrojan import FTrojan
from trapvine.backdoors.label_consistent import LabelConsistent
from trapvine.backdoors.moving_patch import MovingPatch
from trapvine.backdoors.narcissus import Narcissus
from trapvine.backdoors.refool import Refool
from trapvine.backdoors.rotation import Rotation
from trapvine.backdoors.sample_specific import SampleSpecific
from trapvine.backdoors.sig import Sig, Sinusoidal
from trapvine.backdoors.tact import TaCT
from trapvine.backdoors.trigger import Shape, Trigger
from trapvine.backdoors.wanet import WaNet
from trapvine.config.poison import Poison

TRIGGERS: dict[str, type[Trigger]] = {
    "patch": Patch,
    "sinusoidal": Sinusoidal,
    "badnets": BadNets,
    "blended": Blended,
    "sig": Sig,
    "label-consistent": LabelConsistent,
    "narcissus": Narcissus,
    "tact": TaCT,
    "adaptive-blend": AdaptiveBlend,
    "adaptive-patch": AdaptivePatch,
    "wanet": WaNet,
    "ftrojan": FTrojan,
    "bpp": Bpp,
    "refool": Refool,
    "sample-specific": SampleSpecific,
    "moving-patch": MovingPatch,
    "colour-filter": ColourFilter,
    "rotation": Rotation,
    "evasive": Evasive,
}
_VALUES_PER_BATCH = 2**22


@dataclass(frozen=True)
class Backdoor:
    """One concrete trigger, with whatever its settings leave to chance drawn."""

    trigger: Trigger

    @classmethod
    def draw(cls, poison: Poison, shape: Shape, seed: int) -> "Backdoor":
        """Narcissus and Refool also depend on the data: take those from `plant` to apply them."""
        return cls(TRIGGERS[poison.trigger](poison, shape, seed))

    @property
    def mask(self) -> np.ndarray:
        """The pixels (bool, HW) that the trigger may change at test time."""
        return self.trigger.mask

    @property
    def window(self) -> tuple[slice, slice]:
        rows, columns = np.nonzero(self.mask)
        return slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)

    def apply(self, images: np.ndarray) -> np.ndarray:
        """A copy of uint8 images with the test-time trigger."""
        triggered = np.array(images)
        for part in batch_slices(images):
            triggered[part] = self.change(self.trigger.activate, images[part])
        return triggered

    def change(self, how: Callable[..., Tensor], images: np.ndarray, *extra: Tensor) -> np.ndarray:
        """Run one of the trigger's methods on a batch of uint8 images."""
        # Seeded by the batch, so that a call can be repeated and yet no two batches draw alike.
        rng = np.random.default_rng([self.trigger.seed, zlib.crc32(images.tobytes())])
        changed = how(torch.tensor(images) / 255, *extra, rng)
        return (changed.clamp(0, 1) * 255).round().to(torch.uint8).numpy()


def batch_slices(images: np.ndarray) -> Iterator[slice]:
    step = max(1, _VALUES_PER_BATCH // int(np.prod(images.shape[1:])))
    return (slice(start, start + step) for start in range(0, len(images), step))
