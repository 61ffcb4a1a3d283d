"""The one training loop, for autoencoders and classifiers alike."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trapvine.compute.checkpoints import Checkpoint
from trapvine.config.training import Training
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import progress
from trapvine.core.seeds import derive_seed
from trapvine.training.muon import Muon

WARM_UP_SHARE = 0.05
# Reading a loss makes a GPU wait, so losses are checked only this often.
_STEPS_BETWEEN_CHECKS = 50
_WATCHES, _LEAST_STEPS_BETWEEN_WATCHES = 8, 100
_OPTIMIZERS = {"adamw": torch.optim.AdamW, "muon": Muon}

BatchLoss = Callable[[Tensor], Tensor]


class Watch(Protocol):
    """Looks at the model now and then and at the end, and may have the schedule start over."""

    restarts: int

    def starts_over(self) -> bool: ...


def train(
    model: nn.Module,
    batch_loss: BatchLoss,
    count: int,
    settings: Training,
    seed: int,
    checkpoint: Checkpoint | None = None,
    watch: Watch | None = None,
) -> None:
    """Minimise `batch_loss`, which is given a batch of positions below `count`, on the CPU.

    The result depends on `seed` alone, however often the run was stopped and resumed.
    `batch_loss` may draw from torch's global generators. The model is left in eval mode.
    """
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    device = parameters[0].device
    optimizer = _OPTIMIZERS[settings.optimizer](
        parameters, weight_decay=settings.weight_decay, fused=True
    )
    steps_per_epoch = math.ceil(count / settings.batch_size)
    total = settings.epochs * steps_per_epoch
    saved = checkpoint.load() if checkpoint else {}
    start = _restore(model, optimizer, saved) if saved else 0
    if watch:
        watch.restarts = int(saved.get("loop/restarts", 0))
    loss_sum = torch.zeros((), device=device)

    def require_finite() -> None:
        # A finite loss can have a gradient that is not.
        moments = [moment for state in optimizer.state.values() for moment in state.values()]
        if (
            not torch.stack([each.sum() for each in (loss_sum, *parameters, *moments)])
            .isfinite()
            .all()
        ):
            raise TrapvineError(
                f"The training loss stopped being finite by step {step + 1} of {total}. "
                f"Lower learning_rate (now {settings.learning_rate:g})."
            )

    def state() -> dict[str, Any]:
        require_finite()
        restarts = {"loop/restarts": np.array(watch.restarts)} if watch else {}
        return _snapshot(model, optimizer, step + 1) | restarts

    def starts_over() -> bool:
        _seed_generators(derive_seed(seed, "watch"), device)
        return bool(watch and watch.starts_over())

    model.train().zero_grad()
    for step in _steps(total, start, starts_over):
        epoch, batch = divmod(step, steps_per_epoch)
        if batch == 0 or step == start:
            order = np.random.default_rng(derive_seed(seed, "epoch", epoch)).permutation(count)
            # Even batches: a last one of a single image would break batch norm.
            batches = torch.from_numpy(order).tensor_split(steps_per_epoch)
        _seed_generators(derive_seed(seed, "step", step), device)
        optimizer.param_groups[0]["lr"] = _learning_rate(settings, (step + 0.5) / total)
        try:
            loss_sum += take_step(batch_loss, batches[batch], optimizer)
        except torch.OutOfMemoryError:
            # A smaller batch would train another model, so that choice is the user's.
            raise TrapvineError(
                f"Training ran out of GPU memory. Lower batch_size (now {settings.batch_size})."
            ) from None
        if step % _STEPS_BETWEEN_CHECKS == 0 or step == total - 1:
            require_finite()
        if checkpoint:
            checkpoint.offer(state)
    model.eval()


def _steps(total: int, start: int, starts_over: Callable[[], bool]) -> Iterator[int]:
    period = max(math.ceil(total / _WATCHES), _LEAST_STEPS_BETWEEN_WATCHES)
    for step in progress("training", total, start):
        # Before the step, so that a run which resumes here asks too.
        if step and step % period == 0 and starts_over():
            break
        yield step
    else:
        if not starts_over():
            return
    yield from _steps(total, 0, starts_over)


def take_step(batch_loss: BatchLoss, positions: Tensor, optimizer: Optimizer) -> Tensor:
    """Nothing in a step may wait for the device: the next one is queued while this one runs."""
    loss = batch_loss(positions)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def _seed_generators(seed: int, device: torch.device) -> None:
    # torch.manual_seed would also queue work for every kind of accelerator, at each step.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def _learning_rate(settings: Training, done: float) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    return settings.learning_rate * min(done / WARM_UP_SHARE, (1 + math.cos(math.pi * done)) / 2)


def _snapshot(model: nn.Module, optimizer: Optimizer, step: int) -> dict[str, Any]:
    state = {f"model/{name}": value.cpu() for name, value in model.state_dict().items()}
    for number, moments in optimizer.state_dict()["state"].items():
        state |= {f"{number}/{name}": value.cpu() for name, value in moments.items()}
    return {**state, "loop/step": np.array(step)}


def _restore(model: nn.Module, optimizer: Optimizer, saved: Mapping[str, np.ndarray]) -> int:
    groups: dict[str, dict[str, Tensor]] = {}
    for key, value in saved.items():
        group, name = key.split("/")
        groups.setdefault(group, {})[name] = torch.from_numpy(value)
    model.load_state_dict(groups.pop("model"))
    step = int(groups.pop("loop")["step"])
    for number, moments in groups.items():
        parameter = optimizer.param_groups[0]["params"][int(number)]
        # The fused kernel walks raw memory, so a moment needs its parameter's layout.
        optimizer.state[parameter] = {
            name: moment.to(parameter.device)
            if name == "step"
            else torch.empty_like(parameter).copy_(moment)
            for name, moment in moments.items()
        }
    return step
