"""Run attacks against a classifier, and keep the queries that a monitor would have seen."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from art.attacks.evasion import HopSkipJump
from art.estimators.classification import BlackBoxClassifier
from scipy.fft import idctn
from torch import Tensor

from trapvine.attacks.autoattack import _square
from trapvine.attacks.defence import Defence
from trapvine.attacks.interface import Task, Victim, margin_loss
from trapvine.config.registry import ATTACKS
from trapvine.core.plugins import resolve

SUITE = (
    *("pgd", "cw", "deepfool", "pixle", "autoattack"),
    *("margin", "selective", "orthogonal", "low-frequency", "query"),
)
_NES_PAIRS, _NES_STEP_SHARE = 10, 0.25

Noise = Callable[[tuple[int, ...]], Tensor]


@dataclass
class Log:
    """One image's attack."""

    count: int = 0
    first_queries: list[Tensor] = field(default_factory=list)
    # The number of the first query within the budget that got a wrong class.
    success: int | None = None


class _OutOfQueriesError(Exception):
    pass


def logs(name: str, defence: Defence, task: Task, queries: int, kept: int) -> list[Log]:
    """Attack until an image has had so many `queries`, and keep the first `kept` of each."""
    if name == "HopSkipJump":
        return [_logs(_hop_skip_jump, defence, each, queries, kept)[0] for each in singly(task)]
    if name in SUITE:
        entry = ATTACKS[name]
        task = task if entry.bounded else Task(task.images, task.labels, None, None)
        return _logs(partial(resolve(entry.code), **entry.options), defence, task, queries, kept)
    return _logs({"Square": _stock_square, "NES": nes}[name], defence, task, queries, kept)


def nes_log(defence: Defence, task: Task, queries: int, sigma: float, noise: Noise) -> Log:
    """For a task of one image, with every query kept."""
    return _logs(partial(nes, sigma=sigma, noise=noise), defence, task, queries, queries)[0]


def singly(task: Task) -> Iterator[Task]:
    for image, label in zip(task.images.split(1), task.labels.split(1), strict=True):
        yield Task(image, label, None, task.eps)


def _logs(attack: Callable, defence: Defence, task: Task, queries: int, kept: int) -> list[Log]:
    found = [Log() for _ in task.images]

    def observe(images: Tensor, logits: Tensor, rows: Tensor | None) -> None:
        rows = torch.arange(len(images)) if rows is None else rows
        within = (images - task.images[rows]).flatten(1).abs().amax(1) <= (task.eps or 1) + 1e-6
        won = within & (logits.argmax(1) != task.labels[rows])
        for row, image, success in zip(rows.tolist(), images.detach(), won.tolist(), strict=True):
            log = found[row]
            log.count += 1
            if log.count <= kept:
                log.first_queries.append(image.clone())
            if success and not log.success:
                log.success = log.count
        if max(log.count for log in found) >= queries:
            raise _OutOfQueriesError

    torch.manual_seed(0)
    np.random.seed(0)
    with suppress(_OutOfQueriesError):
        attack(Victim(defence.model, defence, observer=observe), task)
    return found


@torch.no_grad()
def _stock_square(victim: Victim, task: Task) -> None:
    _square(victim, torch.arange(len(task.images)), task, 5000)


def _hop_skip_jump(victim: Victim, task: Task) -> None:
    def predict(images: np.ndarray) -> np.ndarray:
        logits = victim(torch.tensor(images).float(), torch.zeros(len(images), dtype=torch.long))
        return np.eye(logits.shape[1])[logits.argmax(1).numpy()]

    model = BlackBoxClassifier(predict, victim.model.shape, victim.model.outputs, (0, 1))
    HopSkipJump(model, norm=np.inf, verbose=False).generate(task.images.numpy())


@torch.no_grad()
def nes(victim: Victim, task: Task, sigma: float = 0.001, noise: Noise = torch.randn) -> None:
    """Ilyas et al. 2018: PGD on gradients that are estimated from pairs of noisy queries."""
    attacked, rows = task.images.clone(), torch.arange(len(task.images))
    while len(rows := rows[victim(attacked[rows], rows).argmax(1) == task.labels[rows]]):
        directions = noise((_NES_PAIRS, *attacked[rows].shape))
        probes = (attacked[rows] + sigma * torch.stack([directions, -directions], 1)).clamp(0, 1)
        asked = rows.repeat(2 * _NES_PAIRS)
        losses = margin_loss(victim(probes.flatten(0, 2), asked), task.labels[asked])
        plus, minus = losses.view(_NES_PAIRS, 2, -1, 1, 1, 1).unbind(1)
        step = _NES_STEP_SHARE * task.eps * ((plus - minus) * directions).sum(0).sign()
        change = (attacked[rows] + step - task.images[rows]).clamp(-task.eps, task.eps)
        attacked[rows] = (task.images[rows] + change).clamp(0, 1)


def sketched_noise(shape: tuple[int, ...]) -> Tensor:
    """Grey noise of unit variance, at just those frequencies that the monitor's sketch holds."""
    spectrum = np.zeros((*shape[:-3], 1, *shape[-2:]), np.float32)
    spectrum[..., :12, :12] = torch.randn(spectrum[..., :12, :12].shape).numpy()
    noise = torch.from_numpy(idctn(spectrum, axes=(-2, -1), norm="ortho"))
    return (noise / noise.std()).expand(shape)
