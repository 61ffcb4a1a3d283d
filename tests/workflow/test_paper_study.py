"""Every kind of model, in a study that borrows the name of one of the paper's data sets."""

import numpy as np
import pandas as pd
import pytest
from browser import render
from workflow_support import snakemake, write_config

FEW = {"examples": 100, "references": 100}


@pytest.fixture(scope="module")
def study(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    (folder / "data").mkdir()
    for split in "train", "test":
        rows = digits.split(split)[::2]
        images, labels = digits.images[rows, 0], digits.labels[rows]
        np.savez(folder / "data" / f"{split}.npz", images=images, labels=labels)
    change = {
        "datasets": {"cifar10": {"path": "data", "size": 14, "channels": 1}},
        "vcae": {"datasets": []},
        "audit": {"run": []},
        "tmm": {
            "datasets": ["cifar10"],
            "models": {
                name: {"width": 8, "epochs": 6, "flip": False, "batch_size": 32}
                for name in ("clean", "tmm", "trapdoor")
            },
            "modes": ["targeted"],
            "attacks": ["fgsm", "transfer", "equation2"],
            "detectors": ["tmm-o", "trapdoor", "mahalanobis-fgsm"],
            "options": {"mahalanobis-fgsm": FEW | {"eps": 0.2}},
            "images": 32,
            "harmless": {"images": 100},
        },
    }
    write_config(folder, change)
    snakemake(folder, "results/report.html")
    return folder


def table(study, name):
    return pd.read_parquet(study / "results/tables" / f"{name}.parquet")


def test_each_attack_and_detector_meets_the_models_that_suit_it(study):
    rates = table(study, "detection").query("attack != 'worst_case'")
    assert rates.groupby("detector")["attack"].agg(set).to_dict() == {
        "none": {"fgsm", "transfer"},
        "mahalanobis-fgsm": {"fgsm", "transfer"},
        "trapdoor": {"fgsm", "transfer"},
        "tmm-o": {"fgsm", "transfer", "equation2"},
    }
    assert set(rates["fitted_on"].dropna()) == {"fgsm"}


def test_the_papers_figures_stand_beside_the_right_rows(study):
    def printed(name, column="paper", where="n > 0"):
        rows = table(study, name).query(where).dropna(subset=column)
        return dict(zip(rows["detector"], (100 * rows[column]).round(2), strict=True))

    assert printed("tmm_table2") == {"mahalanobis-fgsm": 94.2, "tmm-o": 100, "trapdoor": 98.47}
    assert printed("tmm_table5", "paper_fpr", "change == 'blur' and amount == 0.6") == {
        "mahalanobis-fgsm": 19.38,
        "tmm-o": 13.36,
        "trapdoor": 10.57,
    }
    assert printed("tmm_table6") == {"tmm-o": 76.84}


def test_the_report_shows_the_tables_that_have_rows(study, tmp_path):
    text = render(study / "results/report.html", tmp_path)["text"]
    assert [number for number in range(1, 7) if text.count(f"Table {number}:") > 1] == [1, 2, 5, 6]
    assert "/ 76.8" in text
    assert not {"nan", "<na>"} & set(text.lower().split())
