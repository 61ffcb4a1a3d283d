"""Small models with known answers, and an independent count of an attack's queries."""

import numpy as np
import torch
from scipy.stats import entropy
from torch import nn

from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.query_log import QueryLog
from trapvine.attacks.stock import run_stock
from trapvine.config.registry import ATTACKS
from trapvine.core.plugins import resolve
from trapvine.models.classifier import Classifier


def classifier(network, shape, outputs):
    model = Classifier("small", 1, shape, list(map(str, range(outputs))), None)
    model.network, model.built_in = network, False
    return model.eval().requires_grad_(False)


def linear_case(outputs, count=12, shape=(3, 6, 8)):
    """A linear model, images far from 0 and 1, and its predictions as their labels."""
    torch.manual_seed(0)
    layer = nn.Linear(np.prod(shape), outputs)
    model = classifier(nn.Sequential(nn.Flatten(), layer), shape, outputs)
    torch.manual_seed(0)  # building the classifier drew numbers too
    layer.weight.normal_()
    layer.bias.copy_(-0.5 * layer.weight.sum(1))
    images = 0.4 + 0.2 * torch.rand(count, *shape)
    return model, images, model(images).argmax(1)


def boundary_distances(model, images, labels, norm=2):
    """From each image to a linear model's nearest boundary, in L2, or in L-infinity with 1."""
    weight, logits = model.network[1].weight, model(images)
    gaps = logits.gather(1, labels[:, None]) - logits
    slopes = (weight[labels, None] - weight).norm(norm, dim=2)
    return (gaps / slopes).nan_to_num(torch.inf).amin(1)


def correct_digits(digits, model, count):
    """Images, their labels and a wrong real class for each."""
    rows = np.random.default_rng(0).permutation(digits.split("calibration"))
    images, labels = torch.from_numpy(digits.floats(rows)), torch.from_numpy(digits.labels[rows])
    kept = (model(images).argmax(1) == labels).nonzero()[:count, 0]
    return images[kept], labels[kept], (labels[kept] + 1 + torch.arange(count) % 9) % 10


def attack(name, model, images, labels, targets=None, eps=None, victim=None, **options):
    entry, task = ATTACKS[name], Task(images.clone(), labels, targets, eps)
    torch.manual_seed(0)
    found = resolve(entry.code)(victim or Victim(model), task, **entry.options | options)
    assert not model.training
    assert ((found >= 0) & (found <= 1)).all()
    return found.detach()


def stock(peer, images, labels, targets=None):
    torch.manual_seed(0)
    np.random.seed(0)
    return run_stock(peer, Task(images, labels, targets, None)).detach()


def wins(model, images, labels, targets=None):
    predictions = model(images).argmax(1)
    return predictions != labels if targets is None else predictions == targets


def lengths(attacked, images):
    return (attacked - images).flatten(1).norm(dim=1)


class _Witness(nn.Module):
    """Classifies by the other channels, and notes the serial number that fills the first."""

    def __init__(self, model, count):
        super().__init__()
        self.model, self.entropies = model, [[] for _ in range(count)]

    def forward(self, images):
        logits = self.model(images[:, 1:])
        serials = (images[:, 0].mean((1, 2)) * (len(self.entropies) - 1)).round().long()
        values = entropy(logits.detach().double().softmax(1).numpy(), axis=1)
        for serial, value in zip(serials, values, strict=True):
            self.entropies[serial].append(value)
        return logits


def checked_queries(name, model, images, labels, **settings):
    """Attack exact duplicates, and check the victim's record against what the model saw.

    Returns the queries for each image's two copies, of which the first has a wrong label.
    """
    count, channels, height, width = images.shape
    witness = _Witness(model, count)
    watched = classifier(witness, (channels + 1, height, width), model.outputs)
    serials = torch.linspace(0, 1, count)[:, None, None, None].expand(-1, 1, height, width)
    twins = torch.cat([serials, images], 1).repeat_interleave(2, 0)
    labels = torch.stack([(labels + 1) % model.outputs, labels], 1).flatten()
    log = QueryLog(watched, len(twins))
    attack(name, watched, twins, labels, victim=Victim(watched, observer=log), **settings)
    queries, peaks = log.queries.view(count, 2), log.peaks["entropy"].amax(1).view(count, 2)
    assert queries.sum(1).tolist() == [len(seen) for seen in witness.entropies]
    assert np.allclose(peaks.amax(1), [max(seen) for seen in witness.entropies], atol=1e-5)
    assert np.allclose(peaks[:, 0], [seen[0] for seen in witness.entropies], atol=1e-5)
    return queries.T
