"""Write a guard's folder, with the rates that were measured on it."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log
from trapvine.data.dataset import Dataset
from trapvine.data.images import DEFAULT_DECODING
from trapvine.deploy.folder import ABOUT_FILE, DETECTOR_FILE, MODEL_FILE, ONNX_FILE, REFUSAL_FILE
from trapvine.deploy.monitor import calibrate_monitor
from trapvine.detectors.detector import load_detector
from trapvine.evaluation.checks import check_rows
from trapvine.evaluation.clean import against_guessing, false_positives
from trapvine.evaluation.detection import WORST_CASE, detection_rows
from trapvine.evaluation.onnx_export import to_onnx
from trapvine.evaluation.rates import rate
from trapvine.models.classifier import Classifier

_IMAGES_FOR_ONNX = 32
_VERDICTS = ("clear", "inconclusive", "flagged")
_AUDIT_FIELDS = ("verdict", "case", "p_value", "affected", "n_suspect", "n_removed", "notes")


@dataclass(frozen=True)
class Scores:
    """What a study measured on the classifier behind a guard."""

    clean: pd.DataFrame
    attacked: Sequence[pd.DataFrame]
    sweeps: Sequence[pd.DataFrame]
    budgets: Sequence[float]
    # The study's attacks that know the detector, and its seeds. The scores are from one seed.
    adaptive: Sequence[str]
    seeds: Sequence[int]


def export_guard(
    folder: Path,
    model: Path,
    detector: Path,
    data: Dataset,
    scores: Scores,
    findings: Sequence[Path],
    window: int,
) -> None:
    """Write the guard or, if it is no better than guessing, only the reason why there is none."""
    fitted = artifacts.read_header(detector)["detector"]
    measured = _measured(scores, fitted["name"], data.classes)
    with artifacts.atomic(folder) as temporary:
        temporary.mkdir()
        if not measured.pop("beats_guessing"):
            artifacts.write_json(temporary / REFUSAL_FILE, reason=_refusal(measured))
            return
        shutil.copyfile(model, temporary / MODEL_FILE)
        shutil.copyfile(detector, temporary / DETECTOR_FILE)
        decoding = {**DEFAULT_DECODING, **data.decoding}
        artifacts.write_json(
            temporary / ABOUT_FILE,
            detector=fitted["name"],
            classes=data.classes,
            preprocessing={
                "shape": data.shape,
                "resize": decoding["resample"],
                "range": [0, 1],
                "decoding": decoding,
            },
            thresholds=fitted["thresholds"],
            class_thresholds=fitted.get("class_thresholds", {}),
            audit=_audit(findings),
            measured=measured,
            monitor=calibrate_monitor(data, fitted["calibration_rate"], window),
            onnx=_write_onnx(temporary, data),
        )


def _write_onnx(folder: Path, data: Dataset) -> dict[str, Any]:
    detector = load_detector(folder / DETECTOR_FILE, Classifier.load(folder / MODEL_FILE))
    rows = np.random.default_rng(0).permutation(data.split("calibration"))[:_IMAGES_FOR_ONNX]
    try:
        graph, difference = to_onnx(detector, torch.from_numpy(data.floats(rows)))
    except TrapvineError as error:
        log.warning("The guard %s gets no %s. %s", detector.name, ONNX_FILE, error)
        return {"exported": False, "reason": str(error)}
    (folder / ONNX_FILE).write_bytes(graph)
    return {"exported": True, "largest_difference": difference}


def _measured(scores: Scores, detector: str, classes: Sequence[str]) -> dict[str, Any]:
    clean = scores.clean[scores.clean["detector"] == detector]
    cells = [table[table["detector"] == detector] for table in scores.attacked]
    attacks = sorted({name for cell in cells for name in cell["attack"].unique()})
    checks = {row["check"]: row["passed"] for each in scores.sweeps for row in check_rows(each)}
    flags = false_positives(clean)
    return {
        "seed": int(clean["seed"].iloc[0]),
        "study_seeds": list(scores.seeds),
        **rate("accuracy", (clean["prediction"] == clean["label"]).sum(), len(clean)),
        **against_guessing(clean),
        **flags | {"worst_class": classes[flags["worst_class"]]},
        "attacks": attacks,
        "adaptive_attacks": [name for name in attacks if name in scores.adaptive],
        "worst_case": _worst_case(clean, pd.concat(cells), scores) if attacks else [],
        # An empty mapping would satisfy `all`.
        "checks_passed": checks or {"attacks_were_checked": False},
    }


def _worst_case(clean: pd.DataFrame, attacked: pd.DataFrame, scores: Scores) -> list[Any]:
    rates = pd.DataFrame(detection_rows(clean, attacked, scores.budgets, scores.sweeps)[0])
    worst = rates[rates["attack"] == WORST_CASE].filter(
        regex="^(eps|threat_model|n_eligible|undetected)"
    )
    return json.loads(worst.to_json(orient="records"))


def _refusal(measured: dict[str, Any]) -> str:
    return (
        f"Its classifier is right on {measured['accuracy']:.1%} of {measured['n_clean']} test "
        f"images, which is no better than guessing: always answering the largest class gets "
        f"{measured['guessing_accuracy']:.1%}. Check the images and their labels, add images, "
        "train for longer, or lower tmm.eps."
    )


def _audit(findings: Sequence[Path]) -> dict[str, Any]:
    """The gravest verdict on the training data, and each audit case behind it."""
    found = [artifacts.read_header(path)["finding"] for path in findings]
    cases = [{name: case[name] for name in _AUDIT_FIELDS if name in case} for case in found]
    verdict = max((case["verdict"] for case in cases), key=_VERDICTS.index, default="none")
    return {"verdict": verdict, "cases": cases}
