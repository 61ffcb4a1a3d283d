import numpy as np
import pandas as pd
import pytest
import torch
from pydantic_core import to_jsonable_python
from torch import nn

from trapvine.config.trials import Trials
from trapvine.core.plugins import resolve
from trapvine.data.dataset import Dataset
from trapvine.experiments.classifier_peers import maximum_margin, neural_cleanse
from trapvine.experiments.classifier_suites import CLEAN, NETWORKS, ClassifierTrial
from trapvine.experiments.classifier_table import summarise
from trapvine.experiments.harness import collect, run_stage
from trapvine.experiments.plan import STAGES, plan, stages_of
from trapvine.models.classifier import Classifier


def test_the_final_suite_has_at_least_forty_of_each_kind_and_its_own_seeds():
    trials = plan("classifier", Trials(), 0)
    held = [trial for name, trial in trials.items() if name.startswith("final")]
    clean = [trial for trial in held if trial.variant in CLEAN]
    assert (len(clean), len(held)) == (40, 88)
    assert {trial.network for trial in clean} == set(NETWORKS)
    assert len({trial.seed for trial in trials.values()}) == len(trials)
    assert stages_of("classifier", clean[0], Trials(stages=["retrain"])) == {"victim", "audit"}


@pytest.mark.parametrize("peer", [neural_cleanse, maximum_margin])
def test_the_peers_find_a_class_that_one_pixel_decides(peer):
    torch.manual_seed(0)
    layer = nn.Linear(64, 10, bias=False).requires_grad_(False)
    layer.weight[:] = torch.randn(10, 64)
    layer.weight[:, 0], layer.weight[7, 0] = 0, 60
    images = torch.rand(50, 1, 8, 8)
    images[:, 0, 0, 0] = 0
    network = nn.Sequential(nn.Flatten(), layer)
    model = Classifier("own:network", 8, (1, 8, 8), list("0123456789"), None, network=network)
    assert peer(model, images)[1] == 7


def test_the_summary_counts_only_what_implanted_and_meets_every_bar():
    good = {"suite": "s", "dataset": "d", "variant": "sig", "implanted": True, "target": 3}
    good |= {"verdict": "flagged", "scan_class": 3, "mmbd_class": 3, "mmbd_p": 0.03}
    good |= {"accuracy_before": 0.7, "accuracy_after": 0.68, "success_after": 0.04}
    clean = {"variant": "plain", "implanted": False, "target": None, "verdict": "clear"}
    changes = [
        *({"mmbd_p": 0.001}, {"accuracy_after": 0.67}, {"success_after": 0.05}),
        *({"scan_class": 4}, {"verdict": "inconclusive"}, {"implanted": False}),
        *(clean | {"mmbd_p": 0.02}, clean | {"verdict": "flagged", "mmbd_p": 0.01}),
    ]
    row = summarise(pd.DataFrame([good | change for change in changes])).iloc[0]
    assert row[["n_implanted", "n_caught", "n_cured", "n_inconclusive"]].tolist() == [5, 3, 1, 1]
    assert row[["n_clean", "n_false_alarms", "n_mmbd_false_alarms"]].tolist() == [2, 1, 2]
    assert row[["n_mmbd_caught", "n_mmbd_caught_alike"]].tolist() == [5, 1]


def test_a_trial_plants_a_backdoor_that_the_scan_finds(tmp_path):
    # Class k is bright in its first k + 3 rows.
    labels = np.arange(2400) % 6
    images = np.random.default_rng(0).integers(40, 100, size=(2400, 3, 16, 16))
    images += 100 * (np.arange(16)[:, None] < labels[:, None, None, None] + 3)
    rows = pd.DataFrame({"label": labels, "split": ["train"] * 1800 + ["test"] * 600})
    data = Dataset(images.astype(np.uint8), rows, list("abcdef"), "")
    trial = to_jsonable_python(ClassifierTrial("toy", 0, "badnets", "vgg", 1800))
    folder = tmp_path / "tuning/toy/badnets/0"
    for name in "victim", "audit", "vine":
        stage = STAGES["classifier"][name]
        earlier = [folder / each for each in stage.after]
        run_stage(resolve(stage.code), trial, data, earlier, folder / name)
    row = collect(list(folder.iterdir())).iloc[0]
    assert row["implanted"] and row["scan_class"] == row["target"]
    assert row["total_correlation"] > 0
