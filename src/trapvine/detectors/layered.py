"""What Mahalanobis and LID share: one score for each layer, joined by logistic regression."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from trapvine.compute.batches import in_batches
from trapvine.core.progress import log
from trapvine.detectors.detector import Detector
from trapvine.models.layers import Layers

if TYPE_CHECKING:
    from trapvine.data.dataset import Dataset


class Layered(Detector):
    """A subclass learns from clean reference images, and has one setting to tune."""

    # The name of its filter.
    signal: str

    def learn(self, activations: list[Tensor], labels: Tensor) -> Sequence[float]:
        """Fill `state` from the reference images, and return the settings to choose from."""
        raise NotImplementedError

    def layer_scores(self, images: Tensor, settings: Sequence[float]) -> tuple[Tensor, Tensor]:
        """The logits, and scores of shape (images, settings, layers)."""
        raise NotImplementedError

    @cached_property
    def layers(self) -> Layers:
        return Layers(self.model)

    def signals(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        logits, scores = self.layer_scores(images, [self.state["setting"].item()])
        return logits, {self.signal: scores[:, 0] @ self.state["weights"] + self.state["bias"]}

    @torch.no_grad()
    def fit(self, data: "Dataset", seed: int) -> None:
        from trapvine.detectors import fitting  # a deployed guard does without its imports

        self.options = options = fitting.options_with_budget(self)
        device, batch_size = self.model.device, self.model.batch_size
        references, sources = fitting.disjoint_parts(data, seed)
        references, sources = references[: options["references"]], sources[: options["examples"]]
        examples = fitting.make_examples(self, data, sources)

        def activations(part: slice) -> dict[str, Tensor]:
            _, found = self.layers(torch.from_numpy(data.floats(references[part])).to(device))
            return {str(layer): rows for layer, rows in enumerate(found)}

        found = in_batches(activations, len(references), batch_size)
        settings = self.learn(
            [found[str(layer)].to(device) for layer in range(len(self.layers))],
            torch.from_numpy(data.labels[references]).to(device),
        )

        def scores(part: slice) -> dict[str, Tensor]:
            return {"scores": self.layer_scores(examples.images[part].to(device), settings)[1]}

        scored = in_batches(scores, len(examples.images), batch_size)["scores"].double().numpy()
        areas = [fitting.held_out_auroc(each, examples) for each in scored.swapaxes(0, 1)]
        best = areas.index(max(areas))
        log.info(
            "%s: chose %g, with a held-out AUROC of %.3f.", self.name, settings[best], max(areas)
        )
        weights, bias = fitting.regress(scored[:, best], examples.attacked)
        self.state |= {
            "setting": torch.tensor(settings[best], dtype=torch.float64, device=device),
            "weights": torch.tensor(weights, dtype=torch.float32, device=device),
            "bias": torch.tensor(bias, dtype=torch.float32, device=device),
        }


def distances(rows: Tensor, others: Tensor) -> Tensor:
    """Euclidean, and not by matrix products: those lose small distances to rounding."""
    return torch.cdist(rows, others, compute_mode="donot_use_mm_for_euclid_dist")
