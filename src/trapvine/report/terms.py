"""One-line meanings of the names in the report. A page shows those that it uses."""

import pandas as pd

from trapvine.evaluation.detection import WORST_CASE

_RATES = {
    "eps": "The most that an attack may change each pixel, on a scale of 0 to 1 (L-infinity).",
    "Undetected": "Of the test images that are classified correctly and not flagged, the share "
    "that an attack turns into a wrong class without a flag. Lower is better.",
    "Worst case": "The same, where an image is lost if any attack within eps beats it. A stronger "
    "attack can only raise it.",
    "Robust accuracy": "The share of all attacked images that are correct and unflagged when "
    "clean, and stay correct or get flagged under attack.",
    "Detected": "The flagged share of the attacked images whose class changed.",
    "False positives": "The flagged share of all clean test images.",
    "Threat": "Offline, the attacker works on a copy of the model and sends one image. Live, the "
    "detector sees every query of the attack.",
    "Mode": "An untargeted attack wants any wrong class, and a targeted one a given class.",
}
_MODELS = {
    "trap": "Targeted Manifold Manipulation (TMM) trains a model to send any image with a small "
    "trigger to an extra class, the trap, where attacks then tend to end. This trigger is planted "
    "on purpose, as the defence; it is not a backdoor that an audit found.",
    "probe": "TMM's faintest trigger. It sends a clean image to the trap, and often fails to on an "
    "attacked one.",
}
_DETECTORS = {
    "none": "The model alone, with no detector.",
    "hardened": "An adversarially trained model. It flags an image whose two best "
    "classes nearly tie.",
    "near-tie": "hardened's detector, on another adversarially trained model.",
    "confidence": "An adversarially trained model that flags an image whose best class has a low "
    "probability.",
    "tmm-o": "TMM's offline detector. It flags an image in or near the trap, of high entropy, or "
    "on which the probe fails.",
    "tmm-o-paper": "tmm-o with the paper's fixed thresholds in place of calibrated ones.",
    "tmm-l": "TMM's live detector. It flags any query that lands in the trap.",
    "tmm-la": "tmm-l, which also flags any query of high entropy.",
    "monitor": "Flags no single image. It raises an alarm when an attack's queries lie near each "
    "other.",
    "trapdoor": "Flags activations that resemble those of patterns planted in training on purpose "
    "(Shan et al. 2020).",
    "mahalanobis": "Flags activations far from every class's mean (Lee et al. 2018).",
    "lid": "Flags an unusual local intrinsic dimensionality of the activations (Ma et al. 2018).",
}
_ATTACKS = {
    "pgd": "Projected gradient descent (Madry et al. 2018). It ignores the detector.",
    "fgsm": "One signed gradient step (Goodfellow et al. 2015). It ignores the detector.",
    "cw": "The smallest change in L2 (Carlini and Wagner 2017). It ignores eps and the detector.",
    "pixle": "Moves a few pixels (Pomponi et al. 2022). It ignores eps and the detector.",
    "deepfool": "Steps to the nearest class boundary (Moosavi-Dezfooli et al. 2016). It ignores "
    "eps and the detector.",
    "autoattack": "Four attacks in turn (Croce and Hein 2020). It ignores the detector.",
    "transfer": "PGD that is made on another model.",
    "equation2": "The TMM paper's own attack on TMM: PGD that avoids the trap.",
    "margin": "The search for the worst case. It follows the gradients of the model and the "
    "detector, and goes on without them where they are useless.",
    "selective": "An adaptive attack: it steps against the model or the detector, whichever is not "
    "yet fooled (Bryniarski et al. 2022).",
    "orthogonal": "An adaptive attack like selective, whose steps for one goal do not undo the "
    "other.",
    "low-frequency": "An adaptive attack with a smooth change, which detectors of noise miss.",
    "query": "An adaptive attack that uses scores alone, without gradients.",
    "random-noise": "Random changes of size eps, as a control.",
}


def guard_families(rates: pd.DataFrame) -> str:
    """What a reader needs to know of the study's guards before reading the decision."""
    families = {
        "hardened": " The hardened guard is trained against attacks, and flags near ties.",
        "trap": " The tmm guards use Targeted Manifold Manipulation: a trigger that is planted in "
        "the model on purpose draws attacks into an extra class, the trap.",
    }
    return "".join(text for kind, text in families.items() if (rates["kind"] == kind).any())


def detection_terms(rates: pd.DataFrame) -> dict[str, str]:
    terms = _RATES | (_MODELS if (rates["kind"] == "trap").any() else {})
    for name, fitted_on in rates[["detector", "fitted_on"]].drop_duplicates().values:
        method = name.removesuffix(f"-{fitted_on}")
        fitting = f" It is fitted on {fitted_on} examples." if pd.notna(fitted_on) else ""
        terms[name] = _DETECTORS.get(method, "A detector that this study defines.") + fitting
    for name in rates["attack"][rates["attack"] != WORST_CASE].unique():
        terms[name] = _ATTACKS.get(name, "An attack that this study defines.")
    return terms
