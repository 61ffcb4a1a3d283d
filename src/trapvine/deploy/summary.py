"""What a guard's user should know of its measurements, in a few sentences."""

from collections.abc import Iterator
from typing import Any

from trapvine.config.registry import ATTACKS


def summary(about: dict[str, Any]) -> list[str]:
    """From the contents of guard.json. Guards from earlier releases lack some of its fields."""
    measured, audits = about.get("measured", {}), about.get("audit", {}).get("cases", [])
    return [*_worst_case(measured), *_clean_images(measured), *_audit(audits)]


def _worst_case(measured: dict[str, Any]) -> Iterator[str]:
    attacks = measured.get("attacks", [])
    built_in = [name for name in attacks if name in ATTACKS and ATTACKS[name].adaptive]
    offline = [row for row in measured.get("worst_case", []) if row["threat_model"] == "offline"]
    if not measured.get("adaptive_attacks", built_in) or not offline:
        yield "No worst case was measured: no attack that knows this guard was run against it."
        return
    row = offline[0]
    if not row["n_eligible"]:
        yield "No worst case was measured: no attacked image was both correct and unflagged."
        return
    yield (
        f"Measured worst case at eps {row['eps']:.4g}: {row['undetected_rate']:.0%} of "
        f"{row['n_eligible']} attacked images got a wrong class without a flag "
        f"(95% interval {row['undetected_rate_lo']:.0%} to {row['undetected_rate_hi']:.0%})."
    )
    if failed := [name for name, passed in measured["checks_passed"].items() if not passed]:
        yield f"It may be too low, since these checks did not pass: {', '.join(failed)}."


def _clean_images(measured: dict[str, Any]) -> Iterator[str]:
    if "worst_class" in measured:
        yield (
            f"It flags {measured['fpr']:.1%} of clean test images, and "
            f"{measured['worst_class_fpr']:.1%} of the {measured['n_worst_class']} in its worst "
            f"class, {measured['worst_class']!r}."
        )
    if len(seeds := measured.get("study_seeds", [])) > 1:
        yield (
            f"These figures are for this guard's own seed, {measured['seed']}. The report has the "
            f"mean over the study's {len(seeds)} seeds."
        )


def _audit(cases: list[dict[str, Any]]) -> Iterator[str]:
    if not cases:
        yield "No audit of its training data is recorded."
    for case in cases:
        yield (
            f"The audit {case['case']!r} of its training data ended {case['verdict']}, and removed "
            f"{case['n_removed']} of {case['n_suspect']} images before training."
        )
