"""Open what `evaluate` is given: any classifier or guard, and labelled images for it."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from trapvine.config.data import DataSource, ModelInput
from trapvine.config.registry import DETECTORS, UNDEFENDED
from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset
from trapvine.data.delivered import Delivered
from trapvine.data.images import convert, decode
from trapvine.data.subset import decode_subset
from trapvine.deploy.folder import ABOUT_FILE, REFUSAL_FILE
from trapvine.deploy.guard import Guard
from trapvine.deploy.inputs import as_batch
from trapvine.detectors.detector import Detector, make_detector
from trapvine.models.adapter import InputForm, observe
from trapvine.models.class_order import match_classes, require_better_than_chance
from trapvine.models.classifier import Classifier
from trapvine.models.input_search import ROUNDS
from trapvine.models.loading import load_classifier, prepared_for
from trapvine.models.sources import Source, open_model

Model = str | os.PathLike[str] | nn.Module | Guard
Array = Tensor | np.ndarray
Data = str | os.PathLike[str] | tuple[Array, Array]


@dataclass(frozen=True)
class Case:
    detector: Detector
    # Reads some of the images to evaluate, as floats.
    floats: Callable[[slice], Tensor]
    labels: Tensor
    # Each image's row in the test split.
    rows: np.ndarray


@contextmanager
def open_case(
    model: Model,
    data: Data,
    count: int | None,
    seed: int,
    architecture: str | None,
    allow: Collection[str],
    device: torch.device | str,
) -> Iterator[Case]:
    opened: Source | nn.Module | Guard
    with ExitStack() as undo:
        if isinstance(model, nn.Module):
            for layer in model.modules():
                undo.callback(setattr, layer, "training", layer.training)
            opened = model.eval()
        elif isinstance(model, Guard):
            opened = model
        elif any(Path(model, name).expanduser().is_file() for name in (ABOUT_FILE, REFUSAL_FILE)):
            opened = Guard.load(Path(model).expanduser(), device, allow)
        else:
            opened = open_model(os.fspath(model), architecture)

        if isinstance(data, str | os.PathLike):
            folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="trapvine-")))
            files = _Files(Path(data).expanduser(), count, seed, folder / "data")
            yield _from_files(opened, files, device)
        else:
            yield _from_arrays(opened, *data, count, seed)


class _Files:
    """The chosen images of a data set's test split, or else its validation split, or else all."""

    def __init__(self, path: Path, count: int | None, seed: int, folder: Path) -> None:
        self.delivered, self._folder = Delivered.open(path), folder
        table = self.delivered.rows[self.delivered.rows["label"] >= 0]
        if table.empty:
            raise TrapvineError(
                f"{path} has no labels. Put each class's images in a folder of its own."
            )
        # The splits are in the order train, validation, test.
        tested = table[table["source_split"] == table["source_split"].iloc[-1]]
        self.chosen = tested.iloc[_sample(len(tested), count, seed)]
        self.rows = self.chosen["index"].to_numpy()
        self.labels = torch.tensor(self.chosen["label"].to_numpy(np.int64))
        # The loader finds a model's input form on other images, if there are any.
        others = table.drop(self.chosen.index)
        self._others = others.iloc[_sample(len(others), ROUNDS[-1], 0)]

    def decoded(self, model_input: ModelInput | None) -> Dataset:
        rows = pd.concat([self.chosen.assign(split="test"), self._others.assign(split="train")])
        return decode_subset(self.delivered, rows, DataSource(), self._folder, model_input)

    def labels_among(self, names: Sequence[str]) -> Tensor:
        classes, outputs = self.delivered.classes, len(names)
        if not (match := match_classes(names, outputs, classes)):
            raise TrapvineError(
                f"The model has {outputs} classes and the data has {len(classes)}, and neither "
                "names nor numbers say which belong together. Name the data's as the model does."
            )
        return torch.tensor(match[0])[self.labels]


def _from_files(
    model: Source | nn.Module | Guard, files: _Files, device: torch.device | str
) -> Case:
    if isinstance(model, Guard):
        return _guard_on_files(model, files)
    if isinstance(model, Source):
        data = prepared_for([model], files.decoded)
        classifier, labels = load_classifier(model, data, device), files.labels
    else:
        data = files.decoded(None)
        classifier = _as_it_is(model, torch.from_numpy(data.floats(np.zeros(2, int))))
        labels = files.labels_among(classifier.classes)
    test = data.split("test")
    return Case(
        _undefended(classifier),
        lambda part: torch.tensor(data.floats(test[part])),
        labels,
        files.rows,
    )


def _guard_on_files(guard: Guard, files: _Files) -> Case:
    decoding = guard.about.get("preprocessing", {}).get("decoding")

    def floats(part: slice) -> Tensor:
        pictures = files.delivered.pictures(files.chosen.index.to_numpy()[part])
        pixels = [convert(decode(*each), guard.model.shape, decoding) for each in pictures]
        return torch.from_numpy(np.stack(pixels)) / 255

    labels = files.labels_among(guard.classes)
    spread = slice(None, None, 1 + len(labels) // ROUNDS[-1])
    predictions = guard.detector.judge(floats(spread))["prediction"].numpy()
    classes = [*guard.classes, "trap class"]
    require_better_than_chance("The guard", predictions, labels[spread].numpy(), classes, "its own")
    return Case(guard.detector, floats, labels, files.rows)


def _from_arrays(
    model: Source | nn.Module | Guard,
    images: Array,
    labels: Array,
    count: int | None,
    seed: int,
) -> Case:
    """Each label is the number of one of the model's outputs."""
    labels = torch.as_tensor(labels).cpu()
    if images.ndim != 4 or labels.shape != images.shape[:1] or not len(labels):
        raise TrapvineError(
            "Give images of the shape [N, channels, height, width] and N labels, "
            f"not {list(images.shape)} and {list(labels.shape)}."
        )
    rows = _sample(len(labels), count, seed)
    _, channels, height, width = images.shape
    shape = model.model.shape if isinstance(model, Guard) else (channels, height, width)
    floats, labels = as_batch(images[rows], shape, None).cpu(), labels[rows]
    if isinstance(model, Guard):
        detector = model.detector
    elif isinstance(model, Source):
        raise TrapvineError("With images in memory, give a torch module or a guard as the model.")
    else:
        detector = _undefended(_as_it_is(model, floats[[0, -1]]))
    classes = len(detector.model.classes)
    if labels.is_floating_point() or not 0 <= labels.min() <= labels.max() < classes:
        raise TrapvineError(f"The labels should be whole numbers from 0 to {classes - 1}.")
    return Case(detector, floats.__getitem__, labels.long(), rows)


def _as_it_is(network: nn.Module, images: Tensor) -> Classifier:
    if isinstance(network, Classifier):
        return network
    device = next(network.parameters(), images).device
    _, channels, height, width = images.shape
    try:
        known = observe(network, InputForm(), images.to(device), expected=0)
    except RuntimeError as error:
        raise TrapvineError(
            f"The model does not take images of shape {[channels, height, width]}: {error}"
        ) from error
    classes = [*map(str, range(max(known.width, 2)))]
    model = Classifier(
        *("torch.nn:Module", 0, (channels, height, width), classes, None),
        network=network,
        conventions=known,
    )
    return model.to(device).eval()


def _undefended(model: Classifier) -> Detector:
    return make_detector(UNDEFENDED, DETECTORS[UNDEFENDED], model)


def _sample(total: int, count: int | None, seed: int) -> np.ndarray:
    """At random, since a data set is often sorted by class."""
    return np.sort(np.random.default_rng(seed).permutation(total)[:count])
