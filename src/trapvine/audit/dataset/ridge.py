"""Ridge regression on fixed features, where leaving images out costs no refit."""

import torch
from torch import Tensor

_ROWS_AT_ONCE = 4096


def gram_matrix(rows: Tensor) -> Tensor:
    """`rows @ rows.T`. On a CPU, numpy computes only half of it, and mirrors that."""
    return torch.from_numpy(rows.numpy() @ rows.numpy().T) if rows.is_cpu else rows @ rows.T


class Ridge:
    """`rows` holds the whitened features. The dot product of two is one's say in the other's fit.

    `features` is overwritten, since it can be most of the audit's memory.
    """

    def __init__(self, features: Tensor, penalty: float = 0.02) -> None:
        features -= features.mean(0)
        # With few images for each feature, most of the scatter's small eigenvalues are chance.
        penalty += 0.5 * (features.shape[1] / len(features)) ** 2
        scatter = gram_matrix(features.T)
        scatter.diagonal().add_(penalty * scatter.diagonal().mean() + 1e-6)
        factor = torch.linalg.cholesky(scatter).T
        for block in features.split(_ROWS_AT_ONCE):
            block.copy_(torch.linalg.solve_triangular(factor, block, upper=True, left=False))
        self.rows = features
        self.leverage = features.norm(dim=1, keepdim=True).square().clamp_max(0.99)

    def left_out(self, targets: Tensor, among: Tensor | slice = slice(None)) -> Tensor:
        """Each image's prediction of each column of `targets`, had it not been in the fit.

        The targets are those of the images `among`, and 0 for all others.
        """
        rows, leverage = self.rows[among], self.leverage[among]
        centred = targets - targets.sum(0) / len(self.rows)
        return ((targets.T @ rows @ rows.T).T - leverage * centred) / (1 - leverage)
