"""ART's spectral signatures and activation clustering, on a classifier's stored activations.

Each yields a ranking for each way in which it can be used. This needs the `benchmark` extra.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from art.defences.detector.poison import ActivationDefence, SpectralSignatureDefense
from art.estimators.classification import PyTorchClassifier
from sklearn.metrics import silhouette_score
from torch import nn

_REDUCED_DIMENSIONS = 10


def passing_through(activations: np.ndarray, labels: np.ndarray) -> PyTorchClassifier:
    """ART reads a model's last layer. This one hands it the stored activations."""
    model, shape = nn.Sequential(nn.Flatten()), activations.shape[1:]
    classes = int(labels.max()) + 1
    return PyTorchClassifier(model, nn.CrossEntropyLoss(), shape, classes, device_type="cpu")


def spectral_scores(activations: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    # ART does not centre what it projects, and the paper does.
    centred = activations - pd.DataFrame(activations).groupby(labels).transform("mean").to_numpy()
    for inputs in activations, centred.astype(np.float32):
        model = passing_through(inputs, labels)
        # It reports scores only for what it removes, so it is asked to remove everything.
        report, _ = SpectralSignatureDefense(model, inputs, labels, 1.0).detect_poison()
        scores = pd.Series(report).sort_index()
        # ART cuts the same share from each class. One cut for all can take more from the target.
        yield scores.groupby(labels).rank(pct=True).to_numpy()
        yield scores.to_numpy()


def clustering_scores(activations: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    # ART cannot reduce a class that has fewer images than dimensions.
    usable = np.bincount(labels)[labels] > _REDUCED_DIMENSIONS
    inputs, (_, numbers) = activations[usable], np.unique(labels[usable], return_inverse=True)
    for reduction in "PCA", "FastICA":
        defence = ActivationDefence(passing_through(inputs, numbers), inputs, numbers)
        _, is_clean = defence.detect_poison(nb_dims=_REDUCED_DIMENSIONS, reduce=reduction)
        suspect = 1 - np.array(is_clean)
        # It marks a cluster in every class, far over the budget. So the classes go in the order
        # of either sign that its paper gives: a high silhouette score, or a lopsided split.
        split = zip(defence.red_activations_by_class, defence.clusters_by_class, strict=True)
        silhouettes = np.array([1 + silhouette_score(*pair) for pair in split])
        lopsided = 1 - np.bincount(numbers, suspect) / np.bincount(numbers)
        for priority in silhouettes, lopsided:
            scores = np.zeros(len(labels))
            scores[usable] = suspect * priority[numbers]
            yield scores
