"""The audit of a classifier as a user asks for it: by name, or with a module and arrays."""

import copy
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from trapvine.audit.classifier.audit import ClassifierAudit, scan_and_repair
from trapvine.audit.classifier.scan import MOST_IMAGES
from trapvine.audit.dataset.listing import Listing
from trapvine.compute.device import choose_device
from trapvine.config.audit import Audit
from trapvine.config.data import DataSource
from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset
from trapvine.data.delivered import Delivered
from trapvine.data.splits import apply_limit
from trapvine.data.subset import decode_subset
from trapvine.models.classifier import Classifier
from trapvine.models.loading import load_classifier, prepared_for
from trapvine.models.sources import Source, open_model


def audit_classifier(
    model: str | os.PathLike[str] | nn.Module,
    trusted: str | os.PathLike[str] | tuple[Any, Any],
    *,
    architecture: str | None = None,
    seed: int = 0,
    level: float = Audit().level,
    device: str = "auto",
) -> ClassifierAudit:
    """Look for a backdoor in a classifier, and repair a copy of it if one is found.

    `trusted` is the path of clean labelled images, or a pair of images and labels.
    """
    chosen = choose_device(device) if device in ("auto", "cuda") else torch.device(device)
    with (
        tempfile.TemporaryDirectory(prefix="trapvine-") as folder,
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.random.fork_rng(devices=[]),
    ):
        if isinstance(trusted, tuple):
            trusted = _written(Path(folder, "train.npz"), *trusted)
        source = _opened(model, architecture)
        with trusted_for(source, DataSource(path=os.fspath(trusted)), seed) as data:
            loaded = load_classifier(source, data, chosen)
            return scan_and_repair(loaded, data.images, data.labels, seed, level)


@contextmanager
def trusted_for(model: Source, files: DataSource, seed: int) -> Iterator[Dataset]:
    """As many of the user's images as a scan takes, at the model's size."""
    assert files.path
    delivered = Delivered.open(Path(files.path).expanduser(), files)
    if (rows := delivered.rows[delivered.rows["label"] >= 0]).empty:
        raise TrapvineError(
            "The trusted images have no labels. Put each class's images in a folder of its own."
        )
    if objections := [part.objection for part in delivered.parts if part.objection]:
        raise TrapvineError(objections[0])
    rows = apply_limit(rows, files.limit, seed)
    rows = rows.iloc[np.random.default_rng(seed).permutation(len(rows))]
    # A training split comes last, since the model may have learnt it by heart.
    rows = rows.sort_values("source_split", key=lambda split: split == "train", kind="stable")
    rows = rows[:MOST_IMAGES].assign(split="train")
    with tempfile.TemporaryDirectory(prefix="trapvine-") as temporary:
        decoded = partial(decode_subset, delivered, rows, files, Path(temporary, "data"))
        yield prepared_for([model], decoded)


@dataclass(frozen=True)
class _InMemory(Source):
    module: nn.Module = field(default_factory=nn.Identity)

    def network(self, channels: int, outputs: int) -> nn.Module:
        # Loading freezes and moves a network, and the caller's must stay as it is.
        return copy.deepcopy(self.module).cpu().eval()


def _opened(model: str | os.PathLike[str] | nn.Module, architecture: str | None) -> Source:
    if not isinstance(model, nn.Module):
        return open_model(os.fspath(model), architecture)
    classes = [*model.classes, "trap"][: model.outputs] if isinstance(model, Classifier) else None
    return _InMemory("The model", "torch.nn:Module", None, classes=classes, module=model)


def _written(path: Path, images: Any, labels: Any) -> Path:
    """As a file, so that arrays are read by the same rules as everything else."""
    given = Listing.of_arrays(images, labels).images
    pixels = np.stack([*given.stream(np.arange(len(given.labels)))]).transpose(0, 2, 3, 1)
    np.savez(path, images=pixels, labels=np.array([*given.classes, ""])[given.labels])
    return path.parent
