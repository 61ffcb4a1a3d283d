"""Other defences on a trial's suspect set. They all read the one backdoored classifier."""

import numpy as np
import torch
from torch import Tensor

from trapvine.compute.batches import in_batches
from trapvine.experiments.art_defences import clustering_scores, spectral_scores
from trapvine.experiments.data_scores import missed
from trapvine.experiments.data_sets import draw_sets
from trapvine.experiments.data_suites import DataTrial
from trapvine.experiments.data_training import MODEL
from trapvine.experiments.data_vine import vine_scores
from trapvine.experiments.harness import Row, StageContext
from trapvine.experiments.psbd import psbd_scores
from trapvine.models.classifier import Classifier
from trapvine.models.layers import Layers

# The clean images that PSBD's paper gives it, as a share of the suspect set.
_PSBD_CLEAN_SHARE = 0.05


def run_peers(trial: DataTrial, context: StageContext) -> Row:
    sets = draw_sets(trial, context.data)
    assert sets.planted
    images, labels = sets.suspect
    model = Classifier.load(context.earlier["victim"] / MODEL, context.device)
    last_hidden = Layers(model, 1)

    def read(part: slice) -> dict[str, Tensor]:
        logits, (features,) = last_hidden(torch.tensor(images[part]).to(model.device) / 255)
        return {"logits": logits, "features": features}

    layers = in_batches(read, len(images), model.batch_size)
    clean = sets.trusted.images[: max(trial.trusted, round(_PSBD_CLEAN_SHARE * len(images)))]
    row = missed("psbd", list(psbd_scores(model, images, clean, trial.seed)), sets.planted)
    row |= missed("vine", vine_scores(layers["features"].numpy(), labels, trial.seed), sets.planted)
    np.random.seed(trial.seed)  # for ART's k-means
    for name, defence in ("spectral", spectral_scores), ("clustering", clustering_scores):
        rankings = [
            scores
            for layer in ("features", "logits")
            for scores in defence(layers[layer].numpy(), labels)
        ]
        row |= missed(name, rankings, sets.planted)
    return row
