"""Progress with time left: a bar on a terminal, and periodic lines in the log."""

import logging
import time
from collections.abc import Iterator

from tqdm import tqdm

LOG_EVERY_SECONDS = 15
_QUIET_SECONDS = 5

log = logging.getLogger("trapvine")


def progress(label: str, total: int, start: int = 0) -> Iterator[int]:
    """Count from `start` up to `total`, reporting on the way."""
    began = time.monotonic()
    next_line = began + _QUIET_SECONDS
    steps = range(start, total)
    for step in tqdm(
        steps, label, total, initial=start, disable=None, leave=False, delay=_QUIET_SECONDS
    ):
        yield step
        now = time.monotonic()
        if now >= next_line:
            next_line, done = now + LOG_EVERY_SECONDS, step + 1
            left = (now - began) / (done - start) * (total - done)
            log.info("%s: %d of %d, %s left", label, done, total, tqdm.format_interval(left))
