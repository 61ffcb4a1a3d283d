"""The attacks and detectors that a study can name. Adding one takes a file and a line here."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from trapvine.config.base import Choices, Settings, number_or_text
from trapvine.config.classifier import Kind

Mode = Literal["untargeted", "targeted"]
Kinds = Annotated[Choices[Kind], Field(min_length=1)]
Reference = Annotated[str, Field(pattern=r"^[A-Za-z_][\w.]*:[A-Za-z_]\w*$")]
Options = dict[str, Annotated[bool | int | float | str, BeforeValidator(number_or_text)]]


class AttackEntry(Settings):
    code: Reference
    """A `module:function` that takes a victim, a task and the options, and returns images."""
    modes: Annotated[Choices[Mode], Field(min_length=1)] = ["untargeted", "targeted"]
    """The modes that it can run in."""
    bounded: bool = True
    """Whether it stays within `eps`. If not, it runs once, whatever the list of `eps`."""
    adaptive: bool = False
    """Whether it sees the detector, and so runs once against each."""
    gradients: bool = True
    """Whether it uses them. The adaptive attacks that do are checked against one that does not."""
    surrogate: bool = False
    """Whether it gets another of the study's classifiers, as `victim.surrogate`."""
    models: Kinds = list(get_args(Kind))
    """The kinds of classifier that it attacks."""
    rough: bool = False
    """Whether it may search in bfloat16, through `victim.estimate` and `victim.margins`."""
    options: Options = {}
    """Keyword arguments for `code`."""


class DetectorEntry(Settings):
    code: Reference
    """A `module:class` that derives from `trapvine.detectors.detector.Detector`."""
    models: Kinds = ["plain", "trap"]
    """The kinds of classifier that it applies to."""
    options: Options = {}
    """Passed to the class as `self.options`."""


def _adaptive(code: str, gradients: bool = True, **options: bool | int | float) -> AttackEntry:
    return AttackEntry(
        code=f"trapvine.attacks.{code}",
        modes=["untargeted"],
        adaptive=True,
        gradients=gradients,
        rough=gradients,
        options={**options},
    )


_PGD_STEPS: Options = {"steps": 50, "step_share": 0.125}
# The attacks of the TMM paper's tables, which know nothing of any defence.
STANDARD_ATTACKS = ("pgd", "fgsm", "cw", "pixle", "deepfool", "autoattack")

ATTACKS = {
    "pgd": AttackEntry(code="trapvine.attacks.pgd:pgd", rough=True, options=_PGD_STEPS),
    "fgsm": AttackEntry(code="trapvine.attacks.fgsm:fgsm"),
    "cw": AttackEntry(
        code="trapvine.attacks.cw:cw",
        rough=True,
        bounded=False,
        options={"steps": 100, "searches": 5, "c": 1.0, "step_size": 0.05, "confidence": 0.0},
    ),
    "pixle": AttackEntry(
        code="trapvine.attacks.pixle:pixle",
        gradients=False,
        bounded=False,
        options={"restarts": 20, "iterations": 10},
    ),
    "deepfool": AttackEntry(
        code="trapvine.attacks.deepfool:deepfool",
        rough=True,
        modes=["untargeted"],
        bounded=False,
        options={"steps": 50, "classes": 10, "overshoot": 0.02},
    ),
    "autoattack": AttackEntry(
        code="trapvine.attacks.autoattack:autoattack",
        rough=True,
        modes=["untargeted"],
        options={"steps": 100, "classes": 9, "kiloqueries": 5},
    ),
    "transfer": AttackEntry(
        code="trapvine.attacks.transfer:transfer",
        surrogate=True,
        options=_PGD_STEPS,
    ),
    "equation2": AttackEntry(
        code="trapvine.attacks.equation2:equation2",
        modes=["targeted"],
        models=["trap"],
        options=_PGD_STEPS | {"probe_opacity": 0.0},
    ),
    "margin": _adaptive("margin:margin", steps=150, step_share=0.1, classes=3),
    "selective": _adaptive(
        "selective:selective", steps=50, step_share=0.25, classes=5, orthogonal=False
    ),
    "orthogonal": _adaptive(
        "selective:selective", steps=50, step_share=0.25, classes=2, orthogonal=True
    ),
    "low-frequency": _adaptive(
        "margin:low_frequency", steps=50, step_share=0.5, classes=2, scale=2.0, berth=3.0
    ),
    "query": _adaptive("query:query", gradients=False, steps=1000),
    "random-noise": _adaptive("query:random_noise", gradients=False, steps=20),
}

# The row that shows what an attack does to a plain classifier with no defence.
UNDEFENDED = "none"

DETECTORS = {
    UNDEFENDED: DetectorEntry(code="trapvine.detectors.detector:Detector", models=["plain"]),
    "hardened": DetectorEntry(code="trapvine.detectors.rejection:NearTie", models=["hardened"]),
    "near-tie": DetectorEntry(code="trapvine.detectors.rejection:NearTie", models=["adversarial"]),
    "confidence": DetectorEntry(
        code="trapvine.detectors.rejection:LowConfidence", models=["adversarial"]
    ),
    "tmm-o": DetectorEntry(
        code="trapvine.detectors.tmm:Offline",
        models=["trap"],
        options={"probe_opacity": 0.0, "temperature": 0.1},
    ),
    "tmm-o-paper": DetectorEntry(
        code="trapvine.detectors.tmm:OfflineAsPublished",
        models=["trap"],
        options={"probe_opacity": 0.0, "entropy_quantile": 0.995, "probe_probability": 0.985},
    ),
    "tmm-l": DetectorEntry(code="trapvine.detectors.tmm:Live", models=["trap"]),
    "tmm-la": DetectorEntry(code="trapvine.detectors.tmm:LiveWithEntropy", models=["trap"]),
    "trapdoor": DetectorEntry(code="trapvine.detectors.trapdoor:Signatures", models=["trapdoor"]),
    "mahalanobis": DetectorEntry(
        code="trapvine.detectors.mahalanobis:Mahalanobis",
        options={"attack": "pgd", "eps": 0.0, "examples": 500, "references": 10_000},
    ),
    "lid": DetectorEntry(
        code="trapvine.detectors.lid:Lid",
        options={"attack": "pgd", "eps": 0.0, "examples": 500, "references": 100},
    ),
}
# The two fitted baselines again, as `lid-fgsm` and so on, each fitted on another attack.
DETECTORS |= {
    f"{name}-{attack}": DetectorEntry(
        code=DETECTORS[name].code,
        models=["plain"],
        options=DETECTORS[name].options | {"attack": attack},
    )
    for name in ("mahalanobis", "lid")
    for attack in STANDARD_ATTACKS[1:]
}

# What a trained model amounts to if the study names no detector for it.
OWN_DETECTOR: dict[Kind, str] = {
    "plain": UNDEFENDED,
    "trap": "tmm-l",
    "trapdoor": "trapdoor",
    "adversarial": "confidence",
    "hardened": "hardened",
}

# The highest value of an option that has one.
OPTION_LIMITS = {"eps": 1, "probe_opacity": 1, "entropy_quantile": 1, "probe_probability": 0.999999}
