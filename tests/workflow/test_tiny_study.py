import re
import shutil
import zipfile

import pandas as pd
import pytest
import torch
from browser import render
from workflow_support import HOME, snakemake, write_config

from trapvine import Guard
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset


def table(folder, name):
    return pd.read_parquet(folder / "results/tables" / f"{name}.parquet")


def test_the_trap_catches_an_attack_that_fools_the_clean_model(tiny_run):
    pgd = table(tiny_run, "detection").query("attack == 'pgd' and threat_model == 'offline'")
    rows = pgd.set_index("detector")
    assert rows.loc["none", "undetected_rate"] > 0.8
    assert rows.loc["tmm-o", "detection_rate"] > 0.9
    assert rows.loc["tmm-o", "fpr_lo"] <= rows.loc["tmm-o", "fpr"] < 0.15


def test_the_deployed_guard_confirms_the_worst_case(tiny_run):
    results = tiny_run / "results"
    guard, data = (
        Guard.load(results / "guards/digits/hardened"),
        Dataset.open(results / "data/digits"),
    )
    lost = False
    for shard in map(artifacts.read_arrays, results.glob("attacks/digits/hardened/*/*/*/shard0.*")):
        labels = torch.from_numpy(data.labels[shard["row"]])
        before, after = guard.check(data.floats(shard["row"])), guard.check(shard["images"])
        eligible = (before.labels == labels) & ~before.flagged
        lost |= (after.labels != labels) & ~after.flagged
    sweep = pd.read_parquet(results / "scores/digits/hardened/seed0/sweep-hardened.parquet")
    lost |= torch.tensor(pd.Index(shard["row"]).isin(sweep.query("eps <= 0.1 and lost > 0")["row"]))
    share = lost[eligible].float().mean().item()
    (worst,) = guard.about["measured"]["worst_case"]
    assert 0 < share < 1
    assert share == pytest.approx(worst["undetected_rate"])
    paired = table(tiny_run, "paired").set_index("other_detector")
    assert paired["undetected_rate"].to_dict() == pytest.approx({"tmm-o": share, "tmm-la": share})


def test_each_defence_has_a_curve_and_checks_and_the_terminal_names_those_that_fail(tiny_run):
    curves, checks = table(tiny_run, "curves"), table(tiny_run, "checks")
    assert curves.groupby(["detector", "threat_model"])["eps"].apply(list).to_dict() == {
        key: [0.05, 0.1, 1]
        for key in [("tmm-la", "live"), *((name, "offline") for name in checks["detector"])]
    }
    named = re.findall(
        r"FAILED CHECK of the attacks on (\S+)", (tiny_run / "terminal.txt").read_text()
    )
    assert sorted(named) == sorted(set(checks["detector"][~checks["passed"]]))
    assert named, "so short an attack cannot pass them all"


def test_only_the_backdoored_autoencoder_draws_the_trigger(tiny_run):
    latent = table(tiny_run, "latent").set_index("condition")
    assert list(latent.index) == ["baseline", "backdoor", "backdoor_clean"]
    brightness = latent["trigger_brightness"]
    assert brightness["backdoor"] > brightness["baseline"] + 0.02
    assert latent.loc["baseline", "kl"] == 0 < latent["control_kl"].min()


def test_comparing_the_studys_own_poison_repeats_its_row(tiny_run):
    backdoor = table(tiny_run, "latent").set_index("condition").loc["backdoor"]
    (shift,) = table(tiny_run, "latent_shift").to_dict("records")
    assert shift["kl_aligned"] == pytest.approx(backdoor["kl_aligned"], abs=2e-3)
    assert shift["total_correlation"] == pytest.approx(backdoor["total_correlation_qmc"], abs=5e-3)
    assert shift["control_kl_aligned"] == backdoor["control_kl_aligned"]
    assert shift["poisoned_share"] == pytest.approx(0.1, abs=0.02)


def test_the_audit_finds_the_planted_images(tiny_run):
    (verdict,) = table(tiny_run, "audit").to_dict("records")
    assert verdict["flagged"]
    assert verdict["affected"][0] == "0"
    ranking = pd.read_parquet(tiny_run / "results/audit/digits-poisoned/images.parquet")
    assert ranking["planted"].head(ranking["planted"].sum()).mean() > 0.95


def test_the_terminal_ends_with_the_headlines_and_the_reports_path(tiny_run):
    report = (tiny_run / "results/report.html").resolve()
    ending = f"{(tiny_run / 'results/summary.txt').read_text()}Report: {report}\n"
    assert (tiny_run / "terminal.txt").read_text().endswith(ending)
    assert "tmm-o misses" in ending


def test_the_report_renders_offline(tiny_run, tmp_path):
    seen = render(tiny_run / "results/report.html", tmp_path)
    assert len(seen["imageWidths"]) == len(list(tiny_run.glob("results/export/figures/*.pdf"))) >= 8
    assert min(seen["imageWidths"]) > 200
    assert (seen["requests"], seen["overflows"]) == (0, False)
    assert re.search(r"digits-poisoned \(a drill: .*\): FLAGGED", seen["text"])
    assert "nan" not in seen["text"].lower().split()


def test_snakemakes_own_report_has_captions(tiny_run, tmp_path):
    snakemake(tiny_run, "--report", tmp_path / "report.zip")
    with zipfile.ZipFile(tmp_path / "report.zip") as archive:
        assert any(name.endswith("/detection.csv") for name in archive.namelist())
        assert b"as CSV. A rate is a fraction" in archive.read("report/report.html")


def test_the_same_seed_in_another_folder_gives_the_same_tables(tiny_run, tmp_path):
    shutil.copy(tiny_run / "study.yaml", tmp_path)
    snakemake(tmp_path, "vcae", "audit")
    for name in "latent", "audit":
        pd.testing.assert_frame_equal(
            table(tmp_path, name), table(tiny_run, name), check_exact=True
        )


def test_a_configuration_fault_is_one_line(tmp_path):
    write_config(tmp_path, {"tmm": {"atacks": ["pgd"]}})
    output = snakemake(tmp_path, succeeds=False)
    assert (
        output.splitlines()[-1]
        == "Configuration error in tmm.atacks: unknown key. Did you mean attacks?"
    )
    assert "Traceback" not in output
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("flag", ["--dag", "--rulegraph"])
def test_graphs_print(tmp_path, flag):
    write_config(tmp_path)
    assert "digraph" in snakemake(tmp_path, flag, "dot")


def test_the_readmes_graph_has_only_real_rules_and_edges(tmp_path):
    def edges(mermaid):
        lines = [line.strip() for line in mermaid.splitlines()]
        names = dict(
            line.rstrip("]").split("[") for line in lines if line.startswith("id") and "[" in line
        )
        return {
            tuple(names.get(end, end) for end in line.split(" --> "))
            for line in lines
            if " --> " in line
        }

    write_config(tmp_path, {"audit": {"run": ["digits-clean"]}, "tmm": {"attacks": ["margin"]}})
    drawn = edges(snakemake(tmp_path, "--rulegraph", "mermaid-js"))
    shown = edges((HOME / "README.md").read_text())
    assert len(shown) > 10 and shown <= drawn
