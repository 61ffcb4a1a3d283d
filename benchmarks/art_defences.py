"""ART's spectral signatures and activation clustering, on the flipped-label trials.

Each defence is tried in several ways and is credited with its best, picked with the answer in hand.
The `data_trials` target runs this; it needs the `benchmark` extra.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from art.defences.detector.poison import ActivationDefence, SpectralSignatureDefense
from art.estimators.classification import PyTorchClassifier
from sklearn.metrics import silhouette_score
from torch import nn

from trapvine.core import artifacts
from trapvine.experiments.data_runs import missed_share
from trapvine.workflow.job import run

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


def main(exhibits: Path, dataset: str, out: Path) -> None:
    arrays = artifacts.read_arrays(exhibits)
    rows = []
    for seed in sorted({int(key.split("/")[0]) for key in arrays}):
        np.random.seed(seed)  # for ART's k-means
        labels, poisoned = arrays[f"{seed}/labels"], arrays[f"{seed}/poisoned"]
        row = {"suite": "flipped", "dataset": dataset, "seed": seed}
        for name, defence in ("spectral", spectral_scores), ("clustering", clustering_scores):
            row[f"missed_{name}"] = min(
                missed_share(scores, poisoned)
                for layer in ("features", "logits")
                for scores in defence(arrays[f"{seed}/{layer}"], labels)
            )
        rows.append(row)
    artifacts.write_table(out, pd.DataFrame(rows))


if __name__ == "__main__":
    run(main)
