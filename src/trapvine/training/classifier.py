"""Train a classifier, with TMM's combined loss if its recipe has a trap."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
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
from trapvine.training.augmentation import augment, augment_with_views
from trapvine.training.collapse import CollapseWatch, hold_out
from trapvine.training.distillation import Distillation
from trapvine.training.frozen import fit_output_layer
from trapvine.training.length import epochs_for
from trapvine.training.loop import BatchLoss, train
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
    teacher: Mapping[str, np.ndarray] | None = None,
) -> Classifier:
    """Fit a classifier to uint8 images, or to those of them at `rows`.

    `teacher` is what `teacher_outputs` gave for them.
    """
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
    if recipe.frozen:
        fit_output_layer(model.eval(), images, labels, rows, recipe, checkpoint)
    if recipe.frozen or not epochs:
        return model.eval().requires_grad_(False)

    watch, taught = None, rows
    if recipe.robust and recipe.adversarial:
        taught, watched = hold_out(rows, labels)
        held, truth = (
            to_device(torch.from_numpy(each[watched]), model.device) for each in (images, labels)
        )
        watch = CollapseWatch(model, held / 255, truth.long(), recipe.robust)
    distillation = Distillation(model.eval(), teacher, taught) if teacher else None
    repaid = model.built_in and not teacher and repays_compiling(model.device, epochs * len(rows))
    compiled = repaid if recipe.compile == "auto" else recipe.compile
    loss = _batch_loss(model, images, labels, taught, recipe, compiled, watch, distillation)
    learner = nn.ModuleList([model, distillation]) if distillation else model
    settings = recipe.model_copy(update={"epochs": epochs})
    try:
        train(learner, loss, len(taught), settings, seed, checkpoint, watch)
    except Exception as error:
        # The backward pass and new shapes are compiled late, and fail with errors of any class.
        # An error that is not the compiler's comes back in the second run.
        if not compiled or isinstance(error, TrapvineError):
            raise
        log.warning(
            "Training without torch.compile, which failed: %s", str(error).partition("\n")[0]
        )
        eager = recipe.model_copy(update={"compile": False})
        return train_classifier(
            images, labels, classes, eager, seed, device, checkpoint, rows, teacher
        )
    return model.eval().requires_grad_(False)


def _batch_loss(
    model: Classifier,
    images: np.ndarray,
    all_labels: np.ndarray,
    rows: np.ndarray,
    recipe: ClassifierRecipe,
    compiled: bool,
    watch: CollapseWatch | None,
    distillation: Distillation | None,
) -> BatchLoss:
    pixels = pixel_source(images, rows, model.device)
    all_targets = torch.as_tensor(all_labels[rows], dtype=torch.long)
    classes, marks = len(model.classes), recipe.trap or recipe.trapdoor
    # A trigger is stamped on whole images.
    shrink, network = (nn.Identity(), model) if marks else _split_at_pooling(model)
    forward: Any = torch.compile(network) if compiled else network
    low_precision = recipe.precision == "bfloat16" or (
        recipe.precision == "auto" and model.built_in and has_bfloat16(model.device)
    )
    rounding = partial(torch.autocast, model.device.type, torch.bfloat16, enabled=low_precision)
    criterion = partial(cross_entropy, label_smoothing=recipe.smoothing)

    def logits_of(batch: Tensor) -> Tensor:
        with rounding():
            return forward(batch).float()

    def with_noise(batch: Tensor, targets: Tensor) -> Tensor:
        # The batch is already shuffled, so its two ends are random parts of it.
        batch = shrink(batch)
        if recipe.robust:
            count = min(max(round(recipe.robust.share * len(batch)), 2), len(batch))
            batch[:count] = perturbed(
                batch[:count],
                watch.attack if watch else recipe.robust,
                lambda moved: criterion(logits_of(moved)[:, :classes], targets[:count]),
            )
        return batch

    def from_labels(positions: Tensor) -> Tensor:
        labels = to_device(all_targets[positions], model.device)
        batch, targets = with_noise(augment(pixels(positions), recipe), labels), labels.clone()
        marked = slice(len(batch) - round(marks.share * len(batch) if marks else 0), None)
        if model.trap:
            batch[marked], targets[marked] = model.trap.scatter(batch[marked]), classes
        if model.trapdoors:
            targets[marked] = torch.randint_like(targets[marked], classes)
            batch[marked] = model.trapdoors(batch[marked], targets[marked])
        logits = logits_of(batch)
        loss = criterion(logits, targets, reduction="sum")
        if recipe.trap and recipe.trap.keep_labels:
            loss = loss + criterion(logits[marked, :-1], labels[marked], reduction="sum")
        return loss / len(batch)

    def from_teacher(positions: Tensor) -> Tensor:
        assert distillation
        targets = distillation.targets(positions, to_device(all_targets[positions], model.device))
        batch, views = augment_with_views(pixels(positions), recipe)
        batch = with_noise(batch, targets)
        with rounding():
            logits, maps = distillation.features(forward, batch)
        return criterion(logits, targets) + distillation.map_loss(positions, views, maps)

    return from_teacher if distillation else from_labels


def _split_at_pooling(model: Classifier) -> tuple[nn.Module, nn.Module]:
    """A `coarse` network's first layer and the rest, so that noise can be added between them.

    An attacker can move a block's mean as far as a pixel, while random noise would average out.
    """
    if not (model.built_in and model.architecture.startswith("coarse")):
        return nn.Identity(), model
    first, *rest = model.network.children()
    return first, nn.Sequential(*rest)


def _fit_normalisation(model: Classifier, images: np.ndarray, rows: np.ndarray) -> None:
    count = max(2, _PIXELS_FOR_NORMALISATION // images[0].size)
    for part in model.modules():
        if isinstance(part, Standardise | Whiten):
            part.adapt(torch.from_numpy(images[rows[:count]]) / 255)
