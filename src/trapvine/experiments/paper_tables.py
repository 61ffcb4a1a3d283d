"""The TMM paper's Tables 1 to 6 and Figure 5: our rows, with its figures in `paper` columns."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from trapvine.config.registry import STANDARD_ATTACKS, UNDEFENDED
from trapvine.evaluation.detection import CELL, DEFENCE
from trapvine.experiments import published

Row = Mapping[Any, Any]

_PAPERS_MODELS = ["plain", "trap", "trapdoor"]
_LIVE = ["tmm-l", "tmm-la"]
_OFFLINE = ["tmm-o", "tmm-o-paper"]


def paper_tables(
    classifiers: pd.DataFrame, detection: pd.DataFrame, harmless: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    # The paper judges a live detector on every query, and any other on the result alone.
    is_live = detection["detector"].isin(_LIVE)
    rates = detection[(detection["threat_model"] == "live") == is_live]
    rates = rates[(rates["detector"] != UNDEFENDED) & rates["kind"].isin(_PAPERS_MODELS)]
    standard = rates[rates["attack"].isin(STANDARD_ATTACKS)]
    live, tmm_o = standard["detector"].isin(_LIVE), standard["detector"].isin(_OFFLINE)
    on_trap = standard["kind"] == "trap"
    on_cw = (rates["attack"] == "cw") & (rates["fitted_on"] == "pgd") & (rates["kind"] == "plain")
    on_equation = (rates["attack"] == "equation2") & rates["fitted_on"].isna()
    transferred = (rates["attack"] == "transfer") & (rates["kind"] != "plain")
    on_fgsm = (harmless["fitted_on"] == "fgsm") & (harmless["kind"] == "plain")
    return {
        "tmm_table1": _beside(
            classifiers,
            paper_accuracy=published.accuracy,
            paper_trigger_accuracy=published.trigger_accuracy,
        ),
        "tmm_table2": _rates(standard[tmm_o | ~on_trap], published.detection),
        "tmm_table3": _rates(standard[on_trap & ~live], published.detection),
        "tmm_table4": _rates(standard[live], published.detection),
        "tmm_table5": _beside(
            harmless[on_fgsm | harmless["fitted_on"].isna()],
            paper_fpr=published.flagged_after_change,
            paper_excess_error=published.excess_error,
        ),
        "tmm_table6": _rates(rates[on_equation | on_cw], published.adaptive_detection),
        "tmm_transfer": _rates(rates[transferred], published.detection),
        "tmm_figure5": standard[tmm_o].filter(
            regex=f"^({'|'.join([*DEFENCE, *CELL])}|n_changed|flagged_by_(trap|entropy|probe))$"
        ),
    }


def _rates(rows: pd.DataFrame, lookup: Callable[[Row], float]) -> pd.DataFrame:
    kept = [*DEFENCE, "kind", "fitted_on", *CELL, "n", "n_changed", "n_clean"]
    rows = rows[[*kept, *rows.filter(regex="^(detection_rate|fpr)")]]
    return _beside(rows, paper=lookup, paper_fpr=published.false_positives)


def _beside(table: pd.DataFrame, **lookups: Callable[[Row], float]) -> pd.DataFrame:
    """Add columns of the paper's percentages, as fractions."""
    rows = table.to_dict("records")
    columns = {name: [lookup(row) / 100 for row in rows] for name, lookup in lookups.items()}
    return table.assign(**columns)
