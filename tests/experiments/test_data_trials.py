import numpy as np
import pandas as pd
import pytest
import torch
from pydantic_core import to_jsonable_python
from torch import nn

from trapvine.config.trials import Trials
from trapvine.core.errors import TrapvineError
from trapvine.core.plugins import resolve
from trapvine.data.dataset import Dataset
from trapvine.experiments.data_scores import missed_share
from trapvine.experiments.data_sets import draw_sets
from trapvine.experiments.data_suites import DataTrial
from trapvine.experiments.data_table import summarise
from trapvine.experiments.harness import collect, run_stage
from trapvine.experiments.plan import STAGES, plan, stages_of
from trapvine.experiments.psbd import psbd_scores


@pytest.fixture(scope="module")
def data():
    """Class k is bright in its first k + 3 rows."""
    labels = np.arange(1400) % 6
    images = np.random.default_rng(0).integers(40, 100, size=(1400, 1, 16, 16))
    images += 100 * (np.arange(16)[:, None] < labels[:, None, None, None] + 3)
    split = np.where(np.arange(1400) < 1000, "train", "test")
    rows = pd.DataFrame({"label": labels, "split": split, "source_split": split})
    return Dataset(images.astype(np.uint8), rows, list("abcdef"), "")


def draw(data, **settings):
    return draw_sets(DataTrial("toy", 0, **settings), data)


def true_classes(part):
    return (part.images.mean((1, 3)) > 120).sum(1) - 3


def contents(images):
    return {image.tobytes() for image in images}


def test_the_three_sets_are_disjoint_and_only_the_suspect_is_from_training(data):
    sets = draw(data)
    assert contents(sets.suspect.images) == contents(data.images[:1000])
    assert contents(sets.trusted.images) ^ contents(sets.test.images) == contents(
        data.images[1000:]
    )


@pytest.mark.parametrize("pipeline", ["resized", "darker", "jpeg"])
def test_another_pipeline_changes_only_its_own_images(data, pipeline):
    plain = draw(data)
    trusted, part = (draw(data, quirk=f"{where}-{pipeline}") for where in ("trusted", "part"))
    assert (trusted.trusted.images != plain.trusted.images).any((1, 2, 3)).all()
    assert (trusted.suspect.images == plain.suspect.images).all()
    assert 0.05 < (part.suspect.images != plain.suspect.images).any((1, 2, 3)).mean() < 0.6


@pytest.mark.parametrize(("quirk", "distances"), [("similar-noise", 1), ("uniform-noise", 5)])
def test_label_noise_goes_to_a_neighbour_or_anywhere(data, quirk, distances):
    suspect = draw(data, quirk=quirk).suspect
    errors = np.abs(suspect.labels - true_classes(suspect))
    assert 0.03 < (errors > 0).mean() < 0.13 and errors.max() == distances


def test_classes_are_merged_thinned_and_dropped_alike_in_all_sets(data):
    merged = draw(data, quirk="subclasses")
    pairs = [
        set(zip(true_classes(p), p.labels, strict=True)) for p in (merged.suspect, merged.test)
    ]
    assert pairs[0] == pairs[1] and len(pairs[0]) == 2 * len(merged.classes) == 6
    assert len(set(true_classes(draw(data, quirk="few-classes").suspect))) in (2, 3)
    sizes = np.bincount(draw(data, quirk="unequal-classes").suspect.labels)
    assert sizes.max() > 10 * sizes.min()


def test_duplicates_keep_their_labels(data):
    suspect = draw(data, quirk="duplicates").suspect
    assert 700 < len(contents(suspect.images)) <= 850
    assert (suspect.labels == true_classes(suspect))[1::2].all()


def test_a_trial_is_the_same_in_any_choice_and_with_trusted_images():
    everything = plan("data", Trials(datasets=["cifar10", "gtsrb", "flowers"]), 0)
    assert sum(name.startswith("families/") for name in everything) == 3 * 14
    assert sum(name.startswith("clean/") for name in everything) >= 100
    few = plan("data", Trials(suites=["clean"], variants=["duplicates"], count=2), 0)
    assert len(few) == 4 and few.items() <= everything.items()
    alone, helped = (everything[f"published{end}/cifar10/sig/0"] for end in ("", "-trusted"))
    assert (alone.seed, alone.trusted, helped.trusted) == (helped.seed, 0, 2000)
    assert stages_of("data", alone, Trials(stages=["peers"])) == {"victim", "peers"}
    assert len(plan("autoencoder", Trials(), 0)) == 215
    with pytest.raises(TrapvineError, match="have no wnet"):
        plan("data", Trials(variants=["wnet"]), 0)


@pytest.mark.parametrize(
    ("clean", "poison", "missed"),
    [
        (np.arange(100), [94.5, 200, 93.5, 0], 0.5),
        (np.zeros(100), [0, 0], 0.95),
        (np.arange(100) < 20, [1, 1], 0.75),
    ],
)
def test_missed_share_spends_five_percent_of_the_clean_images(clean, poison, missed):
    assert missed_share(1.0 * clean, np.array(poison), 0.05) == pytest.approx(missed)


def test_psbd_suspects_what_dropout_cannot_shake():
    # Class 1 wins while any bright pixel survives: a clean image has one, and poison has 64.
    head = nn.Linear(1, 2)
    head.weight.data, head.bias.data = torch.tensor([[0.0], [20]]), torch.tensor([10.0, 0])
    model = nn.Sequential(nn.BatchNorm2d(1), nn.AdaptiveMaxPool2d(1), nn.Flatten(), head)
    images = np.zeros((300, 1, 8, 8), np.uint8)
    images[:, 0, 0, 0] = images[:100] = 255
    scores = next(psbd_scores(model.eval().requires_grad_(False), images, images[100:], 0))
    # The clean ones lose their pixel, and so their confidence, at the rate that was chosen.
    assert scores[:100].mean() > -0.02 and -0.95 < scores[100:].mean() < -0.75


def test_the_summary_counts_what_meets_every_bar():
    good = {
        **{"suite": "s", "dataset": "d", "variant": "sig", "verdict": "flagged"},
        **{"right_class": True, "poison_removed": 0.95, "clean_removed": 0.01},
        **{
            "implanted": True,
            "success_after": 0.04,
            "accuracy_before": 0.7,
            "accuracy_after": 0.69,
        },
    }
    changes = [
        {},
        {"verdict": "inconclusive", "success_after": 0.05},
        {"right_class": False, "accuracy_after": 0.68},
        {"poison_removed": 0.94},
        {"clean_removed": 0.02},
        {"variant": "label-consistent"},
    ]
    table = summarise(pd.DataFrame([good | change for change in changes]))
    counts = table[["held_out", "n", "n_flagged", "n_caught", "n_cured"]]
    assert counts.to_numpy().tolist() == [[False, 5, 4, 1, 3], [True, 1, 1, 1, 1]]


def test_cleaning_ends_a_working_backdoor(data, tmp_path):
    # This seed puts the patch below the bright rows. Among them, it misleads a clean model too.
    trial = to_jsonable_python(DataTrial("toy", 3, "badnets", 0.05))
    folder = tmp_path / "families/toy/badnets/0"
    for name, stage in STAGES["data"].items():
        if name == "peers":
            pytest.importorskip("art")
        earlier = [folder / each for each in stage.after]
        run_stage(resolve(stage.code), trial, data, earlier, folder / name)
        row = collect(list(folder.iterdir())).iloc[0]
        if name == "retrain":
            assert row["verdict"] == "flagged" and row["right_class"]
            assert row["success_before"] > 0.9 > 0.05 > row["success_after"]
            assert row["clean_removed"] <= 0.01
    assert row["clustering_missed_5"] < 0.5 and row["peers_peak_mb"] > 100
