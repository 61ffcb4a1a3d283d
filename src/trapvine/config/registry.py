"""The attacks and detectors that a study can name. Adding one takes a file and a line here."""

from typing import Any

from trapvine.config import options as typed
from trapvine.config.classifier import Kind
from trapvine.config.entries import AttackEntry, DetectorEntry, TypedOptions


def _attack(code: str, options: TypedOptions | None = None, **fields: Any) -> AttackEntry:
    return AttackEntry.built_in(f"attacks.{code}", options, **fields)


def _adaptive(
    code: str, options: TypedOptions, gradients: bool = True, **fields: Any
) -> AttackEntry:
    fields |= {"adaptive": True, "gradients": gradients, "low_precision": gradients}
    return _attack(code, options, modes=["untargeted"], **fields)


def _detector(code: str, kinds: list[Kind], options: TypedOptions | None = None) -> DetectorEntry:
    return DetectorEntry.built_in(f"detectors.{code}", options, models=kinds)


# The attacks of the TMM paper's tables, which know nothing of any defence.
STANDARD_ATTACKS = tuple(typed.STANDARD_ATTACKS)

ATTACKS = {
    "pgd": _attack("pgd:pgd", typed.Pgd(), low_precision=True),
    "fgsm": _attack("fgsm:fgsm"),
    "cw": _attack("cw:cw", typed.Cw(), bounded=False, low_precision=True),
    "pixle": _attack("pixle:pixle", typed.Pixle(), bounded=False, gradients=False),
    "deepfool": _attack(
        "deepfool:deepfool",
        typed.DeepFool(),
        modes=["untargeted"],
        bounded=False,
        low_precision=True,
    ),
    "autoattack": _attack(
        "autoattack:autoattack", typed.AutoAttack(), modes=["untargeted"], low_precision=True
    ),
    "transfer": _attack("transfer:transfer", typed.Pgd(), surrogate=True),
    "equation2": _attack(
        "equation2:equation2", typed.Equation2(), modes=["targeted"], models=["trap"]
    ),
    "margin": _adaptive("margin:margin", typed.Margin(), undefended=True),
    "selective": _adaptive("selective:selective", typed.Selective()),
    "orthogonal": _adaptive("selective:selective", typed.Selective(classes=2, orthogonal=True)),
    "low-frequency": _adaptive("evasion:low_frequency", typed.LowFrequency()),
    "query": _adaptive("query:query", typed.Queries(), gradients=False),
    "random-noise": _adaptive("query:random_noise", typed.Queries(steps=20), gradients=False),
}

# The row that shows what an attack does to a plain classifier with no defence.
UNDEFENDED = "none"

DETECTORS = {
    UNDEFENDED: _detector("detector:Detector", ["plain"]),
    "hardened": _detector("rejection:NearTie", ["hardened"]),
    "near-tie": _detector("rejection:NearTie", ["adversarial"]),
    "confidence": _detector("rejection:LowConfidence", ["adversarial"]),
    "tmm-o": _detector("tmm:Offline", ["trap"], typed.Offline()),
    "tmm-o-paper": _detector("tmm:OfflineAsPublished", ["trap"], typed.OfflineAsPublished()),
    "tmm-l": _detector("tmm:Live", ["trap"]),
    "tmm-la": _detector("tmm:LiveWithEntropy", ["trap"]),
    "monitor": _detector("monitored:Monitored", ["plain"]),
    "trapdoor": _detector("trapdoor:Signatures", ["trapdoor"]),
    "mahalanobis": _detector("mahalanobis:Mahalanobis", ["plain", "trap"], typed.Layered()),
    "lid": _detector("lid:Lid", ["plain", "trap"], typed.Layered(references=100)),
}
# The two fitted baselines again, as `lid-fgsm` and so on, each fitted on another attack.
DETECTORS |= {
    f"{name}-{attack}": DETECTORS[name]
    .with_options({"attack": attack})
    .model_copy(update={"models": ["plain"]})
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
