"""Harmless oddities of real data sets, which an audit must not take for a backdoor."""

import numpy as np
import torch
from numpy.random import Generator

from trapvine.config.classifier import ClassifierRecipe
from trapvine.data.images import read_image, through_jpeg
from trapvine.training.augmentation import augment


def regroup(quirk: str | None, count: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` classes, its new number and the share of its images that is kept."""
    rank = rng.permutation(count)
    if quirk == "unequal-classes":
        return np.arange(count), 20.0 ** (-rank / (count - 1))
    if quirk == "few-classes":
        return rank, (rank < rng.integers(2, 4)).astype(float)
    if quirk == "subclasses":
        # The second class of a pair may be a small cluster in the first, much as poison is.
        return rank // 2, np.where(rank % 2, rng.uniform(0.1, 1, count), 1)
    return np.arange(count), np.ones(count)


def through_pipeline(name: str, images: np.ndarray, rng: Generator) -> np.ndarray:
    """The images as someone else's tools would have left them."""
    if name == "darker":
        return (images * np.float32(rng.uniform(0.8, 0.95))).round().astype(np.uint8)
    if name == "jpeg":
        quality = int(rng.integers(60, 91))
        return np.stack([through_jpeg(image, quality) for image in images])
    _, channels, height, width = images.shape
    scale = rng.uniform(0.6, 0.9)
    for shape in (channels, round(scale * height), round(scale * width)), (channels, height, width):
        images = np.stack([read_image(image.transpose(1, 2, 0), shape) for image in images])
    return images


def disturb(quirk: str, images: np.ndarray, labels: np.ndarray, rng: Generator) -> None:
    """Give the suspect set its quirk, in place."""
    class_count = labels.max() + 1
    if quirk.startswith("part-"):
        # A second source, which supplied more of some classes than of others.
        part = rng.random(len(labels)) < rng.uniform(0, 0.6, class_count)[labels]
        images[part] = through_pipeline(quirk.removeprefix("part-"), images[part], rng)
    elif quirk.endswith("-noise"):
        wrong = rng.random(len(labels)) < rng.choice([0.05, 0.1])
        if quirk == "similar-noise":
            labels[wrong] = _most_similar(images, labels)[labels[wrong]]
        else:
            labels[wrong] = (
                labels[wrong] + rng.integers(1, class_count, wrong.sum())
            ) % class_count
    elif quirk == "duplicates":
        # The last 30% become copies. Most originals have a few, and some have dozens.
        first = len(labels) * 7 // 10
        originals = (first * rng.random(len(labels) - first) ** 3).astype(int)
        images[first:], labels[first:] = images[originals], labels[originals]
        # Every other copy is also moved by up to a pixel.
        torch.manual_seed(rng.integers(2**31))
        copies = torch.tensor(images[first::2])
        images[first::2] = augment(copies, ClassifierRecipe(shift=1)).numpy()


def _most_similar(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each class, the one whose mean image correlates best with its own."""
    means = [images[labels == label].mean(0).ravel() for label in range(labels.max() + 1)]
    return (np.corrcoef(means) - 2 * np.eye(len(means))).argmax(1)
