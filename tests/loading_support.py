"""Train, load and compare the networks that a user might supply."""

import torch
from torch import nn

from trapvine.config.classifier import ClassifierRecipe
from trapvine.models.classifier import Classifier
from trapvine.models.loading import load_classifier
from trapvine.models.sources import open_model
from trapvine.training.classifier import train_classifier


def fitted(network, digits, prepare=lambda images: images, relabel=lambda labels: labels):
    rows = digits.split("train")
    images = prepare(torch.from_numpy(digits.floats(rows)))
    labels = relabel(torch.from_numpy(digits.labels[rows]))
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for batch in torch.cat([torch.randperm(len(rows)) for _ in range(4)]).split(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
        optimizer.step()
    return network.eval().requires_grad_(False)


def loaded(path, data, architecture=None):
    """Through a saved copy, as a study's later jobs get it."""
    model = load_classifier(open_model(str(path), architecture), data)
    model.save(path.with_name("stored.safetensors"))
    return Classifier.load(path.with_name("stored.safetensors"))


def slope(model, images):
    images = images.clone().requires_grad_()
    logits = model(images)
    return torch.autograd.grad((logits[:, 0] - logits[:, 1]).sum(), images)[0]


def assert_same(model, original, images):
    torch.testing.assert_close(model(images), original(images), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(slope(model, images), slope(original, images), atol=1e-4, rtol=1e-3)


def in_a_study(digits, **recipe):
    recipe, rows = ClassifierRecipe(**recipe), digits.split("train")[::8]
    return train_classifier(digits.images, digits.labels, digits.classes, recipe, 0, rows=rows)
