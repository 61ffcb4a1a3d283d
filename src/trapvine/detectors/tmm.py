"""TMM's detectors: offline (TMM-O), live (TMM-L) and live with entropy (TMM-LA)."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from trapvine.detectors.detector import Detector
from trapvine.models.signals import entropy, log_entropy

if TYPE_CHECKING:
    from trapvine.data.dataset import Dataset


class Live(Detector):
    """Flags a query that lands in the trap class."""

    live = True


class LiveWithEntropy(Live):
    """Also flags a query that the model is unsure of."""

    def signals(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        logits = self.model(images)
        return logits, {"entropy": entropy(logits)}


class Offline(Detector):
    """Also flags an image with no trap ring around it: one that a faint trigger does not move."""

    calibrates_trap = True

    def signals(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        assert self.model.trap is not None
        stamped = self.model.trap.probe(images, self.options["probe_opacity"])
        if len(images) < self.model.batch_size:  # for a few images, a call's overhead dominates
            logits, probed = self.model(torch.cat([images, stamped])).chunk(2)
        else:
            logits, probed = self.model(images), self.model(stamped)
        # Log odds against the trap: the probability itself saturates, and would hide gradients.
        odds_against_trap = probed[:, :-1].logsumexp(1) - probed[:, -1]
        # The paper's long training makes a model so sure that only a near tie has high entropy.
        # A low temperature does the same for any model.
        temperature = self.options.get("temperature", 1)
        log_entropies = temperature * log_entropy(logits / temperature)
        return logits, {"entropy": log_entropies, "probe": odds_against_trap}


class OfflineAsPublished(Offline):
    """TMM-O with the paper's thresholds, whatever false-positive rate they give."""

    calibrates_trap = False

    def fit(self, data: "Dataset", seed: int) -> None:
        entropies = self.judge_rows(data, data.split("train"))["margin_entropy"]
        probability = self.options["probe_probability"]
        self.thresholds |= {
            "entropy": float(entropies.quantile(self.options["entropy_quantile"])),
            "probe": math.log((1 - probability) / probability),
        }
