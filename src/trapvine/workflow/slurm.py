"""Carry a Slurm job's work past its run-time limit."""

import math
import os
import subprocess
import time

from trapvine.core.progress import log

# A job stops this long before its limit, or with this share left of a limit that is short.
_SPARE_SECONDS, _SPARE_SHARE = 600, 0.3


def deadline() -> float:
    """When to stop, on the clock of `time.time`. Only Slurm knows when this job began."""
    answer = subprocess.run(
        ["squeue", "--noheader", "--format=%e", "--jobs", os.environ["SLURM_JOB_ID"]],
        env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
        stdout=subprocess.PIPE,
        text=True,
    ).stdout.strip()
    if not answer.isdecimal():
        log.info("Slurm names no end for this job.")
        return math.inf
    end = int(answer)
    return end - min(_SPARE_SECONDS, _SPARE_SHARE * (end - time.time()))


def requeue() -> None:
    """Start this job again. Snakemake only waits for that, so it uses up none of its retries."""
    if subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]]).returncode == 0:
        time.sleep(_SPARE_SECONDS)  # until Slurm ends this process
    log.error("Slurm did not requeue this job, so going on takes a retry.")
