"""`guard.check` beside one eager forward pass of its bare model."""

from collections.abc import Iterator
from functools import partial

import torch
from timing import Comparison, timed

from trapvine import Guard
from trapvine.config.registry import DETECTORS
from trapvine.data.dataset import Dataset
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import make_detector
from trapvine.models.classifier import Classifier

# The most time that each may take, in passes of the bare model.
_ALLOWED = {"tmm-la": 1.1, "tmm-o": 2}


def compare(name: str, data: Dataset, model: Classifier) -> Iterator[Comparison]:
    for kind, allowed in _ALLOWED.items():
        detector = make_detector(kind, DETECTORS[kind], model)
        calibrate(detector, data, 0.05, 0)
        guard = Guard(model, detector, {})
        for count in 1, 256:
            images = torch.from_numpy(data.floats(data.split("test")[:count]))
            seconds, verdict = timed(partial(guard.check, images))
            with torch.inference_mode():
                peer_seconds, logits = timed(partial(model, images))
            same = verdict.labels.equal(logits.argmax(1))
            yield Comparison(
                f"`guard.check`, {kind}",
                f"{name}, batch of {count}",
                seconds,
                "bare model",
                peer_seconds,
                1 / allowed,
                "the same labels" if same else "other labels",
                same,
            )
