"""Choose the triggers to report from the tested candidates, and rank the images by them."""

import numpy as np
from scipy.stats import rankdata

from trapvine.audit.dataset.candidate import Candidate, is_repeat
from trapvine.audit.dataset.pool import Pool, Sample
from trapvine.audit.dataset.verdict import Judge, Outcome

_MOST_TRIGGERS = 5
_CLEAR = 0.01
# Several searches often see one trigger. Near a tie, the first of these describes it best.
_BONUS = {"stamp": 1.1, "global": 1.05, "local": 1.0, "periodic": 1.0}
# A translucent trigger is faint in some images, so this share of clean ones goes too.
_CLEAN_SHARE_DROPPED = 0.01


def choose_triggers(
    pool: Pool, judge: Judge, searches: dict[str, list[Candidate]], outcomes: dict[str, Outcome]
) -> list[Outcome]:
    """The best outcome, and then any that stays significant without the images explained so far."""
    # The vine sees that the sets differ, not where. It ranks only if nothing else has a lead.
    vine = outcomes.get("vine")
    outcomes = {kind: outcome for kind, outcome in outcomes.items() if kind != "vine"}
    if vine and vine.p_value <= _CLEAR and not _clear(outcomes):
        return [vine]
    triggers = [_most_telling(outcomes)]
    # A second view of the same trigger may catch a few images that the first one misses.
    first = triggers[0].hits
    triggers += [
        outcome
        for outcome in _clear(outcomes).values()
        if is_repeat(outcome.hits, [first])
        and (outcome.hits & ~first).any()
        and not (outcome.hits & pool.trusted).any()
    ]
    # A broad difference between the sets can be more significant, and must not crowd these out.
    triggers += [
        outcome
        for outcome in _clear(outcomes).values()
        if outcome.candidate.blatant and first[outcome.hits].mean() < 0.5
    ]
    while _clear(outcomes) and len(triggers) < _MOST_TRIGGERS:
        explained = [t.candidate.pool_scores > _drop_threshold(pool, t) for t in triggers]
        remaining = ~np.any(explained, axis=0)
        outcomes = {kind: judge.best(searches[kind], remaining) for kind in outcomes}
        if _clear(outcomes):
            triggers.append(_most_telling(outcomes))
    return triggers


def _clear(outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    return {kind: outcome for kind, outcome in outcomes.items() if outcome.p_value <= _CLEAR}


def _most_telling(outcomes: dict[str, Outcome]) -> Outcome:
    if clear := _clear(outcomes):
        return clear[min(clear, key=lambda kind: _BONUS[kind] * clear[kind].log_p)]
    return min(outcomes.values(), key=lambda outcome: outcome.corrected_log_p)


def _drop_threshold(pool: Pool, trigger: Outcome) -> float:
    if trigger.candidate.opaque:
        return trigger.threshold
    clean = trigger.candidate.pool_scores[pool.trusted]
    return float(np.quantile(clean, 1 - _CLEAN_SHARE_DROPPED))


def rank(suspect: Sample, pool: Pool, triggers: list[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    """Scores and suspects. A hit scores above 2, any other suspect above 1, and the rest below."""
    scores = []
    for trigger in triggers:
        raw = trigger.candidate.score(suspect)
        # A wider net is for the main trigger only: each one would cost its share of clean images.
        drop = _drop_threshold(pool, trigger)
        sure = max(drop, trigger.threshold)
        wide = drop if trigger is triggers[0] else sure
        scores.append(rankdata(raw) / (len(raw) + 1) + (raw > wide) + (raw > sure))
    highest = np.max(scores, axis=0)
    return highest, highest > 1
