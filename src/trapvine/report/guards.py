"""Which guard to deploy on one data set, and what to know before doing so."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from trapvine.core import artifacts
from trapvine.report.checks import failed_checks
from trapvine.report.defence import Defence
from trapvine.report.detection_figures import at_first_eps
from trapvine.report.parts import Answer, Tone
from trapvine.report.seeds import over_seeds
from trapvine.report.text import eps_text, listed, mean_rate, percent, whole

# A guard that misses more than this share in the worst case is not recommended.
_MOST_MISSED = 0.5
# The other defences that get a sentence each.
_COMPARED = 4


@dataclass(frozen=True)
class Study:
    """What the report must know of the study, beyond its tables."""

    # Each data set's folder.
    datasets: Mapping[str, Path]
    # Each guard's folder, by data set, model and detector.
    guards: Mapping[tuple[str, str, str], Path]
    # The findings of the audits that each data set's training images went through.
    findings: Mapping[str, Sequence[Path]]
    # The attacks that follow a detector's gradients.
    adaptive: Sequence[str]
    fpr: float


def guard_answer(dataset: str, tables: Mapping[str, pd.DataFrame], study: Study) -> Answer:
    """`tables` hold this data set's rows only."""
    defences = _ranked(dataset, tables, study)
    useful = [defence for defence in defences if defence.first["beats_guessing"]]
    warnings = _guessing(tables["classifiers"], defences)
    data = [_audits(study.findings[dataset]), *_copies(study.datasets[dataset])]
    best = next((defence for defence in useful if defence.folder), None)
    others = [defence for defence in useful if defence is not best]
    if untested := [
        each.name for each in useful if each.defended and not each.faced(study.adaptive)
    ]:
        warnings.append(
            f"No attack followed the gradients of {listed(untested)}, so the worst case is too "
            "low there. Add margin to tmm.attacks."
        )
    checks = tables["checks"]
    warnings += failed_checks(
        checks[checks["model"].isin([each.first["model"] for each in useful])]
    )
    details = [sentence for other in others[:_COMPARED] for sentence in _compared(other, study)]
    if more := others[_COMPARED:]:
        details.append(f"The report's tables have {len(more)} more, which rank lower.")
    if best is None:
        return Answer(
            f"{dataset}: there is no guard to deploy.", "bad", data, warnings, "", details
        )
    headline, tone = _decision(best, study)
    weaknesses = best.weaknesses(study.fpr)
    return Answer(
        f"{dataset}: {headline}",
        "unsure" if weaknesses and tone == "good" else tone,
        [*_figures(best, others, tables["detectors"]), *data],
        [*weaknesses, *warnings],
        f'guard = trapvine.Guard.load("{best.folder}")\nverdict = guard.check(images)',
        details,
    )


def _ranked(dataset: str, tables: Mapping[str, pd.DataFrame], study: Study) -> list[Defence]:
    """By robust accuracy, which a guard cannot raise by flagging or misreading clean images.

    A detector that no adaptive attack has faced comes after those that one has.
    """
    harmless = dict(iter(tables["harmless"].groupby(["model", "detector"])))
    defences = [
        Defence(rates, harmless[model, name], study.guards.get((dataset, str(model), str(name))))
        for (model, name), rates in at_first_eps(tables["detection"]).groupby(
            ["model", "detector"], sort=False
        )
    ]
    return sorted(
        defences, key=lambda each: (not each.faced(study.adaptive), -each.first["robust_accuracy"])
    )


def _decision(best: Defence, study: Study) -> tuple[str, Tone]:
    where, eps = f"{best.name}, in {best.folder}", eps_text(best.first["eps"])
    if not best.first["undetected_rate"] <= _MOST_MISSED:
        return f"no guard holds at eps {eps}. The best is {where}.", "bad"
    if not best.faced(study.adaptive):
        return f"no guard has faced an adaptive attack yet. The best so far is {where}.", "unsure"
    return f"deploy the guard {where}.", "good"


def _figures(best: Defence, others: Sequence[Defence], costs: pd.DataFrame) -> list[str]:
    first, mean = best.first, best.mean
    protection = f"At eps {eps_text(first['eps'])} it {best.worst_case()}."
    if mean["n_seeds"] > 1:
        protection += (
            f" Figures are the mean ± the standard deviation of {mean['n_seeds']} seeds; the guard "
            f"is that of seed {first['seed']}, which misses {percent(first['undetected_rate'])}."
        )
    if detected := best.standard_detection():
        protection += f" It detects {detected} of the successful attacks that ignore it."
    plain = next((other.mean for other in others if not other.defended), None)
    beside = f"undefended: {mean_rate(plain, 'accuracy')}; " if plain else ""
    cost = costs[(costs["model"] == first["model"]) & (costs["detector"] == first["detector"])]
    return [
        protection,
        f"Cost: it is {mean_rate(mean, 'accuracy')} accurate ({beside}guessing: "
        f"{percent(mean['guessing_accuracy'])}) and takes {cost['passes'].iloc[0]:.1f} forward "
        f"passes. It {best.false_positives()}.",
    ]


def _compared(other: Defence, study: Study) -> list[str]:
    if not other.defended:
        lost = mean_rate(other.mean, "undetected_rate")
        return [
            f"With no detector, the {other.first['model']} model is fooled on {lost} of images."
        ]
    sentence = f"{other.name} {other.worst_case()}. It {other.false_positives()}."
    return [sentence, *other.weaknesses(study.fpr)]


def _guessing(classifiers: pd.DataFrame, defences: Sequence[Defence]) -> list[str]:
    sentences = []
    for model, failed in classifiers[~classifiers["beats_guessing"]].groupby("model", sort=False):
        row, seeds = over_seeds(failed).to_dict("records")[0], listed(map(str, failed["seed"]))
        sentence = (
            f"The {model} model (seed {seeds}) is NO BETTER THAN GUESSING: it is "
            f"{mean_rate(row, 'accuracy')} accurate, and always answering the largest class gives "
            f"{percent(row['guessing_accuracy'])}."
        )
        own = [each for each in defences if each.folder and each.first["model"] == model]
        if refused := [each.name for each in own if not each.first["beats_guessing"]]:
            sentence += f" No guard was exported for {listed(refused)}."
        sentences.append(sentence)
    return sentences


def _audits(findings: Sequence[Path]) -> str:
    outcomes = []
    for finding in (artifacts.read_header(path)["finding"] for path in findings):
        outcome = {
            "flagged": f"flagged it, and removed {whole(finding['n_removed'])} images first",
            "clear": "found it clear",
            "inconclusive": "was inconclusive, so it may hold a backdoor",
        }[finding["verdict"]]
        outcomes.append(f"the audit {finding['case']} {outcome}")
    return f"Training data of these guards: {'; '.join(outcomes) or 'not audited for backdoors'}."


def _copies(folder: Path) -> list[str]:
    counts: Counter[str] = Counter(artifacts.read_header(folder / "dataset.json").get("copies", {}))
    sentences = []
    if counts["images"]:
        sentences.append(
            f"{counts['images']:,} images are exact or near copies of others. Copies are kept in "
            "one split."
        )
    if counts["excluded_test"] or counts["excluded_calibration"]:
        sentences.append(
            f"{counts['excluded_test']:,} test and {counts['excluded_calibration']:,} calibration "
            "images overlap another split, and were kept out of the figures and thresholds."
        )
    return [" ".join(sentences)] if sentences else []
