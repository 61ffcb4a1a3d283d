"""The audit of a data set: search the pooled images for triggers, then test what turns up.

The searches do not know which set an image came from. So under the null their hits fall on the
two sets at random, however hard they looked, and no image is lost to a hold-out.
"""

import numpy as np
from scipy.stats import rankdata

from trapvine.audit.data.candidate import Candidate
from trapvine.audit.data.directions import find_directions
from trapvine.audit.data.latent import find_unlikely
from trapvine.audit.data.pool import Pool, Sample
from trapvine.audit.data.portrait import affected_classes, picture
from trapvine.audit.data.stamps import find_stamps
from trapvine.audit.data.verdict import Judge, Outcome
from trapvine.audit.finding import DatasetFinding
from trapvine.seeds import derive_seed

__all__ = ["Sample", "audit_dataset"]

# Each kind of evidence, and its share of the chance of a false alarm.
SHARES = {"vine": 0.1, "stamp": 0.45, "residual": 0.45}
# Several kinds often see one trigger. The more specific describes it better.
_SPECIFICITY = {"vine": 0.5, "stamp": 1.5, "residual": 1.0}
_MOST_TRIGGERS = 5
_FURTHER_TRIGGER_LEVEL = 0.01
# A trigger that is no exact copy is faint in some images, so this share of clean ones goes too.
_CLEAN_SHARE_DROPPED = 0.01


def audit_dataset(suspect: Sample, trusted: Sample, class_count: int, seed: int) -> DatasetFinding:
    """Test whether, class by class, `suspect` is drawn from the same source as `trusted`."""
    pool = Pool.mix(suspect, trusted, class_count, derive_seed(seed, "pool"))
    searches = {
        "vine": find_unlikely(pool, derive_seed(seed, "vine")),
        "stamp": find_stamps(pool),
        "residual": find_directions(pool, derive_seed(seed, "residual")),
    }
    judge = Judge(pool)
    remaining = np.ones(len(pool.labels), bool)
    outcomes = _test(judge, searches, remaining)
    evidence = {
        kind: _p_value(outcomes[kind].log_p) if kind in outcomes else 1.0 for kind in SHARES
    }
    p_value = min(1.0, *(evidence[kind] / share for kind, share in SHARES.items()))

    triggers = []
    while outcomes and len(triggers) < _MOST_TRIGGERS:
        found = _most_telling(outcomes)
        triggers.append(found)
        remaining &= found.candidate.pool_scores <= _drop_threshold(pool, found)
        outcomes = {
            kind: outcome
            for kind, outcome in _test(judge, searches, remaining).items()
            if _p_value(outcome.log_p) < _FURTHER_TRIGGER_LEVEL * SHARES[kind]
        }

    scores, suspects = _rank(suspect.images, pool, triggers)
    hits = np.any([found.candidate.pool_scores > found.threshold for found in triggers], axis=0)
    return DatasetFinding(
        p_value,
        evidence,
        *picture(pool, triggers[0]),
        *affected_classes(pool, hits, class_count),
        scores,
        suspects,
    )


def _test(
    judge: Judge, searches: dict[str, list[Candidate]], remaining: np.ndarray
) -> dict[str, Outcome]:
    return {kind: judge.best(found, remaining) for kind, found in searches.items() if found}


def _p_value(log_p: float) -> float:
    return float(np.exp(np.clip(log_p, -700, 0)))


def _most_telling(outcomes: dict[str, Outcome]) -> Outcome:
    def strength(kind: str) -> float:
        log_p = outcomes[kind].log_p - np.log(SHARES[kind])
        return -log_p * _SPECIFICITY[kind] if log_p < np.log(0.05) else -log_p - 100

    return outcomes[max(outcomes, key=strength)]


def _drop_threshold(pool: Pool, found: Outcome) -> float:
    if found.candidate.exact:
        return found.threshold
    clean = found.candidate.pool_scores[pool.trusted]
    return min(found.threshold, float(np.quantile(clean, 1 - _CLEAN_SHARE_DROPPED)))


def _rank(images: np.ndarray, pool: Pool, triggers: list[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    """Scores, which are above 1 for the suspects and for no others, and those suspects."""
    scores = []
    for found in triggers:
        raw = found.candidate.score(images)
        scores.append(rankdata(raw) / (len(raw) + 1) + (raw > _drop_threshold(pool, found)))
    highest = np.max(scores, axis=0)
    return highest, highest > 1
