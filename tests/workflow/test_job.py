"""A script under `run`, started as a rule starts it."""

import json
import os
import pty
import resource
import subprocess
import sys
import termios
from types import SimpleNamespace

import numpy as np
import pytest

from trapvine.core import artifacts
from trapvine.workflow.failures import explain

SCRIPT = """
import time
from pathlib import Path
import numpy as np
from trapvine.core import artifacts
from trapvine.core import progress
from trapvine.workflow.job import Job, run

def main(job: Job, size: int, out: Path):
    {body}

run(main)
"""
WRITE = "artifacts.write_arrays(out, {'zeros': np.zeros(size)})"


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(body, *arguments, spec=None, **options):
        (tmp_path / "script.py").write_text(SCRIPT.format(body=body))
        command = [sys.executable, "script.py", "--spec", json.dumps({"size": 9} | (spec or {}))]
        command += ["--output", "out", "out/result.safetensors", "--log", "job.log", *arguments]
        return subprocess.run(command, **({"stderr": subprocess.PIPE, "text": True} | options))

    return run


def explained():
    return explain([SimpleNamespace(name="rule", log=["job.log"])])


def test_a_full_disk_is_named_and_leaves_nothing(job, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    done = job(WRITE, spec={"size": 10_000}, preexec_fn=limit)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Could not write out/result.safetensors")
    assert "File too large" in explained()
    assert not any((tmp_path / "out").iterdir())


def test_a_bug_is_summed_up_in_one_line(job):
    assert "Traceback" in job("1 / 0").stderr
    assert explained() == "rule failed: ZeroDivisionError: division by zero\n  Log: job.log"


def test_a_job_that_was_killed_still_gets_an_entry(job):
    job("import os; os.kill(os.getpid(), 9)")
    assert "killed" in explained()


def test_a_checkpoint_belongs_to_its_settings_code_and_inputs(job, tmp_path):
    body = """with job.resumable() as checkpoint:
        print(bool(checkpoint.load()))
        checkpoint.offer(lambda: {'step': np.ones(1)})
        raise SystemExit"""

    def resumes(data=0, **spec):
        artifacts.write_arrays(tmp_path / "data.safetensors", {"data": np.array(data)})
        arguments = ["--checkpoint-seconds", "0", "--input", "data", "data.safetensors"]
        return job(body, *arguments, spec=spec, stdout=subprocess.PIPE).stdout == "True\n"

    assert not any([resumes(), resumes(size=1), resumes(code="edited"), resumes(data=1)])
    assert resumes()


def test_progress_is_a_bar_on_a_terminal_and_lines_in_the_log(job, tmp_path):
    body = """progress.LOG_EVERY_SECONDS = progress._QUIET_SECONDS = 0.01
    for _ in progress.progress('counting', 5, start=2): time.sleep(0.11)"""
    assert job(body).stderr == ""
    assert "counting: 4 of 5, 00:0" in (tmp_path / "job.log").read_text()

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    job(body, stderr=terminal, check=True)
    shown = os.read(screen, 10_000).decode()
    os.close(terminal)
    os.close(screen)
    assert "counting:  80%|" in shown
    assert "4/5 [00:0" in shown
