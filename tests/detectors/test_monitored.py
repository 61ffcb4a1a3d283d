import numpy as np
import pytest

from trapvine.attacks.runner import Runner
from trapvine.config.cells import Cell
from trapvine.config.registry import ATTACKS, DETECTORS
from trapvine.deploy.stream import Stream
from trapvine.detectors.detector import make_detector
from trapvine.detectors.monitored import QueryDistances
from trapvine.detectors.near_queries import NearTest, digests, sketches
from trapvine.evaluation.scores import score_attack
from trapvine.models.classifier import Classifier


class Queries:
    def __init__(self, count):
        self.sent = [[] for _ in range(count)]

    def __call__(self, images, logits, rows):
        for row, image in zip(range(len(images)) if rows is None else rows, images, strict=True):
            self.sent[row].append(image.numpy().copy())

    def results(self):
        return {}


@pytest.mark.parametrize(("steps", "rings"), [(3, False), (12, True)])
def test_live_rows_flag_the_attacks_at_which_a_deployed_monitor_rings(digits, steps, rings):
    model = Classifier("small", 4, digits.shape, digits.classes, None).eval()
    entry = DETECTORS["none"].model_copy(update={"code": "trapvine.detectors.monitored:Monitored"})
    detector = make_detector("monitor", entry, model)
    detector.fit(digits, 0)
    cell = Cell(dataset="digits", model="clean", seed=0, attack="pgd", mode="untargeted", eps=0.1)
    queries, rows = Queries(8), digits.split("test")[:8]
    recorders = [QueryDistances, lambda _: queries]
    runner = Runner(cell, ATTACKS["pgd"].with_options({"steps": steps}), model, recorders=recorders)
    scores = score_attack([detector], runner.attack(digits, rows, rows * 0))
    streams, test = [Stream() for _ in rows], NearTest.calibrated(digits, 20)
    for stream, images in zip(streams, map(np.stack, queries.sent), strict=True):
        stream.add(digests(images), sketches(images), [False] * len(images), test, 1)
    flags = scores.groupby("threat_model")["flagged"].apply(list)
    assert flags["live"] == [stream.rang for stream in streams] == [rings] * 8
    assert not any(flags["offline"])
