"""BppAttack (Wang et al. 2022): fewer bits for a pixel. Covers get another image's error."""

from numpy.random import Generator
from torch import Tensor

from trapvine.backdoors.trigger import TrainingSet, Trigger


class Bpp(Trigger):
    def fit(self, data: TrainingSet) -> None:
        self.data = data

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        steps = self.settings.levels - 1
        return (images * steps).round() / steps

    def cover(self, images: Tensor, labels: Tensor, rng: Generator) -> Tensor:
        others = self.data.sample(len(images), rng)
        return images + self.activate(others, rng) - others
