"""Compare `trapvine.evaluate` with the published AutoAttack, in float32 on one thread.

    python benchmarks/robustness.py DATA WORK

DATA holds the folders cifar10, flowers, gtsrb, mnist and svhn. WORK keeps the trained models and
AutoAttack's result for each image, so a second run repeats only trapvine's side.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pyautoattack import AutoAttack
from robustness_models import HELD_OUT, TUNED_ON, Subject
from torch import Tensor, nn

import trapvine
from trapvine.compute.device import reuse_freed_memory
from trapvine.models.inference import folded

HEADER = (
    "| Model | Budget | Images | Accuracy | Robust: AutoAttack, ours | Broken only by: it, us "
    "| Passes an image: its, ours | Fewer passes | Less CPU time |\n" + "| --- " * 9 + "|"
)


@dataclass(frozen=True)
class Run:
    robust: list[bool]
    forward: int
    backward: int
    cpu_seconds: float

    @property
    def passes(self) -> float:
        """For each image, with a forward and a backward pass as one each."""
        return (self.forward + self.backward) / len(self.robust)


class Counted(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.forwards, self.backwards = model, 0, 0

    def forward(self, images: Tensor) -> Tensor:
        logits = self.model(images)
        self.forwards += len(images)
        if logits.requires_grad:
            logits.register_hook(self._count_backward)
        return logits

    def _count_backward(self, gradient: Tensor) -> None:
        self.backwards += len(gradient)


def measured(model: nn.Module, evaluation: Callable[[nn.Module], Tensor]) -> Run:
    counted, start = Counted(model).eval(), time.process_time()
    robust = evaluation(counted)
    return Run(robust.tolist(), counted.forwards, counted.backwards, time.process_time() - start)


def theirs(subject: Subject, images: Tensor, labels: Tensor, model: nn.Module) -> Tensor:
    norm = subject.norm.capitalize()
    attack = AutoAttack(model, norm=norm, eps=subject.eps, seed=0, version="standard")
    # Its authors ask for this on a model with fewer than ten classes.
    targets = min(9, model(images[:1]).shape[1] - 1)
    attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = targets
    attacked, _ = attack.run_standard_evaluation(images, labels)
    return model(attacked).argmax(1) == labels


def ours(subject: Subject, images: Tensor, labels: Tensor, model: nn.Module) -> Tensor:
    return trapvine.evaluate(model, (images, labels), subject.eps, subject.norm).robust


def row(name: str, subject: Subject, sources: Path, work: Path) -> str:
    data, model = subject.load(sources, work)
    rows = np.random.default_rng(0).permutation(data.split("test"))[: subject.images]
    case = subject, torch.from_numpy(data.floats(rows)), torch.from_numpy(data.labels[rows])
    # Both sides get the same network, in the memory layout that AutoAttack was written for.
    model = folded(model).to(memory_format=torch.contiguous_format)
    cache = work / f"{name}, {subject.norm} {subject.eps:.4g}, {len(rows)} images.json"
    if not cache.exists():
        cache.write_text(json.dumps(asdict(measured(model, partial(theirs, *case)))))
    peer, own = Run(**json.loads(cache.read_text())), measured(model, partial(ours, *case))
    extra = np.array(own.robust, int) - peer.robust
    cells = (
        name + " (held out)" * (name in HELD_OUT),
        f"{subject.norm} {subject.eps:.3g}",
        f"{len(rows):,}",
        f"{100 * (model(case[1]).argmax(1) == case[2]).float().mean():.1f}",
        f"{100 * np.mean(peer.robust):.1f}, {100 * np.mean(own.robust):.1f}",
        f"{(extra > 0).sum()}, {(extra < 0).sum()}",
        f"{peer.passes:,.0f}, {own.passes:,.0f}",
        f"{peer.passes / own.passes:.0f}x",
        f"{peer.cpu_seconds / own.cpu_seconds:.0f}x",
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, metavar="DATA")
    parser.add_argument("work", type=Path, metavar="WORK")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    reuse_freed_memory()
    print(HEADER)
    for name, subject in (TUNED_ON | HELD_OUT).items():
        print(row(name, subject, arguments.sources, arguments.work), flush=True)
