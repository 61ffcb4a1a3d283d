"""One model with one detector: its figures over all seeds, and the sentences that give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from trapvine.config.registry import STANDARD_ATTACKS, UNDEFENDED
from trapvine.evaluation.detection import WORST_CASE
from trapvine.report.parts import Row
from trapvine.report.seeds import over_seeds, pooled_detection
from trapvine.report.text import change_text, listed, mean_rate, quoted, whole


@dataclass(frozen=True)
class Defence:
    # Its rows of the detection table at the first eps, joined with its classifier's.
    rates: pd.DataFrame
    harmless: pd.DataFrame
    # Where its guard is. Of several models with one detector, only the first is exported.
    folder: Path | None

    @cached_property
    def first(self) -> Row:
        """The offline worst case of the first seed, which is the one that is exported."""
        return self._worst_cases("offline").to_dict("records")[0]

    @cached_property
    def mean(self) -> Row:
        return over_seeds(self._worst_cases("offline")).to_dict("records")[0]

    @property
    def defended(self) -> bool:
        return self.first["detector"] != UNDEFENDED

    @property
    def name(self) -> str:
        model, detector = self.first["model"], self.first["detector"]
        return detector if self.folder else f"{detector} on the {model} model"

    def faced(self, attacks: Sequence[str]) -> bool:
        return bool(self.rates["attack"].isin(attacks).any())

    def worst_case(self) -> str:
        if pd.isna(self.mean["undetected_rate"]):
            return "has no worst case: no attacked image was both correct and unflagged"
        text = f"misses {mean_rate(self.mean, 'undetected_rate')}"
        if self.mean["n_seeds"] == 1:
            text += f" ({_count(self.mean, 'undetected_rate', 'n_eligible')})"
        text += " in the worst case"
        if len(live := self._worst_cases("live")):
            row = over_seeds(live).to_dict("records")[0]
            text += f", or {mean_rate(row, 'undetected_rate')} if it sees every query"
        return text

    def false_positives(self) -> str:
        row = self.mean
        text = f"flags {mean_rate(row, 'fpr')} of clean images, and "
        text += f"{mean_rate(row, 'worst_class_fpr')} of the worst class"
        about = [quoted(row["worst_class"])] if pd.notna(row["worst_class"]) else []
        if row["n_seeds"] == 1:
            about.append(_count(row, "worst_class_fpr", "n_worst_class"))
        return f"{text} ({', '.join(about)})" if about else text

    def standard_detection(self) -> str:
        """Pooled over the attacks that ignore the detector. A live one sees all their queries."""
        threat = "live" if (self.rates["threat_model"] == "live").any() else "offline"
        rows = self.rates[self.rates["threat_model"] == threat]
        return pooled_detection(rows[rows["attack"].isin(STANDARD_ATTACKS)])

    def weaknesses(self, fpr: float) -> list[str]:
        return list(filter(None, [self._harmless_changes(fpr), self._beyond_eps()]))

    def _harmless_changes(self, fpr: float) -> str:
        """Those after which it surely flags over twice the target, in any seed."""
        changes = self.harmless.groupby(["change", "amount"], sort=False)
        failing = changes.filter(lambda rows: (rows["fpr_lo"] > 2 * fpr).any())
        if failing.empty:
            return ""
        # Of each kind, the first amount listed that does at least half of that kind's damage.
        means = over_seeds(failing)
        severe = means[means["fpr"] >= means.groupby("change")["fpr"].transform("max") / 2]
        rows = severe.drop_duplicates("change").sort_values("fpr", ascending=False)
        shares = [
            f"{mean_rate(row, 'fpr')} {change_text(row, 'after ')}"
            for row in rows.to_dict("records")
        ]
        return f"{self.name} flags clean images too often: {listed(shares)}."

    def _beyond_eps(self) -> str:
        rows = self.rates[self.rates["eps"].isna() & (self.rates["threat_model"] == "offline")]
        worse = over_seeds(rows)
        worse = worse[worse["undetected_rate"] > self.mean["undetected_rate"]]
        if worse.empty:
            return ""
        row = worse.nlargest(1, "undetected_rate").to_dict("records")[0]
        share = mean_rate(row, "undetected_rate")
        return f"{self.name} misses {share} under {row['attack']}, an attack that ignores eps."

    def _worst_cases(self, threat_model: str) -> pd.DataFrame:
        rates = self.rates
        return rates[(rates["attack"] == WORST_CASE) & (rates["threat_model"] == threat_model)]


def _count(row: Row, name: str, count: str) -> str:
    return f"{whole(row[name] * row[count])} of {whole(row[count])}"
