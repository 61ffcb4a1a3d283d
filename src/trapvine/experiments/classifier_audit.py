"""Scan and repair a trial's classifier, without being told what was planted."""

from trapvine.audit.classifier.repair import repair
from trapvine.audit.classifier.scan import scan_classifier
from trapvine.experiments.classifier_models import figures, open_victim
from trapvine.experiments.classifier_suites import ClassifierTrial
from trapvine.experiments.harness import Row, StageContext, timed


def audit(trial: ClassifierTrial, context: StageContext) -> Row:
    model, kept = open_victim(context)
    images, labels = kept["trusted"], kept["trusted_labels"]
    finding, cost = timed(lambda: scan_classifier(model, images, labels))
    row = {
        "verdict": finding.verdict,
        "form": finding.triggers[0].form.name,
        "scan_p": finding.p_value,
        "scan_class": finding.affected[0],
        "scan_cpu_seconds": cost["cpu_seconds"],
    }
    if finding.verdict == "flagged":
        row |= figures(repair(model, finding.triggers, images[finding.searched]), kept, "after")
    return row
