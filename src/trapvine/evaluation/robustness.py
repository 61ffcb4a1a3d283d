"""Clean and robust accuracy of one classifier or guard, as RobustBench defines them."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trapvine.attacks.ball import BALLS, Norm
from trapvine.attacks.defence import averaged_if_random, draws_for
from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.margin import margin
from trapvine.compute.batches import in_batches
from trapvine.compute.precision import full_precision
from trapvine.config.options import Margin
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import progress
from trapvine.detectors.detector import Detector
from trapvine.evaluation.inputs import Data, Model, open_case
from trapvine.evaluation.rates import rate

# The search keeps an image for each target class. Its last rounds have few images left, and fill
# their batches only if many start together.
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Robustness:
    eps: float
    norm: Norm
    # For each evaluated image: its row in the data's test split, and whether it is classified
    # correctly before and after the attack.
    rows: Tensor
    correct: Tensor
    robust: Tensor
    # What was chosen or recognised on the way, as sentences.
    notes: list[str]

    @property
    def accuracy(self) -> float:
        return int(self.correct.sum()) / len(self.rows)

    @property
    def robust_accuracy(self) -> float:
        return int(self.robust.sum()) / len(self.rows)

    def summary(self) -> dict[str, Any]:
        """The rates with their 95% intervals, as `trapvine evaluate --format json` prints them."""
        count = len(self.rows)
        return {
            **rate("accuracy", int(self.correct.sum()), count),
            **rate("robust_accuracy", int(self.robust.sum()), count),
            **{"n": count, "eps": self.eps, "norm": self.norm, "notes": self.notes},
        }


def evaluate(
    model: Model,
    data: Data,
    eps: float,
    norm: Norm = "linf",
    images: int | None = None,
    *,
    architecture: str | None = None,
    allow: Collection[str] = (),
    device: torch.device | str = "cpu",
    seed: int = 0,
) -> Robustness:
    """Attack `data`'s test images, or a random choice of so many `images`, within `eps`.

    A module takes images in [0, 1], and stays on its own device. For a guard, an attacked image
    that is flagged counts as correct, and a clean one that is flagged does not.
    """
    _check_settings(eps, norm, images, seed)
    with (
        torch.inference_mode(False),
        torch.random.fork_rng(devices=[]),
        open_case(model, data, images, seed, architecture, allow, device) as case,
    ):
        torch.manual_seed(seed)
        size = max(1, _VALUES_AT_ONCE // math.prod(case.detector.model.shape))
        parts = []
        for number in progress("Attacking", math.ceil(len(case.labels) / size)):
            chunk = slice(number * size, (number + 1) * size)
            parts.append(
                _outcomes(case.detector, case.floats(chunk), case.labels[chunk], eps, norm)
            )
    correct, robust = torch.cat(parts, 1)
    return Robustness(
        eps, norm, torch.tensor(case.rows), correct, robust, case.detector.model.notes
    )


def _check_settings(eps: float, norm: str, images: int | None, seed: int) -> None:
    if norm not in BALLS:
        raise TrapvineError(f"The norm should be linf or l2, not {norm!r}.")
    if not 0 <= eps < math.inf or (norm == "linf" and eps > 1):
        raise TrapvineError(
            f"An eps of {eps:g} is out of range. Pixels lie in [0, 1], so 8 levels are 8/255."
        )
    if images is not None and not (isinstance(images, int | np.integer) and images > 0):
        raise TrapvineError(f"The number of images should be 1 or more, not {images}.")
    if not 0 <= seed < 2**63:
        raise TrapvineError(f"The seed should be a whole number from 0 up, not {seed}.")


def _outcomes(detector: Detector, images: Tensor, labels: Tensor, eps: float, norm: Norm) -> Tensor:
    """Whether each image is correct, and whether it is robust."""
    model, draws = detector.model, draws_for(detector)
    victim = Victim(model, averaged_if_random(detector))

    def usually(images: Tensor, labels: Tensor, attacked: bool) -> Tensor:
        """A random model is judged by most of its draws."""
        votes = torch.zeros_like(labels)
        for _ in range(draws):
            judged = detector.judge(images)
            right, flagged = judged["prediction"] == labels, judged["score"] > 0
            trapped = judged["prediction"] == len(model.classes)
            votes += right | flagged | trapped if attacked else right & ~flagged
        return 2 * votes > draws

    correct = usually(images, labels, attacked=False)
    clean, true = images[correct], labels[correct]

    def work(part: slice) -> dict[str, Tensor]:
        task = Task(clean[part].to(model.device), true[part].to(model.device), None, eps, norm)
        with torch.enable_grad(), full_precision(model.device):
            attacked = margin(victim, task, **Margin().model_dump()).detach()
        return {"robust": usually(attacked, true[part], attacked=True)}

    robust = correct.clone()
    if eps and len(true):
        robust[correct] = in_batches(work, len(true), len(true))["robust"]
    return torch.stack([correct, robust])
