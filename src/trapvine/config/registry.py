"""The attacks and detectors that a study can name. Adding one takes a file and a line here."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from trapvine.config.base import Choices, Settings, number_or_text

Mode = Literal["untargeted", "targeted"]
Reference = Annotated[str, Field(pattern=r"^[A-Za-z_][\w.]*:[A-Za-z_]\w*$")]
Options = dict[str, Annotated[bool | int | float | str, BeforeValidator(number_or_text)]]


class AttackEntry(Settings):
    code: Reference
    """A `module:function` that takes a victim, a task and the options, and returns images."""
    modes: Choices[Mode] = ["untargeted", "targeted"]
    """The modes that it can run in."""
    bounded: bool = True
    """Whether it stays within `eps`. If not, it runs once, whatever the list of `eps`."""
    adaptive: bool = False
    """Whether it sees the detector, and so runs once against each."""
    options: Options = {}
    """Keyword arguments for `code`."""


class DetectorEntry(Settings):
    code: Reference
    """A `module:class` that derives from `trapvine.detectors.detector.Detector`."""
    models: Literal["trap", "plain", "any"] = "any"
    """The classifiers that it applies to: those with a trap ring, those without, or all."""
    options: Options = {}
    """Passed to the class as `self.options`."""


ATTACKS = {
    "pgd": AttackEntry(code="trapvine.attacks.pgd:pgd", options={"steps": 50, "step_share": 0.125}),
    "fgsm": AttackEntry(code="trapvine.attacks.fgsm:fgsm"),
    "cw": AttackEntry(
        code="trapvine.attacks.cw:cw",
        bounded=False,
        options={"steps": 100, "searches": 5, "c": 1.0, "step_size": 0.05, "confidence": 0.0},
    ),
    "pixle": AttackEntry(
        code="trapvine.attacks.pixle:pixle",
        bounded=False,
        options={"restarts": 20, "iterations": 10},
    ),
    "deepfool": AttackEntry(
        code="trapvine.attacks.deepfool:deepfool",
        modes=["untargeted"],
        bounded=False,
        options={"steps": 50, "classes": 10, "overshoot": 0.02},
    ),
    "autoattack": AttackEntry(
        code="trapvine.attacks.autoattack:autoattack",
        modes=["untargeted"],
        options={"steps": 100, "classes": 9, "kiloqueries": 5},
    ),
    "margin": AttackEntry(
        code="trapvine.attacks.margin:margin",
        modes=["untargeted"],
        adaptive=True,
        options={"steps": 150, "step_share": 0.1, "classes": 3},
    ),
}

# The row that shows what an attack does to a plain classifier with no defence.
UNDEFENDED = "none"

DETECTORS = {
    UNDEFENDED: DetectorEntry(code="trapvine.detectors.detector:Detector", models="plain"),
    "tmm-o": DetectorEntry(
        code="trapvine.detectors.tmm:Offline", models="trap", options={"probe_opacity": 0.0}
    ),
    "tmm-o-paper": DetectorEntry(
        code="trapvine.detectors.tmm:OfflineAsPublished",
        models="trap",
        options={"probe_opacity": 0.0, "entropy_quantile": 0.995, "probe_probability": 0.985},
    ),
    "tmm-l": DetectorEntry(code="trapvine.detectors.tmm:Live", models="trap"),
    "tmm-la": DetectorEntry(code="trapvine.detectors.tmm:LiveWithEntropy", models="trap"),
    "mahalanobis": DetectorEntry(
        code="trapvine.detectors.mahalanobis:Mahalanobis",
        options={"attack": "pgd", "eps": 0.0, "examples": 500, "references": 10_000},
    ),
    "lid": DetectorEntry(
        code="trapvine.detectors.lid:Lid",
        options={"attack": "pgd", "eps": 0.0, "examples": 500, "references": 100},
    ),
}
