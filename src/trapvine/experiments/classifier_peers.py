"""Other scans of a trial's classifier. Each gives a p-value and the class that it suspects."""

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from trapvine.compute.batches import map_batches
from trapvine.experiments.classifier_models import open_victim
from trapvine.experiments.classifier_suites import ClassifierTrial
from trapvine.experiments.harness import Row, StageContext, timed
from trapvine.models.classifier import Classifier
from trapvine.models.inference import folded
from trapvine.models.layers import Layers
from trapvine.vcae.quasi_monte_carlo import estimate_qmc
from trapvine.vcae.vine import LatentDensity

# The papers take 30 starts, and batches of 32 for up to 1,000 rounds.
_STARTS, _MARGIN_STEPS = 6, 300
_BATCH, _ROUNDS, _STEPS_A_ROUND, _PATIENCE = 8, 60, 5, 2
_VINE_AXES = 6


def run_peers(trial: ClassifierTrial, context: StageContext) -> Row:
    model, kept = open_victim(context)
    model, images = folded(model), torch.tensor(kept["trusted"]).to(model.device) / 255
    row: Row = {}
    for name, peer in ("cleanse", neural_cleanse), ("mmbd", maximum_margin):
        torch.manual_seed(0)
        (p_value, suspect), cost = timed(lambda peer=peer: peer(model, images))  # type: ignore[misc]
        row |= {f"{name}_p": p_value, f"{name}_class": suspect}
        row[f"{name}_cpu_seconds"] = cost["cpu_seconds"]
    return row


def neural_cleanse(model: Classifier, images: Tensor) -> tuple[float, int]:
    """Wang et al. 2019. Their anomaly index of 2 is a p-value of 0.046."""
    count, device = model.outputs, images.device
    targets = torch.arange(count, device=device).repeat_interleave(_BATCH)
    mask, pattern = (
        (2 * torch.rand(count, 1, channels, *model.shape[1:]) - 1).mul(0.999).atanh().to(device)
        for channels in (1, model.shape[0])
    )
    optimizer = torch.optim.Adam([mask.requires_grad_(), pattern.requires_grad_()], 0.1, (0.5, 0.9))
    weight, streak = torch.full((count,), 1e-3, device=device), torch.zeros(count, device=device)
    smallest = torch.full_like(weight, torch.inf)
    for _ in range(_ROUNDS):
        taken = torch.zeros_like(weight)
        for _ in range(_STEPS_A_ROUND):
            batch = images[torch.randint(len(images), (count, _BATCH))]
            shown = mask.tanh() / 2 + 0.5
            logits = model(batch.lerp(pattern.tanh() / 2 + 0.5, shown).flatten(0, 1))
            sizes = shown.flatten(1).sum(1)
            (cross_entropy(logits, targets, reduction="sum") / _BATCH + weight @ sizes).backward()
            optimizer.step()
            optimizer.zero_grad()
            taken += (logits.argmax(1) == targets).view(count, -1).sum(1)
        works = taken >= 0.99 * _BATCH * _STEPS_A_ROUND
        smallest = torch.where(works, smallest.minimum(sizes.detach()), smallest)
        streak = torch.where(works, streak.clamp_min(0) + 1, streak.clamp_max(0) - 1)
        weight = weight * 1.5 ** ((streak >= _PATIENCE).float() - 1.5 * (streak <= -_PATIENCE))
        streak[streak.abs() >= _PATIENCE] = 0
    norms = torch.where(smallest.isfinite(), smallest, sizes.detach()).cpu().numpy()
    index = (np.median(norms) - norms.min()) / stats.median_abs_deviation(norms, scale="normal")
    return 2 * stats.norm.sf(index), int(norms.argmin())


def maximum_margin(model: Classifier, images: Tensor) -> tuple[float, int]:
    """MM-BD (Wang, Xiang, Miller and Kesidis 2024), with the steps of its published code."""
    wanted = one_hot(torch.arange(model.outputs).repeat_interleave(_STARTS)).bool().to(model.device)
    inputs = torch.rand(len(wanted), *model.shape).to(model.device).requires_grad_()
    for _ in range(_MARGIN_STEPS):
        logits = model(inputs.clamp(0, 1))
        margins = logits[wanted] - logits.masked_fill(wanted, -torch.inf).amax(1)
        inputs.data += 0.01 * torch.autograd.grad(margins.sum(), inputs)[0]
    best = margins.detach().view(-1, _STARTS).amax(1).double().cpu().numpy()
    null = stats.gamma(*stats.gamma.fit(np.delete(best, best.argmax())))
    return 1 - null.cdf(best.max()) ** len(best), int(best.argmax())


def vine(trial: ClassifierTrial, context: StageContext) -> Row:
    """The VCAE paper's measure, on the leading principal components of the last hidden layer."""
    model, kept = open_victim(context)
    layers, images = Layers(model, 1), torch.tensor(kept["trusted"])
    hidden = map_batches(lambda part: layers(part.to(model.device) / 255)[1][0], images)
    latents = torch.linalg.svd(hidden - hidden.mean(0), full_matrices=False).U[:, :_VINE_AXES]
    copula = LatentDensity.fit(latents.numpy(), 0).copula
    return {"total_correlation": estimate_qmc(copula, 2**12).total_correlation}
