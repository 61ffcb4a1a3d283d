"""The terminal of `trapvine run`: a Snakemake logger that shows one line of progress.

Snakemake still writes its full log to a file.
"""

import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry
from tqdm import tqdm

from trapvine.workflow import job_log
from trapvine.workflow.time_left import Timing, is_measured, seconds_left

_SHOWN_WARNINGS = 10
_LINES_WITHOUT_TERMINAL = 10
# Snakemake's notes that a user needs. It gives them no event, so they go by their first words.
_NOTES = ("Nothing to be done", "Terminating processes", "Will exit after", "SLURM run ID")
# Its messages that tell a user nothing, or say again that a job failed. The causes come last.
_NOISE = (
    *("Assuming unrestricted", "CalledProcessError", "Cannot restore", "Restored previous"),
    *("Exiting because a job", "At least one job did not"),
)
_LOG_FILE = "Complete log(s): "

Estimator = Callable[[], float]
_planned: dict[int, tuple[str, Estimator]] = {}


def install() -> str:
    """Make this module a logger plugin of Snakemake, and return its name for --logger."""
    LoggerPluginRegistry().register_plugin("trapvine", sys.modules[__name__])
    os.environ[job_log.QUIET_VARIABLE] = "1"
    return "trapvine"


def expect(jobs: Mapping[int, tuple[str, Estimator]]) -> None:
    """Give each job's rule and estimated seconds, by its id. No event announces them."""
    _planned.update(jobs)


@dataclass
class _Started:
    rule: str
    log: Path | None
    began: float
    ended: float | None = None


class LogHandler(LogHandlerBase):
    writes_to_stream = has_filter = has_formatter = True
    writes_to_file = needs_rulegraph = False

    def __post_init__(self) -> None:
        self._executing = False
        self._began = time.time()
        self._jobs: dict[int, _Started] = {}
        self._estimates: dict[int, float] = {}
        self._done = self._total = self._slots = self._lines = 0
        self._said: set[str] = set()
        self._line_is_open = False
        self._ended = threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        event, message = getattr(record, "event", None), record.getMessage()
        fields = vars(record)
        if any(words in message for words in _NOISE):
            return
        if event == LogEvent.WORKFLOW_STARTED:
            self._executing = True
        elif not self._executing:  # --unlock, --report and the like
            self._say(message)
        elif event == LogEvent.RUN_INFO:
            self._total = fields["stats"]["total"]
            if sys.stderr.isatty():
                threading.Thread(target=self._keep_drawing, daemon=True).start()
        elif event == LogEvent.JOB_INFO:
            self._start(fields)
        elif event == LogEvent.JOB_FINISHED:
            self._finish(fields["job_id"])
        elif event == LogEvent.JOB_ERROR:
            self._jobs.pop(fields["jobid"], None)
            self._warn(f"A job of {fields['rule_name']} failed. {fields['rule_msg'] or ''}")
        elif message.startswith(_LOG_FILE):
            self._ended.set()
            took = tqdm.format_interval(time.time() - self._began)
            log = os.path.relpath(message.removeprefix(_LOG_FILE))
            if self._total > 1 or any(job.log for job in self._jobs.values()):
                self._say(f"Ran {self._done} of {self._total} jobs in {took}. Full log: {log}")
        elif message.startswith(_NOTES) or record.levelno >= logging.ERROR:
            self._say(message)
        elif record.levelno == logging.WARNING:
            self._warn(message)

    def close(self) -> None:
        with self.lock:  # type: ignore[union-attr]
            self._ended.set()
            self._clear_line()
        super().close()

    def _start(self, job: dict[str, Any]) -> None:
        log = Path(job["log"][0]) if job["log"] else None
        self._jobs[job["jobid"]] = _Started(job["rule_name"], log, time.time())
        self._slots = max(self._slots, len(self._running()))
        if not job["output"] and job["input"] and job["rule_name"] != "all":  # a named target
            first, *others = job["input"]
            self._say(f"Built {first}" + (f" and {len(others)} more." if others else ""))

    def _finish(self, number: int) -> None:
        job = self._jobs[number]
        job.ended, self._done = time.time(), self._done + 1
        for warning in job_log.warnings(job.log) if job.log else []:
            self._warn(f"{job.rule}: {warning}")
        if job.rule == "prepare":  # the data's size is known now
            self._estimates.clear()
        due = self._done * _LINES_WITHOUT_TERMINAL // self._total
        if not sys.stderr.isatty() and self._lines < due and self._done < self._total:
            self._lines = due
            self._say(self._status())

    def _running(self) -> list[_Started]:
        return [job for job in self._jobs.values() if not job.ended]

    def _timing(self, number: int) -> Timing:
        rule, estimate = _planned[number]
        if number not in self._estimates:
            self._estimates[number] = estimate()
        if not (job := self._jobs.get(number)):
            return Timing(rule, self._estimates[number])
        left = 0 if job.ended else job_log.seconds_left(job.log) if job.log else None
        return Timing(rule, self._estimates[number], (job.ended or time.time()) - job.began, left)

    def _status(self) -> str:
        status = (
            f"{self._done}/{self._total} jobs, {tqdm.format_interval(time.time() - self._began)}"
        )
        # Until then, the estimates rest on a stand-in for the data and on no measurement.
        timings = {job: self._timing(job) for job in list(_planned)} if self._done else {}
        if is_measured(timings):
            left = seconds_left(timings, self._slots)
            status += f", about {tqdm.format_interval(left)} left"
        rules = ", ".join(dict.fromkeys(job.rule for job in self._running()))
        return f"{status}: {rules}" if rules else status

    def _keep_drawing(self) -> None:
        while not self._ended.wait(1):
            with self.lock:  # type: ignore[union-attr]
                if not self._ended.is_set():
                    bar = tqdm.format_meter(self._done, self._total, 0, bar_format="|{bar:16}| ")
                    line = (bar + self._status())[: shutil.get_terminal_size().columns - 1]
                    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
                    self._line_is_open = True

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            if len(self._said) <= _SHOWN_WARNINGS:
                self._say(message.strip())
            elif len(self._said) == _SHOWN_WARNINGS + 1:
                self._say("Further warnings are only in the logs.")

    def _say(self, message: str) -> None:
        self._clear_line()
        print(message, file=sys.stderr, flush=True)

    def _clear_line(self) -> None:
        if self._line_is_open:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._line_is_open = False
