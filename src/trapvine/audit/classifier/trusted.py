"""The trusted images: some to search on, and the others to judge the triggers with."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from trapvine.audit.classifier.search import Triggers
from trapvine.compute.batches import in_batches
from trapvine.core.errors import TrapvineError
from trapvine.models.classifier import Classifier
from trapvine.models.layers import Layers

FEWEST_IMAGES = 30
# Held-out images for each trigger.
_JUDGED = 48

ByForm = dict[str, np.ndarray]


class Trusted:
    """`images` are uint8 and in a random order. They, and all results, stay on the CPU."""

    def __init__(self, model: Classifier, images: np.ndarray, labels: np.ndarray) -> None:
        self._model, self.notes = model, []
        self._images, self.labels = torch.from_numpy(images), torch.from_numpy(labels).long()
        try:
            self._layers: Layers | None = Layers(model, 1)
        except TrapvineError:
            self._layers = None
            self.notes.append("It has no hidden layer to read, so only the triggers' sizes count.")
        predictions, self._hidden = self._read(torch.arange(len(images)))
        self.right = predictions == self.labels
        # Every third image is held out: of those that are right in each class, and of the others.
        self.held = torch.zeros_like(self.right)
        self.held[torch.where(self.right, self.labels, model.outputs).argsort(stable=True)[::3]] = (
            True
        )
        classes = [self.labels[self.right & part].unique() for part in (self.held, ~self.held)]
        if self.right.sum() < FEWEST_IMAGES or min(map(len, classes)) < 2:
            raise TrapvineError(
                f"The model classifies {int(self.right.sum())} of the {len(images)} trusted images "
                f"correctly. A scan needs at least {FEWEST_IMAGES}, with several in each of two or "
                "more classes. Give about 500 labelled images, of all its classes."
            )

    @property
    def searched(self) -> tuple[Tensor, Tensor]:
        rows = self.right & ~self.held
        return self._images[rows], self.labels[rows]

    def recall(self, classes: Tensor) -> np.ndarray:
        """0 for a class without images."""
        return self._class_means(classes, self.right[:, None].float())[:, 0].numpy()

    def judge(
        self, found: Mapping[str, Triggers], generator: torch.Generator
    ) -> tuple[ByForm, ByForm]:
        """Each trigger's success, and how like its target's real images it acts.

        That is the cosine between two shifts of the last hidden layer: the one that the trigger
        causes, and the one from the mean image to the target's mean.
        """
        targets = next(iter(found.values())).targets
        natural = self._class_means(targets, self._hidden - self._hidden.mean(0))
        success, resemblance = ({name: np.zeros(len(targets)) for name in found} for _ in range(2))
        for at, target in enumerate(targets):
            rows = (self.right & self.held & (self.labels != target)).nonzero()[:, 0]
            rows = rows[torch.randperm(len(rows), generator=generator)][:_JUDGED]
            for name, triggers in found.items():
                predictions, hidden = self._read(rows, triggers[at : at + 1])
                success[name][at] = (predictions == target).float().mean()
                shift = (hidden - self._hidden[rows]).mean(0)
                resemblance[name][at] = cosine_similarity(shift, natural[at], 0)
        return success, resemblance

    def _class_means(self, classes: Tensor, values: Tensor) -> Tensor:
        members = (self.labels == classes[:, None]).float()
        return members @ values / members.sum(1, keepdim=True).clamp_min(1)

    @torch.no_grad()
    def _read(self, rows: Tensor, trigger: Triggers | None = None) -> tuple[Tensor, Tensor]:
        """The predicted classes and the last hidden activations."""

        def read(part: slice) -> dict[str, Tensor]:
            batch = self._images[rows[part]].to(self._model.device) / 255
            batch = trigger(batch) if trigger else batch
            if self._layers is None:
                return {"logits": self._model(batch), "hidden": batch.new_zeros(len(batch), 1)}
            logits, (hidden,) = self._layers(batch)
            return {"logits": logits, "hidden": hidden.float()}

        outputs = in_batches(read, len(rows), self._model.batch_size)
        return outputs["logits"].argmax(1), outputs["hidden"]
