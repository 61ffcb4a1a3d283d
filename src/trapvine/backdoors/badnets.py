"""BadNets (Gu et al. 2017): one patch, at one place."""

from numpy.random import Generator
from torch import Tensor

from trapvine.backdoors.patterns import patch, patch_side
from trapvine.backdoors.stamp import stamp
from trapvine.backdoors.trigger import Trigger
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import derive_seed


class BadNets(Trigger):
    default_pattern = "binary"
    default_size: int | None = None

    def draw(self) -> None:
        self.side = patch_side(self.settings.size or self.default_size, 3, self.shape)
        name = self.settings.pattern or self.default_pattern
        self.pattern = patch(name, self.shape[0], self.side, derive_seed(self.seed, "patch"))
        self.opacity = self.settings.opacity or 1.0
        self.place()

    def place(self) -> None:
        _, height, width = self.shape
        last_row, last_column = height - self.side, width - self.side
        if self.settings.position == "corner":
            top, left = max(last_row - 1, 0), max(last_column - 1, 0)
        elif self.settings.position == "random":
            top, left = (int(self.rng.integers(last + 1)) for last in (last_row, last_column))
        else:
            top, left = self.settings.position
        if top > last_row or left > last_column:
            raise TrapvineError(
                f"A patch of {self.side} pixels at row {top}, column {left} does not fit in "
                f"{height}x{width} images. Change the poison's size or position."
            )
        self.top, self.left = top, left
        self.mask[:] = False
        self.mask[top : top + self.side, left : left + self.side] = True

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        return stamp(images, self.pattern, self.opacity, self.top, self.left)


class Patch(BadNets):
    """The VCAE paper's white square, of the same size in any image."""

    default_pattern, default_size = "white", 4
