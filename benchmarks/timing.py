"""Time two ways of doing one job, and print the outcome as a table's row."""

import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

T = TypeVar("T")

HEADER = (
    "| Work | Input | trapvine | Peer | Times as fast | Target | Result: ours, the peer's |\n"
    "| --- | --- | --- | --- | --- | --- | --- |"
)


@dataclass(frozen=True)
class Comparison:
    work: str
    input: str
    seconds: float
    peer: str
    peer_seconds: float
    # The least ratio of the peer's time to ours that meets the target.
    target: float | None
    result: str
    as_good: bool
    # Whether the peer was stopped before it got there.
    unfinished: bool = False

    def __str__(self) -> str:
        ratio, over = self.peer_seconds / self.seconds, "over " * self.unfinished
        cells = (
            self.work,
            self.input,
            _duration(self.seconds),
            f"{self.peer}, {over}{_duration(self.peer_seconds)}",
            f"{over}{ratio:.3g}",
            f"{round(self.target, 2):g}" + " **missed**" * (ratio < self.target)
            if self.target
            else "",
            self.result + " **WORSE**" * (not self.as_good),
        )
        return f"| {' | '.join(cells)} |"


def shown(row: Comparison) -> Comparison:
    print(row, flush=True)
    return row


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def clock() -> float:
    """On one CPU thread this is CPU time, which other work on the machine disturbs less."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        return time.process_time()
    return time.perf_counter()


def timed(work: Callable[[], T], budget: float = 2) -> tuple[float, T]:
    """The least time of as many runs as start within `budget` seconds, and the last result."""
    times: list[float] = []
    while not times or sum(times) < budget:
        start = clock()
        result = work()
        times.append(clock() - start)
    return min(times), result


@contextmanager
def time_limit(minutes: float) -> Iterator[None]:
    """Exit with 2 after so long. The rows that were printed by then stand."""

    def stop(*_: object) -> None:
        print(f"Stopped after {minutes:g} minutes. Raise --minutes, or lower --epochs or --images.")
        sys.exit(2)

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 60 * minutes)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
