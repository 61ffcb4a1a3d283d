"""Predict how long a run still takes, from each job's estimate and from how the others went."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

# The first two read the user's files, whose size is not known beforehand. The others only start up.
_UNLIKE_OTHERS = "prepare", "audit_dataset", "clean", "check_classes"


class Timing(NamedTuple):
    rule: str
    estimate: float
    """Seconds, by the job's size alone."""
    elapsed: float = 0
    left: float | None = None
    """Seconds, if known: 0 for a finished job, or what a running one last reported."""


def is_measured(timings: Mapping[int, Timing]) -> bool:
    """Whether a job has shown the machine's speed. The estimates alone are far too long."""
    return any(job.left is not None and job.rule not in _UNLIKE_OTHERS for job in timings.values())


def seconds_left(timings: Mapping[int, Timing], slots: int) -> float:
    """The time that `slots` jobs at once need for the unfinished ones."""
    estimated: dict[str, float] = defaultdict(float)
    measured: dict[str, float] = defaultdict(float)
    for job in timings.values():
        if job.left is not None:
            for group in [job.rule] if job.rule in _UNLIKE_OTHERS else [job.rule, ""]:
                estimated[group] += job.estimate
                measured[group] += job.elapsed + job.left

    def left(job: Timing) -> float:
        if job.left is not None:
            return job.left
        like = job.rule if estimated[job.rule] else ""  # its own rule, or else all of them
        expected = job.estimate * (measured[like] / estimated[like] if estimated[like] else 1)
        return max(expected - job.elapsed, job.elapsed / 10)

    each = list(map(left, timings.values()))
    return max([sum(each) / max(slots, 1), *each])
