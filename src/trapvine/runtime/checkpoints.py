"""Decide when a long job saves its state, and when it has to stop."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trapvine import artifacts
from trapvine.errors import TrapvineError
from trapvine.runtime.progress import log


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
    _stopping: bool = False

    def load(self) -> dict[str, np.ndarray]:
        """The saved state, or nothing."""
        if not self.path.exists():
            return {}
        log.info("Resuming from %s", self.path)
        return artifacts.read_arrays(self.path)

    def offer(self, state: Callable[[], Mapping[str, Any]]) -> None:
        """Call between steps: saves `state()` when that is due, and raises if the job must stop."""
        out_of_time = time.time() >= self.deadline
        stopping = self._stopping  # read once: a signal may arrive at any line
        if out_of_time or stopping or time.monotonic() - self._saved_at >= self.every_seconds:
            artifacts.write_arrays(self.path, state())
            self._saved_at = time.monotonic()
        if stopping:
            raise Interrupted("Stopped by a signal. Progress is saved: run again to continue.")
        if out_of_time:
            raise OutOfTime("Reached the run-time limit. Progress is saved.")

    @contextmanager
    def catching_signals(self) -> Iterator["Checkpoint"]:
        """Defer SIGTERM and Ctrl-C to the next `offer`."""

        def request_stop(*_: object) -> None:
            self._stopping = True

        before = {
            stop: signal.signal(stop, request_stop) for stop in (signal.SIGTERM, signal.SIGINT)
        }
        try:
            yield self
        finally:
            for stop, handler in before.items():
                signal.signal(stop, handler)
