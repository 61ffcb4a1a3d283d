"""Run any attack over test images in fixed chunks, and check what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trapvine.attacks.defence import Defence, averaged_if_random
from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.low_precision import LowPrecisionVictim, low_precision_copy
from trapvine.attacks.query_log import QueryLog, Recorder
from trapvine.compute.batches import in_batches
from trapvine.compute.checkpoints import Checkpoint
from trapvine.config.cells import CHUNK, Cell
from trapvine.config.entries import AttackEntry
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.plugins import resolve
from trapvine.core.progress import progress
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import Dataset
from trapvine.models.classifier import Classifier
from trapvine.models.inference import as_seen_by

_ROUNDING = 1e-6


def attack_order(data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The test rows, and a target class for each. All cells of a seed share them."""
    rng = np.random.default_rng(derive_seed(seed, "attacked"))
    rows, classes = rng.permutation(data.split("test")), len(data.classes)
    return rows, (data.labels[rows] + rng.integers(1, classes, len(rows))) % classes


@dataclass(frozen=True)
class Runner:
    cell: Cell
    entry: AttackEntry
    model: Classifier
    defence: Defence | None = None
    surrogate: Classifier | None = None
    # Each makes a further recorder for a batch of so many images.
    recorders: Sequence[Callable[[int], Recorder]] = ()

    def run(self, data: Dataset, start: int, stop: int) -> dict[str, np.ndarray]:
        """Attack the test images from `start`, a multiple of `CHUNK`, to `stop`."""
        parts = [work() for work in self._chunks(data, start, stop)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def write(
        self, data: Dataset, start: int, stop: int, checkpoint: Checkpoint, out: Path
    ) -> None:
        """`run` into a file, with one chunk in memory at a time."""
        chunks = self._chunks(data, start, stop)
        parts = [checkpoint.part(at, chunks[at]) for at in progress(self.cell.attack, len(chunks))]
        artifacts.join_arrays(out, parts, cell=self.cell.model_dump())

    def _chunks(
        self, data: Dataset, start: int, stop: int
    ) -> list[Callable[[], dict[str, np.ndarray]]]:
        rows, targets = (each[:stop] for each in attack_order(data, self.cell.seed))
        return [
            partial(self.attack, data, rows[at : at + CHUNK], targets[at : at + CHUNK], at)
            for at in range(start, len(rows), CHUNK)
        ]

    def attack(
        self, data: Dataset, rows: np.ndarray, targets: np.ndarray, first: int = 0
    ) -> dict[str, np.ndarray]:
        """Attack the images at `rows`. Their place in the order, `first`, seeds the attack."""
        images, labels = data.floats(rows), data.labels[rows]
        model, fast, defence = self._prepared

        def work(part: slice) -> dict[str, Tensor]:
            seed = derive_seed(self.cell.model_dump(), first + part.start)
            torch.manual_seed(seed)
            np.random.seed(seed)
            clean, true, wanted = (
                torch.tensor(array[part], device=self.model.device)
                for array in (images, labels, targets)
            )
            targeted = self.cell.mode == "targeted"
            task = Task(clean.clone(), true, wanted if targeted else None, self.cell.eps)
            recorders: list[Recorder] = [QueryLog(model, len(clean))]
            recorders += [make(len(clean)) for make in self.recorders]

            def observe(images: Tensor, logits: Tensor, rows: Tensor | None) -> None:
                for recorder in recorders:
                    recorder(images.detach(), logits.detach(), rows)

            parts = model, defence, self.surrogate, observe
            victim = LowPrecisionVictim(fast, task, *parts) if fast else Victim(*parts)
            with torch.enable_grad():
                attacked = resolve(self.entry.code)(victim, task, **self.entry.options).detach()
            return {
                "images": attacked,
                **self._checked_norms(clean, attacked),
                **{name: value for each in recorders for name, value in each.results().items()},
            }

        size = min(CHUNK, *(each.gradient_batch_size for each in (model, self.surrogate or model)))
        found = {name: value.numpy() for name, value in in_batches(work, len(rows), size).items()}
        return {"row": rows, "target": targets, **found}

    @cached_property
    def _prepared(self) -> tuple[Classifier, Classifier | None, Defence | None]:
        model = as_seen_by(self.entry.code, self.model)
        fast = low_precision_copy(model) if self.entry.low_precision else None
        return model, fast, averaged_if_random(self.defence) if self.defence else None

    def _checked_norms(self, clean: Tensor, attacked: Tensor) -> dict[str, Tensor]:
        def fault(what: str) -> TrapvineError:
            return TrapvineError(f"The attack {self.cell.attack} returned images {what}.")

        if attacked.shape != clean.shape or attacked.dtype != clean.dtype:
            raise fault(f"of {attacked.dtype} and shape {list(attacked.shape)}")
        if not ((attacked >= 0) & (attacked <= 1)).all():
            raise fault("with values that are NaN or outside [0, 1]")
        change = (attacked - clean).flatten(1)
        linf = change.abs().amax(1)
        if self.cell.eps is not None and linf.max() > self.cell.eps + _ROUNDING:
            raise fault(f"{linf.max():.4g} from the originals, outside eps {self.cell.eps:.4g}")
        return {"linf": linf, "l2": change.norm(dim=1), "l0": change.count_nonzero(1)}
