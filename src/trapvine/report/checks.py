"""What the report says about the checks of the attacks."""

from typing import Any

import pandas as pd

from trapvine.report.parts import Table
from trapvine.report.text import percent, subject_columns, whole

# Each check's column, and what its failure says.
_CHECKS = {
    "grows_with_eps": ("Fall as eps grows", "success falls by {:.1f} points as eps grows"),
    "complete_at_eps_1": ("Success at eps 1", "success at eps 1 is only {:.1f}%"),
    "enough_steps": ("Added by twice the steps", "twice the steps add {:.1f} points"),
    "gradients_help": ("Gain without gradients", "the query attack is {:.1f} points ahead"),
}


def failed_checks(checks: pd.DataFrame) -> list[str]:
    failed = checks[~checks["passed"].astype(bool)]
    return [
        f"FAILED CHECK of the attacks on {detector} ({model} model): "
        + "; ".join(
            _CHECKS[row["check"]][1].format(100 * row["value"]) for row in rows.to_dict("records")
        )
        + ". Its true worst case may be higher."
        for (model, detector), rows in failed.groupby(["model", "detector"], sort=False)
    ]


def checks_table(checks: pd.DataFrame) -> Table:
    caption = (
        "A weak attack makes any detector look good. Sound adaptive attacks succeed more as eps "
        "grows, and always at eps 1. Twice the steps add under 2 points, and an attack without "
        "gradients does not beat them. That attack is left out where "
        "they beat every image. The checks run on the first seed."
    )
    defences = checks.groupby(["dataset", "model", "detector"], sort=False)
    rows = [_row(own) for _, own in defences]
    return Table("checks", "Are the attacks strong enough?", caption, rows, checks)


def _row(checks: pd.DataFrame) -> dict[str, Any]:
    rows = checks.to_dict("records")
    return (
        subject_columns(rows[0])
        | {"Images": whole(rows[0]["n_eligible"])}
        | {
            _CHECKS[row["check"]][0]: percent(row["value"]) + ("" if row["passed"] else " FAILED")
            for row in rows
        }
    )
