"""How a classifier and its detector do on clean test images."""

from typing import Any

import pandas as pd
from scipy.special import bdtrc

from trapvine.evaluation.rates import rate

_LEVEL = 0.05


def against_guessing(clean: pd.DataFrame) -> dict[str, Any]:
    """The accuracy of always answering the largest class, and whether the classifier beats it.

    A few lucky answers do not count: it must also be right significantly more often than the
    same predictions would be if they were shuffled among the images.
    """
    labels, predictions = (clean[name].value_counts() for name in ("label", "prediction"))
    count, correct = len(clean), int((clean["prediction"] == clean["label"]).sum())
    shuffled_accuracy = (labels * predictions).sum() / count**2
    significant = bdtrc(correct - 1, count, shuffled_accuracy) <= _LEVEL
    return {
        "guessing_accuracy": float(labels.max() / count),
        "beats_guessing": bool(correct > labels.max() and significant),
    }


def false_positives(clean: pd.DataFrame) -> dict[str, Any]:
    """The flagged share of all images, and of the class where that share is highest.

    `clean` holds one detector's scores. `worst_class` is a label number; of classes with the
    same rate it is the largest, whose rate is the most certain.
    """
    classes = clean.groupby("label")["flagged"].agg(["mean", "size", "sum"])
    worst = classes.sort_values(["mean", "size"], ascending=False).index[0]
    count = int(classes["size"][worst])
    return {
        "n_clean": len(clean),
        **rate("fpr", int(clean["flagged"].sum()), len(clean)),
        "worst_class": int(worst),
        "n_worst_class": count,
        **rate("worst_class_fpr", int(classes["sum"][worst]), count),
    }
