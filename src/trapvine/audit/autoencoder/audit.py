"""Join the kinds of evidence about a supplied autoencoder into one finding."""

import logging

import numpy as np

from trapvine.audit.autoencoder import evidence, recover
from trapvine.audit.autoencoder.background import Background, live_pixels
from trapvine.audit.autoencoder.scan import scan_frequencies, scan_places
from trapvine.audit.autoencoder.supplied import Supplied
from trapvine.audit.finding import Finding
from trapvine.config.audit import Audit
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import derive_seed

FEWEST_IMAGES = 50
MOST_IMAGES = 2000

log = logging.getLogger("trapvine")


def audit_autoencoder(
    model: Supplied,
    images: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    seed: int,
    level: float = Audit().level,
) -> Finding:
    """Look for a backdoor in `model`, given trusted `images` (uint8, NCHW) and their labels."""
    _check_trusted(images, model)
    chosen = np.random.default_rng(derive_seed(seed, "trusted")).permutation(len(images))
    chosen = np.sort(chosen[:MOST_IMAGES])
    trusted, labels = images[chosen] / np.float32(255), np.asarray(labels)[chosen]
    outputs = model.reconstruct(trusted)
    _check_reconstructions(trusted, outputs)
    background = Background.fit(trusted, live_pixels(trusted, outputs))
    outputs = np.where(background.live, outputs.clip(0, 1), trusted)
    residuals = outputs - trusted

    samples = evidence.vine_samples(model, trusted, outputs, derive_seed(seed, "vine"))
    pictures = {
        "vine": samples - background.mean,
        "residual": residuals.mean(0, keepdims=True),
        "classes": evidence.class_means(outputs, labels) - background.mean,
        "probes": evidence.probe_responses(model, trusted, background, derive_seed(seed, "probes")),
    }
    peaks = {
        name: scan_places(background.whiten(shown), background.live, in_any=name == "classes")
        for name, shown in pictures.items()
    }
    peaks["stripes"] = scan_frequencies(background.whiten(pictures["residual"][0]))

    best = min(peaks, key=lambda name: peaks[name].p_value)
    if best == "stripes":
        change, mask = recover.recover_stripes(pictures["residual"][0], peaks[best])
    else:
        change, mask = recover.recover_patch(pictures[best], peaks[best], background)
    class_scores, affected = recover.score_classes(
        residuals, labels, class_count, change, background
    )
    p_value = min(len(peaks) * peaks[best].p_value, 1.0)  # Bonferroni
    return Finding(
        verdict="flagged" if p_value <= level else "clear",
        p_value=p_value,
        evidence={name: min(peak.p_value, 1.0) for name, peak in peaks.items()},
        trigger=recover.draw_trigger(change, mask, background.mean),
        mask=mask,
        class_scores=class_scores,
        affected=affected,
    )


def _check_trusted(images: np.ndarray, model: Supplied) -> None:
    if images.shape[1:] != model.shape:
        raise TrapvineError(
            f"The trusted images have shape {images.shape[1:]}, and the autoencoder takes "
            f"{model.shape}. Use images of the size it was trained on."
        )
    if len(images) < FEWEST_IMAGES:
        raise TrapvineError(
            f"{len(images)} trusted images are too few to audit an autoencoder. "
            f"Give at least {FEWEST_IMAGES}, and about 1,000 if you can."
        )


def _check_reconstructions(images: np.ndarray, outputs: np.ndarray) -> None:
    error = np.square(outputs - images, dtype=float).mean()
    advice = (
        "It must take and return pixels in [0, 1]. Check `architecture`, and put any "
        "normalisation or final sigmoid inside the model."
    )
    if error > 1:
        raise TrapvineError(
            f"The autoencoder's outputs run from {outputs.min():.3g} to {outputs.max():.3g}, "
            f"so they are not reconstructions. {advice}"
        )
    if error > images.var(0).mean():
        log.warning(
            "The autoencoder reconstructs the trusted images worse than their mean image does, "
            "so the audit has little to go on. %s",
            advice,
        )
