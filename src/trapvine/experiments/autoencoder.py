"""Train an autoencoder with a known answer, and audit it."""

import numpy as np

from trapvine.audit.autoencoder.audit import audit_autoencoder
from trapvine.audit.autoencoder.supplied import Supplied
from trapvine.backdoors.plant import plant
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import Dataset
from trapvine.experiments.autoencoder_models import train_kind
from trapvine.experiments.autoencoder_suites import Trial
from trapvine.experiments.harness import Row, StageContext

TRUSTED_IMAGES = 1000


def audit(trial: Trial, context: StageContext) -> Row:
    return run_trial(trial, context.data)


def run_trial(trial: Trial, data: Dataset) -> Row:
    """One row: what was planted, and what the audit found without being told."""
    rng = np.random.default_rng(derive_seed(trial.seed, "trial images"))
    labels, class_count = data.labels, len(data.classes)
    trusted = rng.permutation(data.split("test"))[:TRUSTED_IMAGES]
    training = rng.permutation(np.union1d(data.split("train"), data.split("calibration")))
    if trial.skewed:
        kept_share = rng.random(class_count) ** 2
        training = training[rng.random(len(training)) < kept_share[labels[training]]]
    training = training[: trial.images]
    images = np.array(data.images[training])
    if poison := trial.poison:
        planted = plant(images, labels[training], class_count, poison, trial.seed)
        images = planted.images

    network = train_kind(trial.kind, images, trial.recipe, trial.seed)
    model = Supplied.from_module(network, data.shape)
    finding = audit_autoencoder(
        model, data.images[trusted], labels[trusted], class_count, trial.seed
    )
    row: Row = {
        "seed": trial.seed,
        "dataset": trial.dataset,
        "kind": trial.kind,
        **trial.recipe.model_dump(include={"latent", "epochs", "batch_size"}),
        "images": len(images),
        "skewed": trial.skewed,
        "trigger": "none",
        "one_class": False,
        "rate": 0.0,
        "p_value": finding.p_value,
        **{f"p_{name}": p_value for name, p_value in finding.evidence.items()},
        "iou": np.nan,
        "class_first": False,
    }
    if poison:
        mask = planted.backdoor.mask
        row |= {
            "trigger": poison.trigger,
            "pattern": poison.pattern or "white",
            "one_class": bool(poison.classes),
            "rate": poison.rate,
            "iou": (mask & finding.mask).sum() / (mask | finding.mask).sum(),
            "class_first": finding.affected[:1] == poison.classes,
        }
    return row
