"""Training beside the plain loops."""

from pathlib import Path

import numpy as np
import plain
import torch
import yaml
from timing import Comparison, clock, timed

from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.study import merged
from trapvine.config.validation import load_study, over_defaults
from trapvine.config.vcae import AutoencoderRecipe
from trapvine.data.dataset import Dataset
from trapvine.evaluation.scores import count_outcomes
from trapvine.models.classifier import Classifier
from trapvine.training.classifier import train_classifier
from trapvine.vcae.autoencoder import train_autoencoder

HOME = Path(__file__).resolve().parents[1]
_SEEDS = range(3)
# For clean, trigger and probe accuracy. After 8 epochs on GTSRB the last has a deviation of 0.037
# from seed to seed, on either side, so its slack is two standard errors for three seeds each.
_ACCURACY_SLACK, _ERROR_SLACK = np.array([0.02, 0.02, 0.06]), 1.05
_PATIENCE = 6


def preset_recipe(
    preset: str, model: str, dataset: str, changes: dict | None = None
) -> ClassifierRecipe:
    settings = yaml.safe_load((HOME / "presets" / f"{preset}.yaml").read_bytes())
    settings = merged(
        settings, {"tmm": {"models": {model: {"per_dataset": {dataset: changes or {}}}}}}
    )
    settings = merged(settings, {"datasets": {dataset: {"path": "any"}}})
    return load_study(over_defaults(HOME / "config.yaml", settings)).recipe(model, dataset)


def trained(
    data: Dataset, recipe: ClassifierRecipe, device: torch.device | str, seed: int = 0
) -> Classifier:
    rows = data.split("train")
    return train_classifier(data.images, data.labels, data.classes, recipe, seed, device, rows=rows)


def autoencoders(name: str, data: Dataset, recipe: AutoencoderRecipe) -> Comparison:
    rows, test = data.split("train"), torch.from_numpy(data.floats(data.split("test")))
    sides = (
        timed(lambda: [train_autoencoder(data.images, recipe, seed, rows=rows) for seed in _SEEDS]),
        timed(lambda: [plain.autoencoder(data, recipe, seed) for seed in _SEEDS]),
    )
    with torch.no_grad():
        ours, theirs = (
            np.mean([(model(test) - test).square().mean() for model in models])
            for _, models in sides
        )
    return Comparison(
        f"Autoencoders, {len(_SEEDS)} seeds",
        f"{name}, {recipe.epochs} epochs",
        sides[0][0],
        "plain loop",
        sides[1][0],
        None,
        f"squared error {ours:.4f}, {theirs:.4f}",
        ours <= _ERROR_SLACK * theirs,
    )


def tmm(
    name: str,
    data: Dataset,
    recipe: ClassifierRecipe,
    device: torch.device,
    target: float = 2,
    seeds: range = _SEEDS,
) -> Comparison:
    """The same network, batch and recipe."""

    def plainly(seed: int) -> Classifier:
        model = plain.untrained(data, recipe, seed).to(device)
        with plain.torchs_defaults():
            list(plain.tmm_epochs(model, data, recipe))
        return model

    seconds, models = timed(lambda: [trained(data, recipe, device, seed) for seed in seeds], 0)
    peer_seconds, others = timed(lambda: [*map(plainly, seeds)], 0)
    ours, theirs = (
        np.mean([_accuracies(model, data) for model in side], 0) for side in (models, others)
    )
    return Comparison(
        f"TMM training, {len(seeds)} seeds",
        f"{name}, {recipe.epochs} epochs",
        seconds,
        "plain loop",
        peer_seconds,
        target,
        _told(ours, theirs),
        all(ours >= theirs - _ACCURACY_SLACK),
    )


def tmm_to_accuracy(name: str, data: Dataset, recipe: ClassifierRecipe) -> Comparison:
    """The paper's recipe on the same network, until it is as accurate or has taken far longer."""
    seconds, model = timed(lambda: trained(data, recipe, "cpu"), 0)
    paper = preset_recipe("paper", "paper-tmm", name)
    assert paper.trap and recipe.trap
    trigger = paper.trap.model_copy(update={"size": recipe.trap.size, "spot": recipe.trap.spot})
    network = {"architecture": recipe.architecture, "width": recipe.width, "trap": trigger}
    paper, ours = paper.model_copy(update=network), _accuracies(model, data)
    other, spent, start = plain.untrained(data, paper), 0.0, clock()
    assert other.trap
    other.trap.settings = recipe.trap  # both are tested on the same triggers
    for _ in plain.tmm_epochs(other, data, paper):
        spent += clock() - start
        theirs = _accuracies(other, data)
        if (level := all(theirs >= ours - _ACCURACY_SLACK)) or spent > _PATIENCE * seconds:
            break
        start = clock()
    work, size = "TMM training, to equal accuracy", f"{name}, {recipe.epochs} epochs"
    peer = "the paper's recipe"
    return Comparison(work, size, seconds, peer, spent, 5, _told(ours, theirs), True, not level)


def _accuracies(model: Classifier, data: Dataset) -> np.ndarray:
    # It seeds torch, which must not make each of the peer's epochs draw alike.
    with torch.random.fork_rng():
        return np.array([*count_outcomes(model, data, 0).values()]) / len(data.split("test"))


def _told(*sides: np.ndarray) -> str:
    texts = (" / ".join(f"{100 * share:.1f}" for share in side) for side in sides)
    return f"clean / trigger / probe accuracy {', '.join(texts)}"
