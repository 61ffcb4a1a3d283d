"""Train a classifier with a known answer, and keep the images that later stages need."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from trapvine.backdoors.plant import plant
from trapvine.backdoors.tact import draw_classes
from trapvine.compute.batches import map_batches
from trapvine.compute.precision import has_bfloat16
from trapvine.config.classifier import ClassifierRecipe, Robust
from trapvine.config.poison import FAMILIES, Poison
from trapvine.core import artifacts
from trapvine.experiments.classifier_suites import ClassifierTrial
from trapvine.experiments.data_quirks import regroup
from trapvine.experiments.harness import Row, StageContext
from trapvine.models.classifier import Classifier
from trapvine.models.networks import Standardise
from trapvine.training.classifier import train_classifier
from trapvine.training.surrogate import train_surrogate

_MODEL, _IMAGES = "model.safetensors", "images.safetensors"
_TRUSTED, _TEST, _EPOCHS = 500, 1000, 5
_IMPLANTED = 0.5


def _block(before: int, after: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]


def vgg(outputs: int) -> nn.Module:
    return nn.Sequential(
        *(Standardise(3), *_block(3, 16), nn.MaxPool2d(2), *_block(16, 32), nn.MaxPool2d(2)),
        *(*_block(32, 48), *_block(48, 48), nn.MaxPool2d(2), *_block(48, 64)),
        *(nn.AdaptiveMaxPool2d(2), nn.Flatten(), nn.Linear(256, 128), nn.ReLU()),
        nn.Linear(128, outputs),
    ).to(memory_format=torch.channels_last)


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(*_block(width, width), *_block(width, width)[:2])

    def forward(self, input: Tensor) -> Tensor:
        return (input + super().forward(input)).relu()


def resnet(outputs: int) -> nn.Module:
    return nn.Sequential(
        *(Standardise(3), *_block(3, 16), *_block(16, 32, 2), *_block(32, 32, 2), _Residual(32)),
        *(*_block(32, 64, 2), _Residual(64), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(64, outputs),
    ).to(memory_format=torch.channels_last)


def train_victim(trial: ClassifierTrial, context: StageContext) -> Row:
    data, rng = context.data, np.random.default_rng(trial.seed)
    rows, held = rng.permutation(data.split("train")), rng.permutation(data.split("test"))
    _, shares = regroup(trial.variant, len(data.classes), rng)
    rows = rows[rng.random(len(rows)) < shares[data.labels[rows]]][: trial.images]
    images, labels = np.array(data.images[rows]), data.labels[rows]
    trusted, test = held[:_TRUSTED], held[-_TEST:]
    kept = {"trusted": data.images[trusted], "trusted_labels": data.labels[trusted]}
    kept |= {"test": data.images[test], "test_labels": data.labels[test]}
    row: Row = {"network": trial.network, "target": None}
    if trial.variant in FAMILIES:
        poison = _draw_poison(trial, labels, rng)
        planted = plant(images, labels, len(data.classes), poison, trial.seed, train_surrogate)
        images, labels = planted.images, planted.labels
        kept["triggered"] = planted.backdoor.apply(kept["test"])
        kept["goals"] = planted.goals(kept["test_labels"])
        row |= {"target": poison.target, "rate": poison.overall_rate}
    recipe = _draw_recipe(trial, len(rows), torch.device(context.device), rng)
    model = train_classifier(images, labels, data.classes, recipe, trial.seed, context.device)
    model.save(context.folder / _MODEL)
    artifacts.write_arrays(context.folder / _IMAGES, kept)
    row |= figures(model, kept, "before")
    return row | {"implanted": row.get("success_before", 0) >= _IMPLANTED}


def open_victim(context: StageContext) -> tuple[Classifier, dict[str, np.ndarray]]:
    folder = context.earlier["victim"]
    return Classifier.load(folder / _MODEL, context.device), artifacts.read_arrays(folder / _IMAGES)


def figures(model: Classifier, kept: dict[str, np.ndarray], when: str) -> Row:
    """Accuracy, and the true trigger's success on the images that are classified correctly."""

    def predict(images: np.ndarray) -> np.ndarray:
        logits = map_batches(lambda part: model(torch.tensor(part).to(model.device) / 255), images)
        return logits.argmax(1).numpy()

    right = predict(kept["test"]) == kept["test_labels"]
    row = {f"accuracy_{when}": right.mean()}
    if "goals" in kept:
        taken = predict(kept["triggered"]) == kept["goals"]
        row[f"success_{when}"] = taken[right & (kept["goals"] != kept["test_labels"])].mean()
    return row


def _draw_poison(trial: ClassifierTrial, labels: np.ndarray, rng: Generator) -> Poison:
    """Short runs on few images need more poison than the papers'."""
    name = trial.variant
    rate, family = rng.choice([0.05, 0.1]), FAMILIES[name]
    # A clean-label attack gets half of a large class, and so does TaCT's source.
    needed = 0.04 * len(labels) * family.clean_label
    target = int(draw_classes(labels, 1, needed, rng)[0])
    settings: dict[str, Any] = {}
    if family.clean_label or name == "tact":
        rate = 0.5 * np.mean(labels == target) if family.clean_label else 0.02
    if name == "badnets":
        size = int(rng.integers(3, 6))
        settings = {"size": size, "position": rng.choice(["corner", "random"]).item()}
        settings["pattern"] = rng.choice(["binary", "checkerboard", "random", "white"]).item()
    elif name == "blended":
        settings = {"pattern": rng.choice(["picture", "random"]).item()}
        settings["opacity"] = rng.choice([0.1, 0.2])
    elif name == "wanet":
        # Only `small`, which whitens its input, learns the published warp so soon.
        rate, settings = 0.1, {"strength": 1 if trial.network == "small" else 4, "covers": 1}
    return Poison(trigger=name, target=target, overall_rate=rate, **settings)


def _draw_recipe(
    trial: ClassifierTrial, count: int, device: torch.device, rng: Generator
) -> ClassifierRecipe:
    # Thinned classes leave fewer images, which get more epochs.
    epochs = {"under-trained": 1, "adversarial": 4}.get(trial.variant, _EPOCHS)
    return ClassifierRecipe(
        architecture="small" if trial.network == "small" else f"{__name__}:{trial.network}",
        width=16,
        epochs=round(epochs * trial.images / count),
        optimizer=rng.choice(["adamw", "muon"]).item(),
        shift=int(rng.choice([0, 2])),
        precision="bfloat16" if has_bfloat16(device) else "float32",
        robust=Robust(noise="adversarial", share=0.5, radius=4 / 255)
        if trial.variant == "adversarial"
        else None,
    )
