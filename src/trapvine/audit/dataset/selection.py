"""Choose one hypothesis for each pattern, among candidates that overlap."""

from dataclasses import replace

import torch

from trapvine.audit.dataset.candidate import Candidate, Certainty, Origin
from trapvine.audit.dataset.evidence import further_trigger, hypotheses_for
from trapvine.audit.dataset.hypothesis import FIXED, MISLABELLED, Hypothesis


def find_hypotheses(candidates: list[Candidate]) -> list[Hypothesis]:
    """The surest first. Among equals, `candidates` gives the order."""
    chosen: list[Hypothesis] = []
    poison = torch.zeros_like(candidates[0].members)
    # Covers bear a pattern too, and must not be taken for another.
    seen = poison.clone()

    def is_known(candidate: Candidate) -> bool:
        return bool((seen & candidate.members).sum() > 0.3 * candidate.members.sum())

    def accept(hypothesis: Hypothesis) -> None:
        chosen.append(hypothesis)
        hits, candidate = hypothesis.scores > 1, hypothesis.candidate
        poison.logical_or_(hits & (hypothesis.certainty == Certainty.HIGH))
        seen.logical_or_(hits | (candidate.scores > candidate.separation / 2))

    doubtful: list[Hypothesis] = []
    for candidate in candidates:
        known = is_known(candidate)
        if known and candidate.origin != Origin.SEARCH:
            continue
        for hypothesis in hypotheses_for(candidate, poison):
            if hypothesis.certainty < Certainty.HIGH:
                doubtful += [hypothesis] * (hypothesis.certainty > Certainty.NONE)
            # A part of a known trigger counts only if its own labels are wrong.
            elif hypothesis.reason == MISLABELLED or not known:
                accept(hypothesis)
                break
    chosen = _doubt_class_patterns([h for h in chosen if not _is_rest_of_target(h, chosen)])

    targets = torch.zeros_like(poison)
    for hypothesis in chosen:
        targets |= hypothesis.candidate.own_class & hypothesis.has_dirty_target
    for candidate in candidates:
        if further := further_trigger(candidate, targets, poison):
            accept(further)

    for hypothesis in sorted(doubtful, key=lambda each: -each.certainty):
        taken = any(each.candidate is hypothesis.candidate for each in chosen)
        if not taken and not is_known(hypothesis.candidate):
            accept(hypothesis)
    return chosen


def _is_rest_of_target(hypothesis: Hypothesis, chosen: list[Hypothesis]) -> bool:
    """Beside much poison, what a class itself looks like seems a pattern on a part of it."""
    found = [each.scores > 1 for each in chosen if _is_likelier_poison(each, hypothesis)]
    if not found:
        return False
    own_class = hypothesis.candidate.own_class
    rest = own_class & ~torch.stack(found).any(0)
    return bool(rest.sum() < own_class.sum() and (hypothesis.scores[rest] > 1).float().mean() > 0.8)


def _is_likelier_poison(first: Hypothesis, second: Hypothesis) -> bool:
    """Poison comes from many classes. Where that does not decide, wrong labels do."""
    ratio = first.candidate.sources / second.candidate.sources
    return ratio > 2 or (ratio > 0.5 and (first.reason, second.reason) == (MISLABELLED, FIXED))


def _doubt_class_patterns(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """Where many classes or subclasses have a pattern of their own, that is what they look like."""
    fixed = [each.candidate for each in hypotheses if each.reason == FIXED]
    share = sum(float(candidate.members.float().mean()) for candidate in fixed)
    whole_classes = sum(candidate.fills_class for candidate in fixed)
    if len(fixed) <= 3 and whole_classes <= 1 and share <= 0.6:
        return hypotheses
    return [replace(h, certainty=Certainty.MEDIUM) if h.reason == FIXED else h for h in hypotheses]
