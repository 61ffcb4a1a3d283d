"""The shipped profile on a real Slurm, which tests/cluster/run starts."""

import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from live_runs import (
    MODEL,
    ONE_CLASSIFIER,
    SLOW_NETWORK,
    TRAINING_LOG,
    checkpoints,
    last_lines,
    site_profile,
    slow_down,
    started,
)
from workflow_support import snakemake, write_config

from trapvine.core import artifacts

pytestmark = pytest.mark.skipif(
    not os.environ.get("TRAPVINE_TEST_CLUSTER"), reason="tests/cluster/run starts its Slurm"
)

# GPUs are still asked for, but the fake one cannot compute.
FORCED_TO_CPU = os.environ | {"TRAPVINE_DEVICE": "cpu"}


def on_slurm(folder, max_minutes):
    site = {"slurm_partition": "cpu", "site_gpu_partition": "gpu", "site_gpu_type": "fake"}
    profile = site_profile(folder, site_max_minutes=max_minutes, **site)
    return ["--profile", profile, "--slurm-init-seconds-before-status-checks", "1"]


def submitted(folder):
    """What Slurm knows of each job from `folder`, oldest first."""
    lines = subprocess.check_output(["scontrol", "--oneliner", "show", "job"], text=True)
    jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines.splitlines()]
    return [
        SimpleNamespace(
            id=job["JobId"],
            rule=re.match(r"rule_(\w+?)(_wildcards|$)", job["Comment"])[1],
            state=job["JobState"],
            partition=job["Partition"],
            gpus=job.get("TresPerJob"),
            megabytes=int(job["MinMemoryNode"].replace("M", "")),
            minutes=int(job["TimeLimit"].split(":")[1]),
            restarts=int(job["Restarts"]),
        )
        for job in sorted(jobs, key=lambda job: int(job.get("JobId", 0)))
        if job.get("WorkDir") == str(folder)
    ]


def trainings(folder):
    return [job for job in submitted(folder) if job.rule == "train_classifier"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A whole study, during which training is cancelled and the configuration is edited."""
    folder = tmp_path_factory.mktemp("study")
    write_config(folder, ONE_CLASSIFIER)
    (folder / "slow_network.py").write_text(SLOW_NETWORK)
    slow_down(folder, 2)
    with started(folder, *on_slurm(folder, 15), env=FORCED_TO_CPU) as run:
        run.wait_until(lambda: checkpoints(folder))
        write_config(folder, ONE_CLASSIFIER, {"tmm": {"fpr": 0.2}})
        subprocess.run(["scancel", trainings(folder)[0].id], check=True)
        run.wait_until(lambda: trainings(folder)[0].state == "CANCELLED", pause=1)
        slow_down(folder, 0)
        run.ends()
    write_config(folder, ONE_CLASSIFIER)
    return folder


@pytest.fixture
def untrained(study, tmp_path):
    """The study without its model."""
    folder = shutil.copytree(study, tmp_path / "copy")
    shutil.rmtree(folder / "results/trained")
    (folder / MODEL).unlink()
    return folder


def test_only_jobs_that_gain_get_a_gpu_and_tiny_ones_stay_local(study):
    gpu = ("gpu", "gres:gpu:fake:1")
    assert {job.rule: (job.partition, job.gpus) for job in submitted(study)} == {
        "prepare": ("cpu", None),
        **dict.fromkeys(["train_classifier", "calibrate", "attack"], gpu),
        **dict.fromkeys(["score_clean", "score_harmless", "score_attack"], gpu),
    }
    for made_locally in "tables/detection.parquet", "guards/digits/tmm-o", "report.html":
        assert (study / "results" / made_locally).exists()


def test_requests_follow_the_prepared_size_and_grow_on_a_retry_up_to_the_limit(study):
    first, second = trainings(study)
    # 3,000 MB for torch and 0.3 MB of images; the size assumed before `prepare` adds 184 MB.
    assert (first.megabytes, second.megabytes) == (3001, 6002)
    assert (first.minutes, second.minutes) == (11, 15)


def test_cancelled_training_resumes(study):
    assert [job.state for job in trainings(study)] == ["CANCELLED", "COMPLETED"]
    assert "Resuming from" in (study / TRAINING_LOG).read_text()
    assert not checkpoints(study)


def test_jobs_keep_the_settings_that_the_run_began_with(study):
    detector = (study / MODEL).parent / "detectors/tmm-o.safetensors"
    assert artifacts.read_header(detector)["provenance"]["settings"]["fpr"] == 0.05
    assert "Nothing to be done" in snakemake(study, "--dry-run")


def test_training_outlasts_the_time_limit_without_a_retry(study, untrained):
    slow_down(untrained, 2)
    arguments = [MODEL, *on_slurm(untrained, 1), "--retries", "0"]
    with started(untrained, *arguments, env=FORCED_TO_CPU) as run:
        run.wait_until(lambda: any(job.restarts for job in trainings(untrained)), pause=1)
        slow_down(untrained, 0)
        run.ends()
    [job] = trainings(untrained)
    assert (job.minutes, job.state) == (1, "COMPLETED")
    assert "Resuming from" in (untrained / TRAINING_LOG).read_text()
    assert (untrained / MODEL).read_bytes() == (study / MODEL).read_bytes()


def test_training_that_is_preempted_and_cancelled_is_submitted_again(tmp_path):
    write_config(tmp_path, ONE_CLASSIFIER)
    (tmp_path / "slow_network.py").write_text(SLOW_NETWORK)
    slow_down(tmp_path, 2)
    with started(tmp_path, MODEL, *on_slurm(tmp_path, 15), env=FORCED_TO_CPU) as run:
        run.wait_until(lambda: checkpoints(tmp_path), pause=0.5)
        urgent = ["sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=:"]
        subprocess.run(urgent, check=True)
        run.wait_until(lambda: trainings(tmp_path)[0].state == "PREEMPTED", pause=1)
        slow_down(tmp_path, 0)
        run.wait_until(lambda: trainings(tmp_path)[1:], pause=1, seconds=150)
        run.ends()
    assert [job.state for job in trainings(tmp_path)] == ["PREEMPTED", "COMPLETED"]
    assert "Resuming from" in (tmp_path / TRAINING_LOG).read_text()


def failure_on_slurm(folder, env):
    arguments = [MODEL, *on_slurm(folder, 15), "--retries", "0"]
    terminal = snakemake(folder, *arguments, succeeds=False, env=env, timeout=600)
    assert not (folder / MODEL).exists()
    return last_lines(terminal)


def test_a_gpu_job_that_sees_no_gpu_fails_clearly(untrained):
    ending = failure_on_slurm(untrained, os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert "train_classifier failed: This job should run on a GPU" in ending


def test_a_job_that_slurm_ends_shows_slurms_reason(untrained):
    (untrained / "slow_network.py").write_text(
        "import os, signal, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_DFL)\n"
        "os.system('scancel $SLURM_JOB_ID')\n"
        "time.sleep(60)\n"
    )
    assert re.search("failed: slurmstepd.*CANCELLED", failure_on_slurm(untrained, FORCED_TO_CPU))
