"""From sweeps: the worst case against eps, and whether the attacks behave as sound ones do."""

import math
from collections.abc import Iterator

import pandas as pd

from trapvine.evaluation.detection import DEFENCE, Row
from trapvine.evaluation.rates import rate

# A sweep's efforts: the white-box attacks, the same with twice the steps, and the query attack.
USUAL, DOUBLED, BLIND = "usual", "doubled", "blind"
CURVE_COLUMNS = [*DEFENCE, "threat_model", "eps", "n_eligible", *rate("undetected_rate", 0, 0)]
CHECK_COLUMNS = [*DEFENCE, "check", "passed", "value", "n_eligible"]
_MOST_FROM_DOUBLING = 0.02


def curve_rows(sweep: pd.DataFrame) -> Iterator[Row]:
    keys = [*DEFENCE, "threat_model", "eps"]
    for key, lost in sweep[sweep["effort"] == USUAL].groupby(keys, sort=False)["lost"]:
        names = dict(zip(keys, key, strict=True))
        yield names | {"n_eligible": len(lost), **rate("undetected_rate", lost.sum(), len(lost))}


def check_rows(sweep: pd.DataFrame) -> Iterator[Row]:
    """Offline, since a live detector may rightly stop an attack at any budget."""
    for key, rows in sweep[sweep["threat_model"] == "offline"].groupby(DEFENCE, sort=False):
        # Rounded, since no attack gets past a random detector every time.
        rates = rows["lost"].round().groupby([rows["effort"], rows["eps"]]).mean()
        curve = rates[USUAL]
        fall, added = (curve.cummax() - curve).max(), (rates[DOUBLED] - curve).dropna().item()
        excess = (rates[BLIND] - curve).dropna().item() if BLIND in rates else math.nan
        outcomes = {
            "grows_with_eps": (fall == 0, fall),
            "complete_at_eps_1": (curve[1.0] == 1, curve[1.0]),
            "enough_steps": (round(added, 9) < _MOST_FROM_DOUBLING, added),
            "gradients_help": (not excess > 0, excess),
        }
        shared = dict(zip(DEFENCE, key, strict=True)) | {"n_eligible": rows["row"].nunique()}
        for check, (passed, value) in outcomes.items():
            yield shared | {"check": check, "passed": bool(passed), "value": value}
