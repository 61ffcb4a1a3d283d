import json
import math
from dataclasses import replace

import pandas as pd
import pytest

from trapvine.report.detection import detection_section
from trapvine.report.latent import outcome_over_seeds
from trapvine.report.paper import paper_section
from trapvine.report.parts import Answer, Section, Table
from trapvine.report.seeds import over_seeds
from trapvine.report.summary import summary_text


def summary(tables, attacks, study, **changes):
    section = detection_section(tables, attacks, replace(study, **changes))
    return " ".join(summary_text([section]).split())


@pytest.fixture(scope="module")
def one_seed(made_up):
    return made_up()


def test_the_plain_model_stands_beside_the_hardened_one(one_seed):
    parts = {part.name: part for part in detection_section(*one_seed).parts}
    lost = {row["Model"]: row["At 4/255"].split()[0] for row in parts["robustness_cost"].rows}
    assert lost == {"clean": "23.0%", "hardened": "10.4%"}


def test_it_says_which_guard_to_deploy_and_what_speaks_against_each(one_seed):
    text = summary(*one_seed)
    assert "mine: deploy the guard hardened, in results/guards/mine/hardened." in text
    assert 'trapvine.Guard.load("results/guards/mine/hardened")' in text
    assert "it misses 10.4% (10 of 96) in the worst case" in text
    assert "flags 4.0% of clean images, and 40.0% of the worst class" in text
    assert "tmm-o flags clean images too often: 100.0% after JPEG 90." in text
    assert "hardened flags clean images too often" not in text
    assert "not audited for backdoors" in text
    # The mean of the three attacks' rates would be 88.9%.
    assert "detects 97.0% (32 of 33)" in text


def test_several_seeds_give_the_mean_the_spread_and_the_exported_guards_own_figure(made_up):
    text = summary(*made_up(seeds=(0, 1)))
    assert "it misses 15.6% ± 7.4 in the worst case" in text
    assert "seed 0, which misses 10.4%" in text


def test_each_data_set_gets_its_own_decision_and_weaknesses(made_up):
    (first, attacks, study), (second, more, other) = (made_up((0, 1), dataset=n) for n in "ab")
    rates = second["detection"]
    unbounded = rates[rates["attack"] == "pgd"].assign(attack="cw", eps=math.nan)
    second["detection"] = pd.concat([rates, unbounded.assign(undetected_rate=0.5)])
    tables = {name: pd.concat([first[name], second[name]], ignore_index=True) for name in first}
    both = {
        name: getattr(study, name) | getattr(other, name)
        for name in ("datasets", "guards", "findings")
    }
    a, b = detection_section(tables, attacks + more, replace(study, **both)).answers
    assert (a.tone, a.warnings) == ("good", [])
    assert b.tone == "unsure"
    assert b.warnings == ["hardened misses 50.0% ± 0.0 under cw, an attack that ignores eps."]


def test_the_latent_tables_change_is_averaged_over_seeds():
    rows = pd.DataFrame({"condition": "backdoor", "seed": [0, 1], "change": [0.1, 0.3]})
    assert over_seeds(rows)["change"].tolist() == pytest.approx([0.2])


def test_detection_pools_its_counts_over_seeds():
    rows = {"seed": [0, 1, 2], "n_changed": [99, 1, 0], "detection_rate": [1, 0, None]}
    (row,) = over_seeds(pd.DataFrame(rows).assign(attack="cw", eps=None)).to_dict("records")
    assert (row["detection_rate"], row["detection_rate_min"], row["n_seeds"]) == (0.99, 0, 3)


def test_a_model_that_only_guesses_is_not_recommended_nor_its_rates_given(made_up):
    text = summary(*made_up(guessing=["hardened"]))
    assert "NO BETTER THAN GUESSING: it is 90.0% accurate" in text
    assert "No guard was exported for hardened." in text
    assert "no guard holds at eps 4/255. The best is tmm-o" in text
    assert "hardened misses" not in text
    text = summary(*made_up(guessing=["hardened", "tmm", "clean"]))
    assert "there is no guard to deploy" in text
    assert "misses" not in text


def test_without_an_adaptive_attack_no_guard_is_recommended(one_seed):
    text = summary(*one_seed, adaptive=[])
    assert "no guard has faced an adaptive attack yet" in text
    assert "deploy the guard" not in text


def test_it_gives_each_audit_of_the_training_data_and_the_copies_kept_out(made_up, finding):
    tables, attacks, study = made_up()
    about = study.datasets["mine"] / "dataset.json"
    copies = {"images": 1200, "excluded_test": 31, "excluded_calibration": 2}
    about.write_text(json.dumps(json.loads(about.read_text()) | {"copies": copies}))
    findings = [finding("a", "flagged"), finding("b", "inconclusive"), finding("c", "clear")]
    text = summary(tables, attacks, study, findings={"mine": findings})
    assert "the audit a flagged it, and removed 60 images" in text
    assert "the audit b was inconclusive" in text
    assert "the audit c found it clear" in text
    assert "1,200 images are exact or near copies" in text
    assert "31 test and 2 calibration images" in text


def test_each_of_the_papers_tables_has_an_outcome_or_a_reason(made_up, one_seed):
    section = paper_section(made_up(dataset="cifar10")[0])
    outcomes = {row["Result"].split(":")[0]: row["Outcome"] for row in section.parts[0].rows}
    # The paper detects every FGSM image, and 2 of 3 rules that out.
    assert outcomes["Table 2"] == "Partly reproduced: 2 of 3 figures are matched."
    assert outcomes["Table 1"].startswith("Reproduced")
    assert outcomes["Table 3"].startswith("Not compared: it needs mahalanobis or lid")
    (fact,) = section.answers[0].details
    assert "97.0% (32 of 33)" in fact
    assert "unweighted mean of 3 of the paper's ten attack columns is 88.9%" in fact
    assert "tmm.datasets has none" in paper_section(one_seed[0]).answers[0].headline


@pytest.mark.parametrize(
    ("backdoor", "start"),
    [([2], "appeared, but"), ([2, 2], "appeared in"), ([2] * 3, "reproduced"), ([2, 0], "did not")],
)
def test_a_latent_effect_reproduces_only_beyond_chance(backdoor, start):
    clean = pd.DataFrame(1, range(len(backdoor)), ["baseline", "control"])
    assert outcome_over_seeds(pd.Series(backdoor), clean).startswith(start)


def test_a_long_summary_drops_details_but_no_warning():
    answer = Answer("head\x1b[2J", warnings=["warning"], details=["detail"] * 8)
    part = Table("t", "", "", [], pd.DataFrame())
    short, long = (summary_text([Section("?", [answer] * n, parts=[part])]) for n in (2, 9))
    assert (short.count("detail"), long.count("detail"), long.count("warning")) == (16, 0, 9)
    assert "\x1b" not in short
