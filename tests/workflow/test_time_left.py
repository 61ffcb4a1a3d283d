import logging

import pytest

from trapvine.core import progress
from trapvine.workflow import job_log
from trapvine.workflow.time_left import Timing, is_measured, seconds_left


def left(*timings, slots=1):
    return seconds_left(dict(enumerate(timings)), slots)


def test_estimates_are_scaled_by_the_same_rule_or_else_by_all():
    finished = [Timing("a", 10, 30, 0), Timing("b", 10, 10, 0), Timing("prepare", 900, 1, 0)]
    assert left(*finished, Timing("a", 5)) == 15
    assert left(*finished, Timing("c", 5)) == 10
    assert left(*finished, *[Timing("b", 5)] * 4, slots=2) == 10


def test_no_time_is_given_before_a_job_has_shown_the_machines_speed():
    prepared = {0: Timing("prepare", 900, 1, 0), 1: Timing("clean", 1, 2, 0)}
    assert not is_measured(prepared | {2: Timing("train", 50_000, 3)})
    assert is_measured(prepared | {2: Timing("train", 50_000, 5, 600)})


def test_one_long_job_is_not_shared_among_cores():
    assert left(Timing("train", 10, 20, 580), Timing("score", 1), slots=8) == 580


def test_a_job_past_its_estimate_still_has_time_left():
    assert left(Timing("train", 10, 100)) > 0


def test_a_jobs_own_report_is_read_back(tmp_path, monkeypatch):
    clock = iter([0, 4000])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setattr(progress, "log", logging.Logger("job"))
    monkeypatch.setattr(logging, "raiseExceptions", True)
    job_log.start(progress.log, tmp_path / "log")
    progress.log.warning("Mind this.")
    steps = progress.progress("Training", 3)
    next(steps), next(steps)
    assert job_log.seconds_left(tmp_path / "log") == pytest.approx(8000, abs=30)
    assert job_log.warnings(tmp_path / "log") == ["Mind this."]
