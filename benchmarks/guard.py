"""`guard.check` beside its bare model, and guard.onnx and the monitor beside `guard.check`."""

from collections.abc import Iterator
from functools import partial

import onnxruntime
import torch
from timing import Comparison, timed
from torch import Tensor

from trapvine import Guard, Monitor
from trapvine.config.registry import DETECTORS
from trapvine.data.dataset import Dataset
from trapvine.deploy.monitor import calibrate_monitor
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import make_detector
from trapvine.evaluation.onnx_export import to_onnx
from trapvine.models.classifier import Classifier

# The most time that each may take, in passes of the bare model.
_ALLOWED = {"tmm-la": 1.1, "tmm-o": 2}


def compare(name: str, data: Dataset, model: Classifier) -> Iterator[Comparison]:
    images = torch.from_numpy(data.floats(data.split("test")[:512]))
    for kind, allowed in _ALLOWED.items():
        detector = make_detector(kind, DETECTORS[kind], model)
        calibrate(detector, data, 0.05, 0)
        settings = calibrate_monitor(data, detector.calibration_rate, 20)
        guard = Guard(model, detector, {"monitor": settings})
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(to_onnx(detector, images[:8])[0], options)
        for count in 1, 256:
            batch, about = images[:count], f"{name}, batch of {count}"
            seconds, verdict = timed(partial(guard.check, batch))
            with torch.inference_mode():
                bare, logits = timed(partial(model, batch))
            same = _same("labels", verdict.labels.equal(logits.argmax(1)))
            yield Comparison(
                f"`guard.check`, {kind}", about, seconds, "bare model", bare, 1 / allowed, *same
            )
            ours, (_, margin) = timed(partial(session.run, None, {"images": batch.numpy()}))
            same = _same("flags", (margin > 0).tolist() == verdict.flagged.tolist())
            target = 2 if count == 1 else 1
            yield Comparison(
                f"`guard.onnx`, {kind}", about, ours, "`guard.check`", seconds, target, *same
            )
            yield _monitored(kind, about, guard, images.split(count))


def _monitored(kind: str, about: str, guard: Guard, batches: tuple[Tensor, ...]) -> Comparison:
    """The mean time of a call, over one honest client's stream of distinct images."""

    def observe() -> bool:
        monitor = Monitor(guard)
        return any(monitor.observe("client", batch)[1] for batch in batches)

    ours, rang = timed(observe)
    theirs, _ = timed(lambda: all(guard.check(batch) for batch in batches))
    return Comparison(
        f"`monitor.observe`, {kind}",
        about,
        ours / len(batches),
        "`guard.check`",
        theirs / len(batches),
        1 / 1.1,
        "a false alarm" if rang else "no alarm",
        not rang,
    )


def _same(what: str, same: bool) -> tuple[str, bool]:
    return f"the same {what}" if same else f"other {what}", same
