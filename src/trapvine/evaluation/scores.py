"""Per-image scores of clean and attacked test images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from trapvine.attacks.defence import draws_for
from trapvine.compute.batches import in_batches
from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import Detector
from trapvine.detectors.monitored import Monitored
from trapvine.models.classifier import Classifier

_CARRIED = ["row", "target", "linf", "l2", "l0", "queries"]


def score_clean(detectors: Sequence[Detector], data: Dataset) -> pd.DataFrame:
    rows = data.split("test")
    if not len(rows):
        raise TrapvineError("The data set has no test images. Add some, or raise its test share.")
    torch.manual_seed(0)  # for a random detector
    return pd.concat(
        judged_frame(detector, detector.judge_rows(data, rows)).assign(
            row=rows, label=data.labels[rows]
        )
        for detector in detectors
    )


def score_attack(detectors: Sequence[Detector], shard: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """One row for each image, detector and threat model, or several if the detector is random.

    `offline`: the attack is made on a copy, and only its result is sent.
    `live`: the detector has seen every query too.
    """
    carried = {name: shard[name] for name in _CARRIED} | {"attack_batch_size": shard["batch_size"]}
    frames = []
    torch.manual_seed(int(shard["row"][0]))
    for detector in (each for each in detectors for _ in range(draws_for(each))):
        offline = judged_frame(detector, detector.judge(torch.from_numpy(shard["images"])))
        offline = offline.assign(**carried, threat_model="offline")
        frames.append(offline)
        if detector.live:
            margins = {
                f"margin_{name}": np.maximum(
                    offline[f"margin_{name}"], _peak_margin(detector, name, shard[f"peak_{name}"])
                )
                for name in detector.thresholds
            }
            if isinstance(detector, Monitored):
                margins["margin_near_queries"] = detector.stream_margins(shard["query_distances"])
            score = np.max(list(margins.values()), axis=0)
            frames.append(
                offline.assign(**margins, score=score, flagged=score > 0, threat_model="live")
            )
    return pd.concat(frames)


def _peak_margin(detector: Detector, name: str, peaks: np.ndarray) -> np.ndarray:
    """A filter's highest margin over each image's queries, from its peaks by predicted class."""
    by_class = detector.class_thresholds.get(name)
    return (
        peaks - (detector.thresholds[name] if by_class is None else by_class.cpu().numpy())
    ).max(1)


def judged_frame(detector: Detector, judged: Mapping[str, torch.Tensor]) -> pd.DataFrame:
    frame = pd.DataFrame({name: column.numpy() for name, column in judged.items()})
    trapped = frame["prediction"] == len(detector.model.classes)
    return frame.assign(detector=detector.name, trapped=trapped, flagged=frame["score"] > 0)


def count_outcomes(model: Classifier, data: Dataset, seed: int) -> dict[str, Any]:
    """How many test images are classified correctly, and how many follow a trigger."""
    rows = data.split("test")
    labels = torch.from_numpy(data.labels[rows])
    torch.manual_seed(seed)

    @torch.no_grad()
    def work(part: slice) -> dict[str, torch.Tensor]:
        images = torch.from_numpy(data.floats(rows[part])).to(model.device)
        hits = {"accuracy": model(images).argmax(1).cpu() == labels[part]}
        if model.trap:
            for name, stamp in ("trigger", model.trap.scatter), ("probe", model.trap.probe):
                hits[f"{name}_accuracy"] = model(stamp(images)).argmax(1) == len(model.classes)
        if model.trapdoors:
            doors = torch.randint(len(model.classes), (len(images),), device=model.device)
            hits["trigger_accuracy"] = model(model.trapdoors(images, doors)).argmax(1) == doors
        return hits

    hits = in_batches(work, len(rows), model.batch_size)
    del hits["batch_size"]
    return {name: int(hit.sum()) for name, hit in hits.items()}
