"""Attacks beside stock torchattacks and Foolbox, on the same weights, images and steps."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import foolbox
import numpy as np
import plain
import torch
import torchattacks
from timing import Comparison, timed
from torch import Tensor

from trapvine.attacks.runner import Runner, attack_order
from trapvine.config.cells import CHUNK, Cell
from trapvine.config.registry import ATTACKS, STANDARD_ATTACKS
from trapvine.data.dataset import Dataset
from trapvine.models.classifier import Classifier

Peer = Callable[[Tensor, Tensor], Tensor]

_SUCCESS_SLACK, _LENGTH_SLACK = 0.01, 1.05
_MANY_CLASSES = 43


def compare(
    name: str,
    data: Dataset,
    model: Classifier,
    eps: float,
    count: int,
    attacks: tuple[str, ...] = STANDARD_ATTACKS,
    target: float = 2,
) -> Iterator[Comparison]:
    for attack in attacks:
        # Pixle's success is a matter of luck, and a single point needs many images to show.
        yield from _compare(
            name, data, model, eps, count * (8 if attack == "pixle" else 1), attack, target
        )


def _compare(
    name: str, data: Dataset, model: Classifier, eps: float, count: int, attack: str, target: float
) -> Iterator[Comparison]:
    rows, targets = attack_order(data, 0)
    images = torch.from_numpy(data.floats(rows[: 4 * count])).to(model.device)
    labels = torch.from_numpy(data.labels[rows[: 4 * count]]).to(model.device)
    kept = (model(images).argmax(1) == labels).nonzero()[:count, 0].tolist()
    rows, targets, images, labels = rows[kept], targets[kept], images[kept], labels[kept]

    def outcome(attacked: Tensor) -> tuple[float, float]:
        won = model(attacked).argmax(1) != labels
        success, length = won.float().mean().item(), (attacked - images)[won].flatten(1).norm(dim=1)
        return success, length.mean().item()

    entry, eager = ATTACKS[attack], plain.eager(model)
    budget = eps if entry.bounded else None
    cell = Cell(dataset=name, model="", seed=0, attack=attack, mode="untargeted", eps=budget)

    @cache
    def ours(**changes: int) -> tuple[float, float, float]:
        runner = Runner(cell, entry.model_copy(update={"options": entry.options | changes}), model)
        runner.attack(data, rows[:1], targets[:1])  # it sets itself up on first use
        seconds, found = timed(lambda: runner.attack(data, rows, targets))
        return seconds, *outcome(torch.from_numpy(found["images"]).to(model.device))

    for peer, run in _peers(attack, eager, eps, entry.options).items():
        peer_seconds, attacked = timed(partial(_in_chunks, run, images, labels))
        peer_success, peer_length = outcome(attacked)
        runs: dict[str, dict[str, int]] = {attack: {}}
        if attack == "cw":
            # The peers make one round, and leave it when their batch's cost stalls.
            runs = {
                f"cw, {steps} steps": {"searches": 1, "steps": steps}
                for steps in (_passes(eager, run, images, labels), entry.options["steps"])
            }
        for work, changes in runs.items():
            seconds, success, length = ours(**changes)
            # These two seek the nearest success. A peer that fails often has only the easy ones.
            compared = attack in ("cw", "deepfool") and peer_success >= success
            many = (attack, peer) == ("deepfool", "torchattacks") and model.outputs >= _MANY_CLASSES
            yield Comparison(
                work,
                f"{name}, {len(rows)} images",
                seconds,
                peer,
                peer_seconds,
                10 if many else 5 if attack == "pixle" else target,
                f"{success:.1%} at L2 {length:.2f}, {peer_success:.1%} at {peer_length:.2f}",
                success >= peer_success - _SUCCESS_SLACK
                and not (compared and length > _LENGTH_SLACK * peer_length),
            )


def _in_chunks(run: Peer, images: Tensor, labels: Tensor) -> Tensor:
    torch.manual_seed(0)
    np.random.seed(0)
    with plain.torchs_defaults():
        attacked = torch.cat([*map(run, images.split(CHUNK), labels.split(CHUNK))]).detach()
    # Where Foolbox's CW fails it returns a black image, which must not count as a far success.
    return attacked.where(attacked.amax((1, 2, 3), keepdim=True) > 0, images)


def _passes(model: Classifier, run: Peer, images: Tensor, labels: Tensor) -> int:
    """How often `run` asks `model` about an image, on average."""
    sizes: list[int] = []
    with model.register_forward_hook(lambda _, __, logits: sizes.append(len(logits))):
        _in_chunks(run, images, labels)
    return math.ceil(sum(sizes) / len(images))


def _peers(attack: str, model: Classifier, eps: float, options: dict) -> dict[str, Peer]:
    steps, attacks = options.get("steps"), foolbox.attacks

    def boxed(run: foolbox.Attack, eps: float | None) -> Peer:
        wrapped = foolbox.PyTorchModel(model, (0, 1), model.device)
        return lambda images, labels: run.run(
            wrapped, images, labels, **{"epsilon": eps} if eps else {}
        )

    if attack == "pgd":
        return {
            "torchattacks": torchattacks.PGD(model, eps, options["step_share"] * eps, steps),
            "Foolbox": boxed(attacks.LinfPGD(rel_stepsize=options["step_share"], steps=steps), eps),
        }
    if attack == "fgsm":
        return {
            "torchattacks": torchattacks.FGSM(model, eps),
            "Foolbox": boxed(attacks.FGSM(), eps),
        }
    if attack == "cw":
        c, rate = options["c"], options["step_size"]
        return {
            "torchattacks": torchattacks.CW(model, c, steps=steps, lr=rate),
            "Foolbox": boxed(attacks.L2CarliniWagnerAttack(1, steps, rate, 0, c), None),
        }
    if attack == "deepfool":
        return {
            "torchattacks": torchattacks.DeepFool(model, steps),
            "Foolbox": boxed(attacks.L2DeepFoolAttack(steps=steps), None),
        }
    if attack == "pixle":
        tries = {"restarts": options["restarts"], "max_iterations": options["iterations"]}
        return {"torchattacks": torchattacks.Pixle(model, **tries)}
    stock = torchattacks.AutoAttack(model, eps=eps, n_classes=options["classes"] + 1, seed=0)
    for part in stock._autoattack.attacks[:3]:
        part.steps = steps  # it has no argument for them
    return {"torchattacks": stock}
