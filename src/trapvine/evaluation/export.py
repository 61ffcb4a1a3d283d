"""Write a guard's folder, with the rates that were measured on it."""

import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from trapvine.core import artifacts
from trapvine.deploy import ABOUT_FILE, DETECTOR_FILE, MODEL_FILE
from trapvine.evaluation.checks import check_rows
from trapvine.evaluation.detection import WORST_CASE, detection_rows
from trapvine.evaluation.rates import rate

STREAM_LENGTHS = (1, 50, 1000)
_STREAMS = 2000


def export_guard(
    model: Path,
    detector: Path,
    clean: Path,
    attacked: Sequence[Path],
    sweep: Path | None,
    budgets: Sequence[float],
    fpr: float,
    window: int,
    folder: Path,
) -> None:
    network = artifacts.read_header(model)["classifier"]
    fitted = artifacts.read_header(detector)["detector"]
    before, after = (
        pd.concat(
            table[table["detector"] == fitted["name"]] for table in map(artifacts.read_table, paths)
        )
        for paths in ([clean], attacked)
    )
    sweeps = [artifacts.read_table(sweep)] if sweep else []
    checks = [row for each in sweeps for row in check_rows(each)]
    rates = pd.DataFrame(detection_rows(before, after, budgets, sweeps)[0])
    worst = rates[rates["attack"] == WORST_CASE].filter(
        regex="^(eps|threat_model|n_eligible|undetected)"
    )
    count = alarm_count(fitted["calibration_rate"], window, fpr)
    about: dict[str, Any] = {
        "detector": fitted["name"],
        "classes": network["classes"],
        "preprocessing": {"shape": network["shape"], "resize": "bilinear", "range": [0, 1]},
        "thresholds": fitted["thresholds"],
        "measured": {
            "n_clean": len(before),
            **rate("accuracy", (before["prediction"] == before["label"]).sum(), len(before)),
            **rate("fpr", before["flagged"].sum(), len(before)),
            "attacks": sorted(after["attack"].unique()),
            "worst_case": json.loads(worst.to_json(orient="records")),
            "checks_passed": {row["check"]: row["passed"] for row in checks},
        },
        "monitor": {
            "window": window,
            "alarm_count": count,
            "false_alarms": {
                length: false_alarms(before["flagged"].to_numpy(), length, window, count)
                for length in STREAM_LENGTHS
            },
        },
    }
    with artifacts.atomic(folder) as temporary:
        temporary.mkdir()
        shutil.copyfile(model, temporary / MODEL_FILE)
        shutil.copyfile(detector, temporary / DETECTOR_FILE)
        artifacts.write_json(temporary / ABOUT_FILE, **about)


def alarm_count(flag_rate: float, window: int, fpr: float) -> int:
    """The fewest flags that `window` honest queries reach with a chance of at most `fpr`."""
    return min(math.floor(binom.isf(fpr, window, min(flag_rate, 1))) + 1, window)


def false_alarms(flagged: np.ndarray, length: int, window: int, count: int) -> float:
    """The share of streams, drawn at random from clean images, in which the alarm ever rings."""
    totals = np.random.default_rng(0).choice(flagged, (_STREAMS, length)).cumsum(1)
    before_window = np.pad(totals, ((0, 0), (window, 0)))[:, :length]
    return float((totals - before_window >= count).any(1).mean())
