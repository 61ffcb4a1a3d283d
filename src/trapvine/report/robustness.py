"""The report's tables on how far a worst case can be trusted."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from trapvine.report.parts import Table, eps_text, percent, subject_columns, table_of, whole

# Each check's column, and what its failure says.
_CHECKS = {
    "grows_with_eps": ("Fall as eps grows", "success falls by {:.1f} points as eps grows"),
    "complete_at_eps_1": ("Success at eps 1", "success at eps 1 is only {:.1f}%"),
    "enough_steps": ("Added by twice the steps", "twice the steps add {:.1f} points"),
    "gradients_help": ("Query attack's lead", "the query attack is {:.1f} points ahead"),
}


def failed_checks(checks: pd.DataFrame) -> list[str]:
    failed = checks[~checks["passed"].astype(bool)]
    return [
        f"{dataset}: FAILED CHECK of the attacks on {detector} ({model} model): "
        + "; ".join(
            _CHECKS[row["check"]][1].format(100 * row["value"]) for row in rows.to_dict("records")
        )
        + ". Its true worst case may be higher."
        for (dataset, model, detector), rows in failed.groupby(
            ["dataset", "model", "detector"], sort=False
        )
    ]


def robustness_tables(checks: pd.DataFrame, paired: pd.DataFrame) -> list[Table]:
    tables = []
    if len(paired):
        caption = (
            "Offline worst cases on the images that both faced. Below 0, hardened loses fewer; "
            "brackets hold the paired 95% interval, in points."
        )
        shown = table_of([_paired_row(row) for row in paired.to_dict("records")])
        title = "hardened beside each other defence"
        tables.append(Table("paired", title, caption, shown, paired, folded=len(paired) > 30))
    if len(checks):
        caption = (
            "Sound white-box attacks succeed more as eps grows, and always at eps 1. Twice the "
            "steps add under 2 points, and an attack with no gradients does not beat them."
        )
        defences = checks.groupby(["dataset", "model", "detector"], sort=False)
        shown = table_of([_check_row(rows) for _, rows in defences])
        tables.append(Table("checks", "Checks of the attacks", caption, shown, checks))
    return tables


def _paired_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    gap, low, high = (100 * row[f"difference{end}"] for end in ("", "_lo", "_hi"))
    return subject_columns(row) | {
        "Against": f"{row['other_model']}: {row['other_detector']}",
        "eps": eps_text(row["eps"]),
        "Images": whole(row["n"]),
        "Undetected": percent(row["undetected_rate"]),
        "By the other": percent(row["other_rate"]),
        "Difference": "" if pd.isna(low) else f"{gap:+.1f} ({low:+.1f} to {high:+.1f})",
    }


def _check_row(checks: pd.DataFrame) -> dict[str, Any]:
    rows = checks.to_dict("records")
    return (
        subject_columns(rows[0])
        | {"Images": whole(rows[0]["n_eligible"])}
        | {
            _CHECKS[row["check"]][0]: percent(row["value"]) + ("" if row["passed"] else " FAILED")
            for row in rows
        }
    )
