"""Scan a classifier, repair it if it is flagged, and measure both on held-out images."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from trapvine.audit.classifier.repair import repair
from trapvine.audit.classifier.scan import ClassifierFinding, scan_classifier
from trapvine.audit.finding import Verdict
from trapvine.compute.batches import map_batches
from trapvine.models.classifier import Classifier


@dataclass(frozen=True)
class ClassifierAudit:
    finding: ClassifierFinding
    classes: list[str]
    """A name for each of the model's outputs."""
    repaired: Classifier | None
    """Only for a flagged model."""
    figures: dict[str, Any]
    """What was measured on the held-out images."""

    @property
    def verdict(self) -> Verdict:
        return self.finding.verdict

    @property
    def affected(self) -> list[str]:
        """Class names, the likeliest target first. Empty unless flagged."""
        return self.finding.row(self.classes)["affected"]


def scan_and_repair(
    model: Classifier, images: np.ndarray, labels: np.ndarray, seed: int = 0, level: float = 0.05
) -> ClassifierAudit:
    """`images` (uint8, NCHW) are trusted. `model` is left as it is."""
    finding = scan_classifier(model, images, labels, seed, level)
    trigger, truth = finding.triggers[0], labels[finding.held_out]
    target, classes = int(trigger.targets), [*model.classes, "trap"][: model.outputs]

    def predict(by: Classifier, triggered: bool) -> np.ndarray:
        def logits(part: np.ndarray) -> torch.Tensor:
            batch = torch.from_numpy(images[part]).to(by.device) / 255
            return by(trigger(batch) if triggered else batch)

        return map_batches(logits, finding.held_out, by.batch_size).argmax(1).numpy()

    right = predict(model, False) == truth
    # The model's own mistakes are not the trigger's successes.
    aimed_at = right & (truth != target)

    def success(by: Classifier) -> float:
        return float((predict(by, True)[aimed_at] == target).mean())

    figures = {
        "form": trigger.form.name,
        "size": "x".join(map(str, model.shape[1:])),
        "n_trusted": len(finding.searched) + len(truth),
        "n_held_out": len(truth),
        "accuracy": float(right.mean()),
        "trigger_success": success(model),
    }
    notes = [
        f"The recovered trigger ({trigger.form.name}) takes {figures['trigger_success']:.0%} of "
        f'{aimed_at.sum()} held-out images of other classes to "{classes[target]}".'
    ]
    repaired = None
    if finding.verdict == "flagged":
        try:
            repaired = repair(model, finding.triggers, images[finding.searched], seed)
        except Exception as error:  # of any class, from a user's network: the verdict still stands
            notes.append(f"It could not be repaired: {error}")
    if repaired is not None:
        accuracy, left = float((predict(repaired, False) == truth).mean()), success(repaired)
        figures |= {"repaired_accuracy": accuracy, "repaired_trigger_success": left}
        notes.append(
            f"After repair it takes {left:.0%}, and the accuracy on {len(truth)} held-out images "
            f"goes from {right.mean():.1%} to {accuracy:.1%}. The true trigger may fare better."
        )
    if finding.verdict == "clear":
        notes = ["Every class has natural triggers, and no class's stand out from the others'."]
    finding = replace(finding, notes=[*finding.notes, *notes, *model.notes])
    return ClassifierAudit(finding, classes, repaired, figures)
