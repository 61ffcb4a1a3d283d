"""Decide when a long job saves its state, and when it has to stop."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log

# Slurm kills a job 30 s after it asks it to stop, so a step this long cannot be waited for.
LONG_STEP_SECONDS = 10
_OUT_OF_TIME = "Reached the run-time limit. Progress is saved."
_STOPPED = "Stopped by a signal. Progress is saved: run again to continue."


class Interrupted(TrapvineError):
    """The job was told to stop, and has saved its state."""


class OutOfTime(Interrupted):
    """The job reached its run-time limit, and has saved its state."""


@dataclass
class Checkpoint:
    """One job's saved state. `path` holds the hash of its settings, data and code."""

    path: Path
    every_seconds: float = 60
    deadline: float = float("inf")  # on the clock of `time.time`
    _saved_at: float = field(default_factory=time.monotonic)
    _offered_at: float = field(default_factory=time.monotonic)
    _unsaved: bool = False
    _stopping: bool = False

    def load(self) -> dict[str, np.ndarray]:
        """The saved state, or nothing."""
        if not made_by_this_job(self.path):
            return {}
        log.info("Resuming from %s", self.path)
        return artifacts.read_arrays(self.path)

    def offer(self, state: Callable[[], Mapping[str, Any]]) -> None:
        """Call between steps: saves `state()` when that is due, and raises if the job must stop."""
        self._unsaved = True
        step_seconds = time.monotonic() - self._offered_at
        out_of_time = time.time() + step_seconds >= self.deadline  # the next step would not fit
        due = time.monotonic() - self._saved_at >= self.every_seconds
        if self._stopping or out_of_time or due or step_seconds >= LONG_STEP_SECONDS:
            artifacts.write_arrays(self.path, state())
            self._saved_at, self._unsaved = time.monotonic(), False
            if self._stopping:
                raise Interrupted(_STOPPED)
            if out_of_time:
                raise OutOfTime(_OUT_OF_TIME)
        self._offered_at = time.monotonic()

    def part(self, number: int, work: Callable[[], Mapping[str, Any]]) -> Path:
        """The file that holds the result of `work`, which runs unless an earlier try saved that.

        This suits a job that only adds to its result: no part is written twice.
        """
        path = self.path.with_suffix(f".{number}.safetensors")
        if made_by_this_job(path):
            log.info("Resuming from %s", path)
        else:
            artifacts.remove_leftovers(path)
            started = time.time()
            artifacts.write_arrays(path, work())
            if 2 * time.time() - started >= self.deadline:  # the next part would not fit
                raise OutOfTime(_OUT_OF_TIME)
        return path

    def remove(self) -> None:
        for path in self.path, *self.path.parent.glob(f"{self.path.stem}.*.safetensors"):
            path.unlink(missing_ok=True)

    @contextmanager
    def catching_signals(self) -> Iterator["Checkpoint"]:
        """Defer SIGTERM and Ctrl-C to the next `offer`, if there are finished steps to save."""

        def request_stop(*_: object) -> None:
            self._stopping = True
            if not self._unsaved:
                raise Interrupted(_STOPPED)

        before = {
            stop: signal.signal(stop, request_stop) for stop in (signal.SIGTERM, signal.SIGINT)
        }
        try:
            yield self
        finally:
            for stop, handler in before.items():
                signal.signal(stop, handler)


def made_by_this_job(path: Path) -> bool:
    """Whether `path` exists, and a job with the same settings, code and inputs wrote it."""
    if not path.exists():
        return False
    theirs, ours = artifacts.read_header(path)["provenance"] or {}, artifacts.provenance.get() or {}
    if theirs.get("key") != ours.get("key"):
        log.warning("Ignoring %s: other settings, code or data made it.", path)
        return False
    return True
