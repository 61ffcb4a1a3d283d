"""Fit a supplied model to the data: its input form, its kind of output and its classes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from trapvine.compute.batches import map_batches
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.data import ModelInput
from trapvine.core.errors import TrapvineError
from trapvine.models.adapter import Adapter, Conventions, InputForm, observe
from trapvine.models.builders import Request, build
from trapvine.models.class_order import match_classes, require_better_than_chance
from trapvine.models.classifier import Classifier, usual_form
from trapvine.models.input_search import ROUNDS, best_form, normalisations, sizes
from trapvine.models.sources import Source, open_recipe
from trapvine.models.weights import fill

if TYPE_CHECKING:
    from trapvine.data.dataset import Dataset

_BATCH_SIZE = 32
_NOTES = {
    "activation": "It ends in a softmax or a sigmoid, so the logits are read before that.",
    "probabilities": "It gives probabilities, so their logarithms serve as logits.",
    "restored": "It cuts its gradient with no_grad or detach, which attacks undo.",
    "none": "It has no gradient, so only attacks that need none can succeed.",
}


@dataclass(frozen=True)
class Sample:
    """A random choice of labelled images (uint8), on which a model's conventions are found."""

    images: Tensor
    labels: Tensor
    classes: Sequence[str]

    @classmethod
    def of(
        cls,
        images: np.ndarray,
        labels: np.ndarray,
        classes: Sequence[str],
        rows: np.ndarray,
        count: int = ROUNDS[-1],
    ) -> "Sample":
        rows = np.random.default_rng(0).permutation(rows)[:count]
        return cls(torch.from_numpy(images[rows]), torch.from_numpy(labels[rows]).long(), classes)

    @property
    def shape(self) -> tuple[int, int, int]:
        _, channels, height, width = self.images.shape
        return channels, height, width

    @property
    def probe(self) -> Tensor:
        return self.images[torch.arange(3) % len(self.images)] / 255


def load_classifier(
    source: Source, data: "Dataset", device: torch.device | str = "cpu", count: int = ROUNDS[-1]
) -> Classifier:
    """The model as it is, frozen. Its `classes` start with the data's, and `notes` say how.

    What it does not state is chosen on `count` images, from outside the test split if possible.
    """
    rows = np.setdiff1d(np.arange(len(data.labels)), test := data.split("test"))
    rows = rows if len(rows) >= ROUNDS[0] else np.concatenate([rows, test])
    sample = Sample.of(data.images, data.labels, data.classes, rows, count)
    return finished_model(source, sample, device)


def prepared_for(
    models: Sequence[Source | ClassifierRecipe], prepare: Callable[[ModelInput | None], "Dataset"]
) -> "Dataset":
    """Have large images prepared at the largest size that one of these finished models takes."""
    sources = [each if isinstance(each, Source) else open_recipe(each) for each in models]

    def largest(inputs: Iterable[ModelInput | None]) -> ModelInput | None:
        return max(filter(None, inputs), key=lambda each: each.size, default=None)

    def found(source: Source) -> ModelInput | None:
        adapter = not source.size_stated and load_classifier(source, data, count=ROUNDS[1]).adapter
        return adapter.conventions.form.resize or first if adapter else source.model_input

    data = prepare(first := largest(source.model_input for source in sources))
    if not first or data.shape[1:] != first.size:
        return data  # the images are small, or the user has chosen their size
    # Attacks are weaker through a reduction inside the model, so a smaller size is prepared anew.
    second = largest(map(found, sources))
    return prepare(second) if second and second.size < first.size else data


def finished_model(source: Source, sample: Sample, device: torch.device | str) -> Classifier:
    if source.untrained:
        raise TrapvineError(
            f"{source.name} is no finished classifier: it lacks {', '.join(source.untrained[:3])}."
        )
    network = source.network(sample.shape[0], len(sample.classes))
    known = _first_that_works(source, network, sample, sizes_first=not source.size_stated)
    if source.verify:
        source.verify(network, tuple(Adapter(known).prepared(sample.probe).shape[1:]))
    has_trap = bool(source.stored and source.stored.trap)
    outputs = max(known.width, 2) - has_trap
    if not (match := match_classes(source.classes, outputs, sample.classes)):
        raise TrapvineError(
            f"{source.name} has {outputs} classes and the data has {len(sample.classes)}, and "
            "neither names nor numbers say which belong together. List all of the model's classes, "
            "in its order, in a classes.txt beside the data."
        )
    order, how = match
    others = sorted(set(range(outputs)) - set(order))
    names = source.classes if len(source.classes or ()) == outputs else None
    classes = [*sample.classes, *(names[at] if names else f"output {at}" for at in others)]
    known = _reordered(known, order + others + [outputs] * has_trap)
    known, notes = _searched(source, network.to(device), known, sample, device, True)
    if others or known.order:
        notes.append(f"The data's classes were matched to its {outputs} outputs {how}.")

    stored = source.stored
    stored_order = stored.adapter.conventions.order if stored and stored.adapter else None
    if stored and stored.shape == sample.shape and known.order == stored_order:
        model = stored
        model.classes = classes
    elif stored and (stored.trap or stored.trapdoors):
        raise TrapvineError(
            f"{source.name} takes images of shape {list(stored.shape)} in the classes "
            f"{', '.join(stored.classes[:5])} and so on. Give it such data."
        )
    else:
        model = Classifier(
            *(source.architecture, source.width, sample.shape, classes, None),
            network=network,
            details=source.details,
            conventions=known,
        )
    model.notes = notes
    model.to(device).eval().requires_grad_(False)
    logits = map_batches(lambda batch: model(batch.to(device) / 255), sample.images, _BATCH_SIZE)
    if not logits.isfinite().all():
        raise TrapvineError(
            f"{source.name} gives NaN or infinite outputs. Its weights are damaged."
        )
    tried = f"{known.form}" if source.normalisation_stated else "the usual ones that were tried"
    predictions = logits[:, :outputs].argmax(1).numpy()
    require_better_than_chance(source.name, predictions, sample.labels.numpy(), classes, tried)
    return model


def starting_model(recipe: ClassifierRecipe, sample: Sample, seed: int) -> Classifier:
    """The network that training starts from, on the CPU. It keeps the data's size if it can."""
    classes = len(sample.classes)
    outputs, order = classes + bool(recipe.trap), None
    notes: list[str] = []
    if recipe.weights:
        source = open_recipe(recipe)
    else:
        form = usual_form(recipe.architecture).but(resize=None)
        source = Source(recipe.architecture, recipe.architecture, None, recipe.width, form=form)
    if source.weights and not source.untrained:
        trained = source.network(sample.shape[0], classes)
        known = _first_that_works(source, trained, sample, sizes_first=True)
        if source.verify:
            source.verify(trained, tuple(Adapter(known).prepared(sample.probe).shape[1:]))
        if known.width == classes and (
            match := match_classes(source.classes, classes, sample.classes)
        ):
            order = match[0]
            known, notes = _searched(
                source, trained, _reordered(known, order), sample, "cpu", False
            )
        details = dict(source.details)
        if source.architecture == "onnx" and known.width != outputs:
            details["resized"] = True
        source = replace(source, form=known.form, details=details)
    torch.manual_seed(seed)
    wanted = Request(source.form.channels or sample.shape[0], outputs, source.width, source.details)
    network = build(source.architecture, wanted).eval()
    if source.weights:
        # A backbone's missing output layer starts afresh.
        weights = network.state_dict() | source.weights if source.untrained else source.weights
        fill(network, weights, source.name, outputs, classes)
    known = _first_that_works(source, network, sample, True, outputs)
    if known.width != outputs:
        raise TrapvineError(
            f"{source.name} was asked for {outputs} outputs and gives {known.width}."
        )
    model = Classifier(
        *(source.architecture, source.width, sample.shape, sample.classes, recipe.trap),
        seed=seed,
        trapdoor=recipe.trapdoor,
        network=network,
        details=source.details,
        conventions=_reordered(known, [*order, classes][:outputs]) if order else known,
    )
    model.notes = notes or _remarks(known)
    return model


def _reordered(known: Conventions, order: list[int]) -> Conventions:
    return known.model_copy(update={"order": None if order == sorted(order) else tuple(order)})


def _remarks(known: Conventions) -> list[str]:
    return [_NOTES[key] for key in (known.output, known.gradient) if key in _NOTES]


def _first_that_works(
    source: Source, network: nn.Module, sample: Sample, sizes_first: bool, outputs: int = 0
) -> Conventions:
    """The conventions at the first size, and number of channels, that the network accepts."""
    forms = [source.form]
    if sizes_first:
        # A network without weights could be run at any size, so none is guessed for it.
        guessed = source.weights is not None or not outputs
        forms = sizes(source.form, sample.probe)[: None if guessed else 1]
        if guessed and not source.form.channels:
            forms += [form.but(channels=4 - sample.shape[0]) for form in forms]
    errors = []
    for form in forms:
        try:
            return observe(
                network, form, sample.probe, outputs or source.outputs or len(sample.classes)
            )
        except Exception as error:  # a network refuses a shape with an error of any class
            errors.append(error)
    raise TrapvineError(
        f"{source.name} does not take images of shape {list(sample.shape)} ({errors[0]}). "
        "Set the data set's size and channels to what it needs."
    ) from errors[0]


@torch.no_grad()
def _searched(
    source: Source,
    network: nn.Module,
    known: Conventions,
    sample: Sample,
    device: torch.device | str,
    may_resize: bool,
) -> tuple[Conventions, list[str]]:
    """Choose what the source does not state: the scale of the pixels, and the size."""

    def logits_of(form: InputForm, part: slice) -> Tensor:
        adapter = Adapter(known.model_copy(update={"form": form})).to(device)
        images = sample.images[part]
        return map_batches(
            lambda batch: adapter(network, batch.to(device) / 255), images, _BATCH_SIZE
        )

    def works(form: InputForm) -> bool:
        try:
            return len(logits_of(form, slice(3))) > 0
        except Exception:  # as above
            return False

    def scaled(form: InputForm) -> tuple[InputForm, list[InputForm]]:
        if source.normalisation_stated:
            return form, []
        forms = normalisations(form, sample.images[: ROUNDS[1]] / 255)
        return best_form(forms, logits_of, sample.labels)

    form, rivals = scaled(known.form)
    if may_resize and not source.size_stated:
        candidates = [*filter(works, sizes(form.but(resize=source.form.resize), sample.probe))]
        resize = best_form(candidates, logits_of, sample.labels)[0].resize
        if resize != form.resize:
            form, rivals = scaled(known.form.but(resize=resize))
    notes = []
    if not source.normalisation_stated:
        notes.append(
            f"It does not say how it wants its input. The usual forms were tried on up to "
            f"{len(sample.labels)} labelled images, and it gets {form}."
        )
    if rivals:
        notes.append(f"About as good: {'; '.join(rival.name for rival in rivals)}.")
    if form.resize and form.resize.size != sample.shape[1:]:
        notes.append(
            "Images of {} x {} are resized to {} x {} inside it.".format(
                *sample.shape[1:], *form.resize.size
            )
        )
    return known.model_copy(update={"form": form}), notes + _remarks(known)
