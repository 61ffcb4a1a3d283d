"""Train a classifier, with TMM's combined loss if its recipe has a trap."""

from collections.abc import Sequence
from functools import partial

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
from trapvine.models.loading import Sample, finished_model, starting_model
from trapvine.models.networks import Standardise, Whiten
from trapvine.models.sources import open_recipe
from trapvine.training.augmentation import augment
from trapvine.training.collapse import WATCHED_IMAGES, CollapseWatch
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
    sample = Sample.of(images, labels, classes, rows)
    if recipe.weights and not epochs:
        model = finished_model(open_recipe(recipe), sample, device)
        if model.trap or model.trapdoors:
            raise TrapvineError(
                f"{recipe.weights} has a trap, and a recipe with 0 epochs has none. "
                "`trapvine evaluate` takes such a model, or its guard."
            )
    else:
        model = starting_model(recipe, sample, seed)
    for note in model.notes:
        log.warning("%s: %s", recipe.weights or recipe.architecture, note)
    if not recipe.weights:
        _fit_normalisation(model, images, np.random.default_rng(seed).permutation(rows))
    model.to(device)
    pixels = pixel_source(images, rows, model.device)
    all_targets = torch.as_tensor(labels[rows], dtype=torch.long)

    repaid = model.built_in and repays_compiling(model.device, epochs * len(rows))
    compiled = repaid if recipe.compile == "auto" else recipe.compile
    forward = torch.compile(model) if compiled else model
    low_precision = recipe.precision == "bfloat16" or (
        recipe.precision == "auto" and model.built_in and has_bfloat16(model.device)
    )
    criterion = partial(cross_entropy, label_smoothing=recipe.smoothing)

    watch = None
    if recipe.robust and recipe.adversarial:
        watched = to_device(sample.images[:WATCHED_IMAGES], model.device) / 255
        truth = to_device(sample.labels[:WATCHED_IMAGES], model.device)
        watch = CollapseWatch(model, watched, truth, recipe.robust)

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
                watch.attack if watch else recipe.robust,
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
            train(model, batch_loss, len(rows), settings, seed, checkpoint, watch)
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


def _fit_normalisation(model: Classifier, images: np.ndarray, rows: np.ndarray) -> None:
    count = max(2, _PIXELS_FOR_NORMALISATION // images[0].size)
    for part in model.modules():
        if isinstance(part, Standardise | Whiten):
            part.adapt(torch.from_numpy(images[rows[:count]]) / 255)
