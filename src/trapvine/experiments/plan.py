"""Which trials a study runs, and in which stages. Snakemake loads this, so it stays light.

A trial is an audit with a known answer. Each of its stages is one job, which writes one folder.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from trapvine.config.trials import Trials
from trapvine.core.errors import TrapvineError
from trapvine.experiments import autoencoder_suites, classifier_suites, data_suites
from trapvine.experiments.autoencoder_suites import Trial
from trapvine.experiments.classifier_suites import ClassifierTrial
from trapvine.experiments.data_suites import DataTrial

AnyTrial = Trial | DataTrial | ClassifierTrial


class Stage(NamedTuple):
    # Imported by name, so that editing one stage reruns no other.
    code: str
    # The stages whose folders it reads.
    after: tuple[str, ...] = ()


_HERE = "trapvine.experiments"
STAGES = {
    "autoencoder": {"audit": Stage(f"{_HERE}.autoencoder:audit")},
    "classifier": {
        "victim": Stage(f"{_HERE}.classifier_models:train_victim"),
        "audit": Stage(f"{_HERE}.classifier_audit:audit", ("victim",)),
        "peers": Stage(f"{_HERE}.classifier_peers:run_peers", ("victim",)),
        "vine": Stage(f"{_HERE}.classifier_peers:vine", ("victim",)),
    },
    "data": {
        "audit": Stage(f"{_HERE}.data_audit:audit"),
        "victim": Stage(f"{_HERE}.data_training:train_victim"),
        "retrain": Stage(f"{_HERE}.data_training:retrain", ("audit", "victim")),
        "peers": Stage(f"{_HERE}.data_peers:run_peers", ("victim",)),
    },
}
SUMMARIES = {
    "autoencoder": f"{_HERE}.autoencoder_table:summarise",
    "classifier": f"{_HERE}.classifier_table:summarise",
    "data": f"{_HERE}.data_table:summarise",
}


def plan(audit: str, settings: Trials, seed: int) -> dict[str, AnyTrial]:
    """The chosen trials, by `suite/dataset/variant/number`. A name is the same in any choice."""
    suites = {"data": data_suites, "classifier": classifier_suites}.get(audit)
    listed: Iterator[tuple[str, AnyTrial]] = (
        suites.listed(settings, seed) if suites else autoencoder_suites.listed()
    )
    seen: Counter[tuple[str, str, str]] = Counter()
    trials = {}
    for suite, trial in listed:
        number = seen[key := (suite, trial.dataset, trial.variant)]
        seen[key] += 1
        choices = settings.suites, settings.datasets, settings.variants
        chosen = all(not names or name in names for name, names in zip(key, choices, strict=True))
        if chosen and not (settings.count and number >= settings.count):
            trials["/".join([*key, str(number)])] = trial
    for position, setting in enumerate(("suites", "datasets", "variants")):
        known = dict.fromkeys(key[position] for key in seen)
        if unknown := set(getattr(settings, setting) or []) - set(known):
            raise TrapvineError(
                f"Configuration error in trials.{setting}: the {audit} trials have no "
                f"{min(unknown)}. Choose from {', '.join(known)}."
            )
    if not trials:
        raise TrapvineError("Configuration error in trials: no trial fits all of these choices.")
    return trials


def stages_of(audit: str, trial: AnyTrial, settings: Trials) -> set[str]:
    """A clean data set and an autoencoder are only audited."""
    if audit == "autoencoder" or (isinstance(trial, DataTrial) and not trial.family):
        return {"audit"}
    chosen = [stage for stage in settings.stages if stage in STAGES[audit]] or ["audit"]
    return {name for stage in chosen for name in (stage, *STAGES[audit][stage].after)}
