import signal
import time

import numpy as np
import pytest
import torch
from torch import nn

from trapvine.compute import checkpoints
from trapvine.compute.checkpoints import Checkpoint, Interrupted, OutOfTime
from trapvine.config.training import Training
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.training.loop import train


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def state():
    return {"step": np.array(7)}


def trained(checkpoint=None, spoil=lambda loss, model: loss, optimizer="adamw"):
    """Nine steps, with batch norm, dropout and the channels-last layout."""
    torch.manual_seed(0)
    images = torch.rand(10, 2, 5, 5)
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Dropout())
    model.to(memory_format=torch.channels_last)

    def loss(rows):
        return spoil((model(images[rows]) - 1).square().mean(), model)

    train(
        model,
        loss,
        10,
        Training(epochs=3, batch_size=4, schedule="cosine", optimizer=optimizer),
        0,
        checkpoint,
    )
    return model.state_dict()


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_training_that_stops_after_every_step_ends_the_same(path, optimizer):
    for step in range(1, 10):
        with pytest.raises(OutOfTime):
            trained(Checkpoint(path, deadline=0), optimizer=optimizer)
        assert artifacts.read_arrays(path)["loop/step"] == step
    resumed, whole = (trained(each, optimizer=optimizer) for each in (Checkpoint(path), None))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda loss, model: loss * torch.nan,
        lambda loss, model: loss + (0 * model[0].bias.sum()).sqrt(),  # only its gradient is NaN
    ],
)
def test_nan_is_an_error_and_is_never_saved(path, spoil):
    with pytest.raises(TrapvineError, match="Lower learning_rate"):
        trained(Checkpoint(path, every_seconds=0), spoil)
    assert not path.exists()


def test_training_out_of_memory_names_the_setting():
    def spoil(*_):
        raise torch.OutOfMemoryError

    with pytest.raises(TrapvineError, match=r"Lower batch_size \(now 4\)"):
        trained(spoil=spoil)


def test_saves_by_time(path):
    checkpoint = Checkpoint(path, every_seconds=3600)
    checkpoint.offer(state)
    assert not path.exists()
    checkpoint.every_seconds = 0
    checkpoint.offer(state)
    assert checkpoint.load() == state()


def test_another_jobs_checkpoint_is_not_resumed_even_under_this_name(path, as_job):
    as_job("theirs")
    Checkpoint(path, every_seconds=0).offer(state)
    assert Checkpoint(path).load() == state()
    as_job("ours")
    assert Checkpoint(path).load() == {}


def test_a_truncated_checkpoint_is_refused(path):
    Checkpoint(path, every_seconds=0).offer(state)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(TrapvineError, match=r"cut short.*delete it"):
        Checkpoint(path).load()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_waits_for_the_end_of_a_short_step(path, stop):
    handler = signal.getsignal(stop)
    with Checkpoint(path).catching_signals() as checkpoint:
        checkpoint.offer(state)
        signal.raise_signal(stop)
        assert not path.exists()
        with pytest.raises(Interrupted):
            checkpoint.offer(state)
    assert Checkpoint(path).load() == state()
    assert signal.getsignal(stop) == handler


def test_long_steps_are_each_saved_so_a_signal_need_not_wait(path, monkeypatch):
    monkeypatch.setattr(checkpoints, "LONG_STEP_SECONDS", 0)
    with Checkpoint(path).catching_signals() as checkpoint:
        checkpoint.offer(state)
        with pytest.raises(Interrupted):
            signal.raise_signal(signal.SIGTERM)
    assert Checkpoint(path).load() == state()


def test_stops_when_another_step_would_pass_the_deadline(path):
    checkpoint = Checkpoint(path)
    time.sleep(0.2)
    checkpoint.deadline = time.time() + 0.15
    with pytest.raises(OutOfTime):
        checkpoint.offer(state)
    assert path.exists()


def test_a_gradient_from_before_training_has_no_effect():
    weights = []
    for left_over in None, torch.full((1, 2), 100.0):
        torch.manual_seed(0)
        model, images = nn.Linear(2, 1), -torch.rand(4, 2)
        model.weight.grad = left_over
        train(model, lambda rows, m=model, x=images: m(x[rows]).sum(), 4, Training(epochs=2), 0)
        weights.append(model.weight)
    assert weights[0].equal(weights[1])
