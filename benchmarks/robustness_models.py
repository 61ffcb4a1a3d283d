"""Small classifiers that differ in data, architecture and training, with a budget for each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.data import DataSource
from trapvine.data.dataset import Dataset
from trapvine.data.prepare import prepare
from trapvine.models.classifier import Classifier
from trapvine.training.classifier import train_classifier

_TRAINING_IMAGES = 10_000


@dataclass(frozen=True)
class Subject:
    dataset: str
    size: int
    norm: str
    eps: float
    recipe: dict[str, Any]
    # Fewer for the models that cost AutoAttack the most.
    images: int = 1000

    def load(self, sources: Path, work: Path) -> tuple[Dataset, Classifier]:
        """Prepare the data and train the model, unless `work` has them."""
        folder = work / f"{self.dataset}{self.size}"
        if not folder.exists():
            source = DataSource(size=self.size, limit=_TRAINING_IMAGES)
            prepare(self.dataset, source, sources / self.dataset, 0, folder)
        data, recipe = Dataset.open(folder), ClassifierRecipe(width=8, **self.recipe)
        path = work / f"{folder.name}-{recipe.architecture.split(':')[-1]}.safetensors"
        if not path.exists():
            rows = data.split("train")
            train_classifier(data.images, data.labels, data.classes, recipe, 0, rows=rows).save(
                path
            )
        return data, Classifier.load(path)


def _recipe(architecture: str, epochs: int, **more: Any) -> dict[str, Any]:
    return {"architecture": architecture, "epochs": epochs, **more}


def _adversarial(radius: float) -> dict[str, Any]:
    return {"noise": "adversarial", "share": 1, "radius": radius}


# The search's constants were chosen on these models' calibration images.
TUNED_ON = {
    "cifar10 smooth, adversarial": Subject(
        "cifar10", 16, "linf", 8 / 255, _recipe("smooth", 6, robust=_adversarial(6 / 255))
    ),
    "gtsrb small, standard": Subject("gtsrb", 16, "linf", 1 / 255, _recipe("small", 10, shift=1)),
    "mnist small, adversarial": Subject(
        "mnist", 14, "linf", 0.2, _recipe("small", 12, shift=0, robust=_adversarial(0.2))
    ),
    "svhn wrn-10-1, noise": Subject(
        "svhn", 16, "l2", 0.125, _recipe("wrn-10-1", 6, shift=1, robust={"radius": 0.05}), 500
    ),
}
HELD_OUT = {
    "flowers transformer, label smoothing": Subject(
        "flowers", 24, "linf", 4 / 255, _recipe(f"{__name__}:Transformer", 15, smoothing=0.1), 500
    ),
    "gtsrb lenet, adversarial": Subject(
        "gtsrb", 32, "l2", 0.5, _recipe(f"{__name__}:lenet", 10, robust=_adversarial(2 / 255)), 250
    ),
    "cifar10 perceptron, standard": Subject(
        "cifar10", 16, "linf", 2 / 255, _recipe(f"{__name__}:perceptron", 12, shift=1)
    ),
}


def perceptron(outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Flatten(), nn.Linear(768, 128), nn.BatchNorm1d(128), nn.ReLU()),
        *(nn.Linear(128, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, outputs)),
    )


def lenet(outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 5), nn.MaxPool2d(2), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 5), nn.MaxPool2d(2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, outputs)),
    )


class Transformer(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, 32, 6, 6), nn.Linear(32, outputs)
        layer = nn.TransformerEncoderLayer(32, 2, 64, 0, "gelu", batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.blocks(self.patches(4 * images - 2).flatten(2).mT).mean(1))
