"""Pixle (Pomponi et al. 2022): copy a patch's pixels to random places, with no gradients."""

import torch
from torch import Tensor

from trapvine.attacks.interface import CLEARANCE, Task, Victim

_SHORTEST_SIDE, _LONGEST_SIDE = 2, 10


@torch.no_grad()
def pixle(victim: Victim, task: Task, restarts: int, iterations: int) -> Tensor:
    """Each restart tries `iterations` patches on the best image so far."""
    best = task.images.clone()
    rows = torch.arange(len(best), device=best.device)
    logits = victim(best)
    best_odds = _log_odds(task, logits, rows)
    rows = rows[task.logit_margin(logits) <= CLEARANCE]
    for _ in range(restarts):
        start = best.clone()
        for _ in range(iterations):
            if not len(rows):
                return best
            tried = _scatter_patch(task.images[rows], start[rows])
            logits = victim(tried, rows)
            odds, won = _log_odds(task, logits, rows), task.logit_margin(logits, rows) > CLEARANCE
            kept = won | (odds > best_odds[rows])
            best[rows[kept]], best_odds[rows[kept]] = tried[kept], odds[kept]
            rows = rows[~won]
    return best


def _log_odds(task: Task, logits: Tensor, rows: Tensor) -> Tensor:
    """Ranks tries as the paper's probability does, but a confident model cannot round it to 1."""
    own, others = task.split(logits, rows)
    return others.logsumexp(1) - own if task.targets is None else own - others.logsumexp(1)


def _scatter_patch(sources: Tensor, canvases: Tensor) -> Tensor:
    """Copy one random patch of each source to as many different pixels of its canvas."""
    count, channels, height, width = sources.shape
    device = sources.device

    def span(side: int) -> tuple[Tensor, Tensor]:
        offsets = torch.arange(min(_LONGEST_SIDE, side), device=device)
        places = torch.randint(side, (count, 1), device=device) + offsets
        length = torch.randint(_SHORTEST_SIDE, _LONGEST_SIDE + 1, (count, 1), device=device)
        return places.clamp_max(side - 1), (offsets < length) & (places < side)

    # Every patch is padded to the longest sides, and `inside` marks its real pixels.
    (down, rows_inside), (across, columns_inside) = span(height), span(width)
    origins = (down[:, :, None] * width + across[:, None, :]).view(count, 1, -1)
    inside = (rows_inside[:, :, None] & columns_inside[:, None, :]).view(count, 1, -1)
    ends = torch.rand(count, 1, height * width, device=device).topk(origins.shape[2]).indices
    origins, ends = origins.expand(-1, channels, -1), ends.expand(-1, channels, -1)
    flat = canvases.flatten(2)
    values = torch.where(inside, sources.flatten(2).gather(2, origins), flat.gather(2, ends))
    return flat.scatter(2, ends, values).view(sources.shape)
