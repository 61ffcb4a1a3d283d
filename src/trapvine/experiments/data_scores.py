"""Compare rankings of suspect images at the same loss of clean ones."""

import numpy as np

from trapvine.backdoors.plant import Planted

CLEAN_LOSSES = (0.01, 0.05)


def missed(method: str, rankings: list[np.ndarray], planted: Planted) -> dict[str, float]:
    """`<method>_missed_<percent>`, for its best ranking at each loss. Covers are left out."""
    poisoned, clean = planted.poisoned, ~(planted.poisoned | planted.covers)
    return {
        f"{method}_missed_{round(100 * loss)}": min(
            missed_share(scores[clean], scores[poisoned], loss) for scores in rankings
        )
        for loss in CLEAN_LOSSES
    }


def missed_share(clean: np.ndarray, poison: np.ndarray, loss: float) -> float:
    """The share of the poison that is left once the top scores have cost `loss` of the clean.

    Images tied at the cut go in equal proportion, poisoned or not.
    """
    cut = np.quantile(clean, 1 - loss, method="inverted_cdf")
    tied_share = (loss - (clean > cut).mean()) / (clean == cut).mean()
    return float((poison < cut).mean() + (1 - tied_share) * (poison == cut).mean())
