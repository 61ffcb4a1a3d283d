"""Train a classifier, with TMM's combined loss if its recipe has a trap."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trapvine.compute.batches import pixel_source, to_device
from trapvine.compute.checkpoints import Checkpoint
from trapvine.compute.device import repays_compiling
from trapvine.compute.precision import has_bfloat16
from trapvine.config.classifier import ClassifierRecipe
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log
from trapvine.models.classifier import Classifier
from trapvine.models.networks import Standardise, Whiten
from trapvine.models.pretrained import ZooNetwork, fill, read_weights
from trapvine.training.augmentation import augment
from trapvine.training.length import epochs_for
from trapvine.training.loop import train
from trapvine.training.robust import perturbed

_PIXELS_FOR_NORMALISATION = 2**22


def train_classifier(
    images: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    recipe: ClassifierRecipe,
    seed: int,
    device: torch.device | str = "cpu",
    checkpoint: Checkpoint | None = None,
    rows: np.ndarray | None = None,
) -> Classifier:
    """Fit a classifier to uint8 images, or to those of them at `rows`."""
    if len(classes) < 2:
        raise TrapvineError(f"A classifier needs two classes, but the data has only {classes[0]}.")
    rows = np.arange(len(images)) if rows is None else rows
    epochs = epochs_for(recipe, len(rows))
    if epochs and len(empty := np.setdiff1d(range(len(classes)), labels[rows])):
        raise TrapvineError(
            f"No training image is left in the class {', '.join(classes[at] for at in empty[:5])}"
            f"{' and others' * (len(empty) > 5)}, so a classifier could never predict it. If an "
            "audit cleaned the data, it removed them all: see its report. Add images of that "
            "class, or leave the class out of the data."
        )
    sample_size = max(2, _PIXELS_FOR_NORMALISATION // images[0].size)
    sample = np.random.default_rng(seed).permutation(rows)[:sample_size]
    model = _initial_model(torch.from_numpy(images[sample]) / 255, classes, recipe, seed).to(device)
    pixels = pixel_source(images, rows, model.device)
    all_targets = torch.as_tensor(labels[rows], dtype=torch.long)

    repaid = model.built_in and repays_compiling(model.device, epochs * len(rows))
    compiled = repaid if recipe.compile == "auto" else recipe.compile
    forward = torch.compile(model.network) if compiled else model
    low_precision = recipe.precision == "bfloat16" or (
        recipe.precision == "auto" and model.built_in and has_bfloat16(model.device)
    )
    criterion = partial(cross_entropy, label_smoothing=recipe.smoothing)

    def logits_of(batch: Tensor) -> Tensor:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=low_precision):
            return forward(batch).float()

    def batch_loss(positions: Tensor) -> Tensor:
        batch = augment(pixels(positions), recipe)
        labels = to_device(all_targets[positions], model.device)
        targets = labels.clone()
        # The batch is already shuffled, so its two ends are random parts of it.
        if recipe.robust:
            count = min(max(round(recipe.robust.share * len(batch)), 2), len(batch))
            batch[:count] = perturbed(
                batch[:count],
                recipe.robust,
                lambda moved: criterion(logits_of(moved)[:, : len(classes)], labels[:count]),
            )
        marks = recipe.trap or recipe.trapdoor
        marked = slice(len(batch) - round(marks.share * len(batch) if marks else 0), None)
        if model.trap:
            batch[marked], targets[marked] = model.trap.scatter(batch[marked]), len(classes)
        if model.trapdoors:
            targets[marked] = torch.randint_like(targets[marked], len(classes))
            batch[marked] = model.trapdoors(batch[marked], targets[marked])
        logits = logits_of(batch)
        loss = criterion(logits, targets, reduction="sum")
        if recipe.trap and recipe.trap.keep_labels:
            loss = loss + criterion(logits[marked, :-1], labels[marked], reduction="sum")
        return loss / len(batch)

    try:
        if epochs:
            settings = recipe.model_copy(update={"epochs": epochs})
            train(model, batch_loss, len(rows), settings, seed, checkpoint)
    except Exception as error:
        # The backward pass and new shapes are compiled late, and fail with errors of any class.
        # An error that is not the compiler's comes back in the second run.
        if not compiled or isinstance(error, TrapvineError):
            raise
        log.warning(
            "Training without torch.compile, which failed: %s", str(error).partition("\n")[0]
        )
        eager = recipe.model_copy(update={"compile": False})
        return train_classifier(images, labels, classes, eager, seed, device, checkpoint, rows)
    return model.eval().requires_grad_(False)


def _initial_model(
    sample: Tensor, classes: Sequence[str], recipe: ClassifierRecipe, seed: int
) -> Classifier:
    torch.manual_seed(seed)
    _, channels, height, width = sample.shape
    shape, pretrained = (channels, height, width), recipe.weights == "pretrained"
    model = Classifier(
        recipe.architecture,
        recipe.width,
        shape,
        classes,
        recipe.trap,
        seed,
        pretrained,
        recipe.trapdoor,
    )
    for part in model.modules():
        if isinstance(part, Standardise | Whiten):
            part.adapt(sample)
    if recipe.weights and not pretrained:
        network = model.network.inner if isinstance(model.network, ZooNetwork) else model.network
        weights = read_weights(Path(recipe.weights).expanduser())
        if any(
            name.startswith("network.") for name in weights.keys() - network.state_dict().keys()
        ):
            # One of trapvine's own models, which also holds its trap's pattern.
            network = model.network
            weights = {
                name.removeprefix("network."): value
                for name, value in weights.items()
                if name.startswith("network.")
            }
        fill(network, weights, recipe.weights, len(classes), exact=recipe.epochs == 0)
    _require_working(model, sample[:2])
    return model


def _require_working(model: Classifier, images: Tensor) -> None:
    try:
        with torch.no_grad():
            outputs = model.eval()(images).shape[1:]
    except (RuntimeError, AssertionError) as error:
        raise TrapvineError(
            f"{model.architecture} does not take images of shape {list(model.shape)} ({error}). "
            "Set the data set's size and channels to what it needs."
        ) from error
    if outputs != (model.outputs,):
        raise TrapvineError(
            f"{model.architecture} was asked for {model.outputs} outputs and gives {list(outputs)}."
        )
