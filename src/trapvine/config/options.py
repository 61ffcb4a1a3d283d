"""The options of the built-in attacks and detectors, and what they cost.

docs/attacks.md explains each. A cost is in forward passes, with a backward pass as two: for one
image at worst in an attack, and for all of a detector's fitting.
"""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from trapvine.config.base import Count, Number, Positive, Share
from trapvine.config.entries import GRADIENT, TypedOptions

# Adaptive attacks first estimate the distance to each of up to 50 classes.
_CHOOSING_TARGETS = 2 * 50


class Pgd(TypedOptions):
    steps: Count = 50
    step_share: Positive = 0.125

    @property
    def passes(self) -> float:
        return GRADIENT * self.steps


class Equation2(Pgd):
    probe_opacity: Share = 0.0

    @property
    def passes(self) -> float:
        return 2 * super().passes


class Cw(TypedOptions):
    steps: Count = 100
    searches: Count = 5
    c: Positive = 1.0
    step_size: Positive = 0.05
    confidence: Annotated[Number, Field(ge=0)] = 0.0

    @property
    def passes(self) -> float:
        return GRADIENT * self.steps * self.searches


class Pixle(TypedOptions):
    restarts: Count = 20
    iterations: Count = 10

    @property
    def passes(self) -> float:
        return self.restarts * self.iterations


class DeepFool(TypedOptions):
    steps: Count = 50
    classes: Count = 10
    overshoot: Positive = 0.02

    @property
    def passes(self) -> float:
        return self.steps * (2 + 2 * self.classes)


class AutoAttack(TypedOptions):
    steps: Count = 100
    classes: Count = 9
    kiloqueries: Positive = 5

    @property
    def passes(self) -> float:
        apgd, fab = GRADIENT * (1 + self.classes), (GRADIENT + 1) * self.classes
        return self.steps * (apgd + fab) + 1000 * self.kiloqueries


class _EachClassInTurn(TypedOptions):
    steps: Count = 50
    step_share: Positive
    classes: Count

    @property
    def passes(self) -> float:
        # Twice, for a second try at each class, a second gradient or a detector's second pass.
        return 2 * GRADIENT * self.steps * self.classes + _CHOOSING_TARGETS


class Margin(TypedOptions):
    steps: Count = 150
    step_share: Positive = 0.1
    classes: Count = 9
    queries: Count = 5000

    @property
    def passes(self) -> float:
        # Against a detector that holds: up to eight runs of Adam, and two of successive halving.
        return GRADIENT * (20 * self.steps + 5 * self.classes) + self.queries + _CHOOSING_TARGETS


class LowFrequency(_EachClassInTurn):
    step_share: Positive = 0.5
    classes: Count = 2
    scale: Positive = 2.0


class Selective(_EachClassInTurn):
    step_share: Positive = 0.25
    classes: Count = 5
    orthogonal: StrictBool = False


class Queries(TypedOptions):
    steps: Count = 1000

    @property
    def passes(self) -> float:
        return 2 * self.steps


STANDARD_ATTACKS: dict[str, type[TypedOptions]] = {
    "pgd": Pgd,
    "fgsm": TypedOptions,
    "cw": Cw,
    "pixle": Pixle,
    "deepfool": DeepFool,
    "autoattack": AutoAttack,
}


class Offline(TypedOptions):
    probe_opacity: Share = 0.0
    temperature: Positive = 0.1


class OfflineAsPublished(TypedOptions):
    probe_opacity: Share = 0.0
    entropy_quantile: Annotated[Share, Field(gt=0)] = 0.995
    probe_probability: Annotated[Share, Field(gt=0, lt=1)] = 0.985


class Layered(TypedOptions):
    attack: Literal["pgd", "fgsm", "cw", "pixle", "deepfool", "autoattack"] = "pgd"
    eps: Share = 0.0
    examples: Count = 500
    references: Count = 10_000

    @property
    def passes(self) -> float:
        return self.examples * STANDARD_ATTACKS[self.attack]().passes + self.references
