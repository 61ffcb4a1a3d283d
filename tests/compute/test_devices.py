import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from trapvine.attacks.runner import Runner
from trapvine.compute import device
from trapvine.compute.checkpoints import Checkpoint, OutOfTime
from trapvine.compute.precision import full_precision
from trapvine.config.cells import CHUNK, Cell
from trapvine.config.registry import ATTACKS, DETECTORS
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import make_detector
from trapvine.evaluation.scores import score_attack
from trapvine.models.classifier import Classifier

COUNT = 2 * CHUNK + 10


@pytest.fixture
def data():
    images = np.random.default_rng(0).integers(0, 256, (COUNT, 1, 8, 8), np.uint8)
    return Dataset(
        images, pd.DataFrame({"label": np.arange(COUNT) % 3, "split": "test"}), [*"abc"], ""
    )


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Classifier("small", 4, (1, 8, 8), [*"abc"], None).eval().requires_grad_(False)


def runner(model, attack):
    cell = Cell(dataset="d", model="m", seed=0, attack=attack, mode="targeted", eps=0.1)
    return Runner(cell, ATTACKS[attack], model)


def limit_memory(model, images):
    def check(_, inputs):
        if len(inputs[0]) > images:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(check)


def test_shards_join_up_to_the_whole(model, data):
    pgd = runner(model, "pgd")  # it starts at random
    whole = pgd.run(data, 0, 4 * CHUNK)
    late, early = pgd.run(data, CHUNK, 4 * CHUNK), pgd.run(data, 0, CHUNK)
    assert sorted(whole["row"]) == list(range(COUNT))
    for name, values in whole.items():
        np.testing.assert_array_equal(np.concatenate([early[name], late[name]]), values)


def test_a_stopped_shard_resumes_and_writes_no_chunk_twice(model, data, tmp_path):
    pgd, state, out = runner(model, "pgd"), tmp_path / "key.safetensors", tmp_path / "a.safetensors"
    written = {}
    for _ in range(0, COUNT, CHUNK):
        with pytest.raises(OutOfTime):
            pgd.write(data, 0, COUNT, Checkpoint(state, deadline=0), out)
        now = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
        assert len(now) == len(written) + 1
        assert written.items() <= now.items()
        written = now
    pgd.write(data, 0, COUNT, Checkpoint(state), out)
    whole = pgd.run(data, 0, COUNT)
    np.testing.assert_equal(artifacts.read_arrays(out), whole)
    np.testing.assert_equal(
        artifacts.read_arrays(out, slice(70, 999)), {name: whole[name][70:] for name in whole}
    )
    Checkpoint(state).remove()
    assert list(tmp_path.iterdir()) == [out]
    pgd.write(data, 4 * CHUNK, 8 * CHUNK, Checkpoint(state), out)  # past the last test image
    assert artifacts.count_rows(out) == 0


def test_out_of_memory_shrinks_and_records_the_batch(model, data):
    def attack_and_score():
        attacked = runner(model, "fgsm").run(data, 0, CHUNK)
        return score_attack([make_detector("none", DETECTORS["none"], model)], attacked)

    roomy = attack_and_score()
    limit_memory(model, 20)
    tight = attack_and_score()
    sizes = ["attack_batch_size", "batch_size"]
    assert (roomy[sizes] >= CHUNK).all(axis=None)
    assert (tight[sizes] == 16).all(axis=None)
    pd.testing.assert_frame_equal(tight.drop(columns=sizes), roomy.drop(columns=sizes))


def test_out_of_memory_on_one_image_is_an_error(model, data):
    limit_memory(model, 0)
    with pytest.raises(TrapvineError, match="Even one image"):
        runner(model, "fgsm").run(data, 0, CHUNK)


def test_a_missing_gpu_is_an_error_only_if_one_was_promised(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in "SLURM_JOB_GPUS", "SLURM_STEP_GPUS":
        monkeypatch.delenv(name, raising=False)
    assert device.choose_device("auto").type == "cpu"
    with pytest.raises(TrapvineError, match="sees none"):
        device.choose_device("cuda")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(TrapvineError, match="sees none"):
        device.choose_device("auto")


def test_jobs_spread_over_the_gpus(monkeypatch, tmp_path):
    current = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(device, "_run_kernels", lambda _: None)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    chosen = [device.choose_device("auto") for _ in range(5)]
    assert [each.index for each in chosen] == [0, 1, 2, 0, 1]
    assert current == chosen


def test_a_gpu_that_runs_no_kernel_is_passed_over(monkeypatch, tmp_path, caplog):
    working = {1}

    def run_kernels(gpu):
        if gpu.index not in working:
            raise RuntimeError("CUDA error: no kernel image is available\nAdvice on debugging")

    monkeypatch.chdir(tmp_path)
    for name in "SLURM_JOB_GPUS", "SLURM_STEP_GPUS":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(device, "_run_kernels", run_kernels)
    assert device.choose_device("auto") == torch.device("cuda", 1)
    working.clear()
    assert device.choose_device("auto").type == "cpu"
    assert "Running on the CPU" in caplog.text and "no kernel image" in caplog.text
    with pytest.raises(TrapvineError, match="cannot run a kernel"):
        device.choose_device("cuda")


def test_the_kernel_probe_passes_on_a_working_device():
    assert device._run_kernels(torch.device("cpu")) == 8


@pytest.mark.parametrize("present", [False, True])
def test_a_gpu_that_torch_does_not_see_is_mentioned(monkeypatch, tmp_path, caplog, present):
    for name in "SLURM_JOB_GPUS", "SLURM_STEP_GPUS":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device, "_DRIVERS", [tmp_path if present else tmp_path / "absent"])
    assert device.choose_device("auto").type == "cpu"
    assert ("This machine has a GPU" in caplog.text) == present


def test_full_precision_lasts_until_the_last_user_leaves(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    first, second = (full_precision(torch.device("cuda")) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)  # as threads do, out of order
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.allow_tf32


def test_full_precision_undoes_a_callers_low_precision():
    matrix = torch.rand(64, 64)
    exact = matrix @ matrix
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16), full_precision(matrix.device):
            assert torch.equal(matrix @ matrix, exact)
        assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_killed_job_frees_its_gpu(tmp_path):
    claim = (
        "import sys, pathlib; from unittest.mock import MagicMock\n"
        "sys.modules['torch'] = MagicMock()  # slow to import\n"
        "from trapvine.compute.device import claim_gpu\n"
        "print(claim_gpu([0, 1], pathlib.Path()), flush=True); input()"
    )
    assert device.claim_gpu([0, 1], tmp_path) == 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", claim], cwd=tmp_path, **pipes) as other:
        assert other.stdout.readline() == b"1\n"
        assert device.claim_gpu([0, 1], tmp_path) == 0
        other.kill()
    assert [device.claim_gpu([0, 1], tmp_path) for _ in range(3)] == [1, 1, 0]
