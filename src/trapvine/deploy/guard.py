"""A classifier that says when it does not trust its input."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trapvine.attacks.defence import worst_margin
from trapvine.compute.precision import full_precision
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.deploy.folder import ABOUT_FILE, DETECTOR_FILE, MODEL_FILE, why_not_exported
from trapvine.deploy.inputs import Images, as_batch
from trapvine.detectors.detector import Detector, load_detector
from trapvine.models.classifier import Classifier


@dataclass(frozen=True)
class Verdict:
    """One entry for each image. The tensors are on the CPU."""

    # The predicted class; the trap class comes after the real ones.
    labels: Tensor
    flagged: Tensor
    # Above 0 means flagged.
    scores: Tensor
    # The class's name; None for the trap class.
    names: list[str | None]
    # The filters that fired.
    filters: list[tuple[str, ...]]


class _DeployedClassifier(Classifier):
    """Takes images on any device and answers on theirs, always in full float32."""

    def forward(self, images: Tensor) -> Tensor:
        with full_precision(self.device):
            return super().forward(images.to(self.device)).to(images.device)


class Guard:
    def __init__(self, model: Classifier, detector: Detector, about: dict[str, Any]) -> None:
        self.detector = detector
        # Takes float images (NCHW, in [0, 1]) to logits. The trap class is last.
        self.model = model
        self.classes = model.classes
        # The contents of guard.json: preprocessing, thresholds and measured rates.
        self.about = about

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        device: torch.device | str = "cpu",
        allow: Collection[str] = (),
    ) -> "Guard":
        """Open a guard's folder. It may import only the `module:name` references in `allow`."""
        folder = Path(folder)
        if reason := why_not_exported(folder):
            raise TrapvineError(f"No guard was exported to {folder}. {reason}")
        if not (folder / ABOUT_FILE).is_file():
            raise TrapvineError(
                f"{folder} is not a guard: it has no {ABOUT_FILE}. "
                "The workflow writes guards to results/guards/<dataset>/<detector>."
            )
        about = artifacts.read_header(folder / ABOUT_FILE)
        architecture = artifacts.read_header(folder / MODEL_FILE)["classifier"]["architecture"]
        detector_code = artifacts.read_header(folder / DETECTOR_FILE)["detector"]["code"]
        allowed = {allow} if isinstance(allow, str) else set(allow)
        for code in architecture if ":" in architecture else None, detector_code:
            if code and code not in allowed:
                raise TrapvineError(
                    f"This guard needs to import {code}. If you trust that code, pass "
                    f"allow=[{code!r}], or --allow on the command line."
                )
        model = _DeployedClassifier.load(folder / MODEL_FILE, device)
        return cls(model, load_detector(folder / DETECTOR_FILE, model), about)

    def preprocess(self, images: Images) -> Tensor:
        """Whatever `check` takes, as the float images that `model` and `margin` take."""
        decoding = self.about.get("preprocessing", {}).get("decoding")
        return as_batch(images, self.model.shape, decoding)

    def check(self, images: Images) -> Verdict:
        """Classify and judge tensors, arrays, PIL images or files. Bad input raises an error."""
        return self.check_preprocessed(self.preprocess(images))

    def check_preprocessed(self, batch: Tensor) -> Verdict:
        if not len(batch):
            nothing = torch.empty(0)
            return Verdict(nothing.long(), nothing.bool(), nothing, [], [])
        judged = self.detector.judge(batch)
        margins = {name: judged[f"margin_{name}"].tolist() for name in self.detector.thresholds}
        names = [*self.classes, None]
        return Verdict(
            labels=judged["prediction"],
            flagged=judged["score"] > 0,
            scores=judged["score"],
            names=[names[label] for label in judged["prediction"].tolist()],
            filters=[
                tuple(name for name in margins if margins[name][row] > 0)
                for row in range(len(batch))
            ],
        )

    def margin(self, images: Tensor) -> Tensor:
        """The differentiable score behind `check`, for float images. Above 0 means flagged."""
        if not images.isfinite().all():
            raise TrapvineError("These images hold NaN or infinite values.")
        margins = self.detector.margins(images.to(self.model.device))
        return worst_margin(*margins).to(images.device)
