"""The detector interface."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from trapvine.attacks.defence import Margins, worst_margin
from trapvine.compute.batches import in_batches
from trapvine.compute.precision import full_precision
from trapvine.config.entries import DetectorEntry
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.plugins import resolve
from trapvine.models.classifier import Classifier
from trapvine.models.inference import as_seen_by
from trapvine.models.signals import real_prediction, trap_margin

if TYPE_CHECKING:
    from trapvine.data.dataset import Dataset  # a deployed guard does without pandas


class Detector:
    """A set of filters, each a signal with a threshold. Any filter can flag an image.

    A subclass overrides `signals`, and `fit` if it learns from data. On a classifier with a
    trap ring, every detector also has the filter `trap`.
    """

    # Whether calibration may move the `trap` filter below the point where the trap class wins.
    calibrates_trap: ClassVar[bool] = False
    # A live detector sees every query of an attack, and not just its result. Its signals must
    # be among those that `QueryLog` records.
    live = False
    # Whether its signals are so coarse that an attack may follow them in low precision.
    tolerates_rounding = False

    def __init__(self, name: str, entry: DetectorEntry, model: Classifier) -> None:
        self.name, self.entry, self.model = name, entry, model
        self.options: dict[str, Any] = entry.options
        # The study's first budget, set before `fit` on a detector that has an `eps` option.
        self.eps = 0.0
        # What `fit` learnt. It is stored with the detector.
        self.state: dict[str, Tensor] = {}
        # Calibration fills in those that `fit` leaves open.
        self.thresholds: dict[str, float] = {"trap": 0.0} if model.trap else {}
        # For a filter whose threshold depends on the predicted class: one for each real class.
        self.class_thresholds: dict[str, Tensor] = {}
        # The share of the calibration split that it flags, erring high.
        self.calibration_rate = 0.0

    def fit(self, data: "Dataset", seed: int) -> None:
        """Learn `state` from the training split. The other splits are not for fitting."""

    def signals(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The logits, and each filter's differentiable signal. Higher is more suspect."""
        return self.model(images), {}

    def margins(self, images: Tensor) -> Margins:
        """The logits, and each signal less its threshold (0 until it has one)."""
        with full_precision(images.device):  # a caller's autocast or TF32 must not move a verdict
            logits, signals = self.signals(images)
        if self.model.trap:
            signals = {"trap": trap_margin(logits), **signals}
        thresholds: dict[str, Tensor | float] = {**self.thresholds}
        for name, by_class in self.class_thresholds.items():
            thresholds[name] = by_class[real_prediction(logits, len(by_class))]
        return logits, {name: value - thresholds.get(name, 0.0) for name, value in signals.items()}

    def judge(self, images: Tensor) -> dict[str, Tensor]:
        """For each image: `prediction`, `score`, `batch_size` and each `margin_<filter>`."""
        return self._judge(lambda part: images[part], len(images))

    def judge_rows(self, data: "Dataset", rows: np.ndarray) -> dict[str, Tensor]:
        """`judge` for images that need not fit in memory."""
        return self._judge(lambda part: torch.from_numpy(data.floats(rows[part])), len(rows))

    @torch.no_grad()
    def _judge(self, read: Callable[[slice], Tensor], count: int) -> dict[str, Tensor]:
        def work(part: slice) -> dict[str, Tensor]:
            logits, margins = self.margins(read(part).to(self.model.device))
            return {
                "prediction": logits.argmax(1),
                "score": worst_margin(logits, margins),
                **{f"margin_{name}": margin for name, margin in margins.items()},
            }

        judged = in_batches(work, count, self.model.batch_size)
        # NaN is above no threshold, so it would pass as clean.
        if np.isnan(judged["score"].numpy()).any():
            raise TrapvineError(f"The model or the detector {self.name} gave NaN for an image.")
        return judged

    def save(self, path: Path) -> None:
        # Built-in code goes by its name in the registry, so that it is free to move.
        built_in = {entry.code: name for name, entry in _built_in().items()}.get(self.entry.code)
        description = {
            "name": self.name,
            "built_in": built_in,
            "code": None if built_in else self.entry.code,
            "options": self.options,
            "thresholds": self.thresholds,
            "class_thresholds": {
                name: by_class.tolist() for name, by_class in self.class_thresholds.items()
            },
            "calibration_rate": self.calibration_rate,
        }
        state = {name: value.cpu() for name, value in self.state.items()}
        artifacts.write_arrays(path, state, detector=description)


def _built_in() -> dict[str, DetectorEntry]:
    # Not imported: a job's hash covers its imports, and a new registry line must rerun nothing.
    return resolve("trapvine.config.registry:DETECTORS")


def make_detector(name: str, entry: DetectorEntry, model: Classifier) -> Detector:
    return resolve(entry.code)(name, entry, as_seen_by(entry.code, model))


def load_detector(path: Path, model: Classifier) -> Detector:
    """Load a calibrated detector. This imports the code that a user's own detector names."""
    about = artifacts.read_header(path)["detector"]
    code = about["code"] or _built_in()[about["built_in"]].code
    detector = make_detector(
        about["name"], DetectorEntry(code=code, options=about["options"]), model
    )
    detector.thresholds, detector.calibration_rate = about["thresholds"], about["calibration_rate"]
    detector.class_thresholds = {
        name: torch.tensor(by_class, device=model.device)
        for name, by_class in about.get("class_thresholds", {}).items()
    }
    detector.state = {
        name: torch.from_numpy(array).to(model.device)
        for name, array in artifacts.read_arrays(path).items()
    }
    return detector
