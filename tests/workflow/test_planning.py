"""What is known before a job runs: its environment, its code and what it asks for."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from live_runs import site_profile
from workflow_support import HOME

from trapvine.workflow.code_hash import code_hash, hashed_modules
from trapvine.workflow.fingerprint import fingerprint


def test_the_conda_environment_agrees_with_pyproject():
    project = tomllib.loads((HOME / "pyproject.toml").read_text())["project"]
    environment = yaml.safe_load((HOME / "envs/trapvine.yaml").read_text())
    python, _, from_pip = environment["dependencies"]
    wanted = project["dependencies"] + project["optional-dependencies"]["models"]
    assert from_pip["pip"] == [name for name in wanted if not name.startswith("snakemake")]
    assert python.replace("python=", ">=") == project["requires-python"]


@pytest.fixture(scope="module")
def paper_plan(tmp_path_factory):
    """The dry run's terminal, with every import listed, and the folder that it ran in."""
    folder = tmp_path_factory.mktemp("paper")
    site = {"slurm_partition": "batch", "slurm_account": "lab-7", "qos": "long"}
    profile = site_profile(folder, site_gpu_type="a100", site_max_mem_mb=3150, **site)
    command = [sys.executable, "-X", "importtime", "-m", "snakemake", "-s", HOME / "Snakefile"]
    command += ["--profile", profile, "--configfile", HOME / "presets/paper.yaml", "--dry-run"]
    return subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True), folder


def test_the_paper_is_planned_without_data_or_torch(paper_plan):
    terminal, folder = paper_plan
    imported = set(re.findall(r"\| +(\w+)$", terminal, re.MULTILINE))
    assert "pydantic" in imported
    assert not imported & {"torch", "matplotlib", "scipy", "pyvinecopulib"}
    assert not (folder / "results").exists()
    assert set(re.findall(r"output: (results/\w+|downloads)", terminal)) == {
        "results/paper",
        "downloads",
    }


def test_what_the_papers_jobs_ask_a_site_for(paper_plan):
    asked = {}
    for rule, line in re.findall(r"(?ms)^rule (\w+):.*?resources: (.*?)$", paper_plan[0]):
        asked.setdefault(rule, []).append(dict(re.findall(r"(\w+)=([^,]+)", line)))
    on_gpu = {"train_classifier", "calibrate", "attack", "score_clean", "score_attack"}
    on_cpu = {"prepare", "poison", "train_autoencoder", "fit_vine", "evaluate_grid"}
    assert on_gpu | on_cpu <= set(asked)
    for rule in on_gpu | on_cpu:
        for job in asked[rule]:
            gpus = ("1", "a100") if rule in on_gpu else ("0", None)
            assert (job["gpu"], job.get("gpu_model")) == gpus
            site = job["slurm_partition"], job["slurm_account"], job["qos"]
            assert site == ("batch", "lab-7", "long")
            assert int(job["runtime"]) <= 1440
    assert {job["runtime"] for job in asked["train_classifier"]} == {"1440"}
    assert {job["mem_mb"] for job in asked["train_classifier"]} == {"3150"}
    assert len({job["runtime"] for job in asked["attack"]}) > 2


def test_code_hash_follows_meaning_not_layout(tmp_path):
    def hashed(text):
        script = tmp_path / f"{len(list(tmp_path.iterdir()))}.py"
        script.write_text(text)
        return code_hash(script)

    assert hashed("f(1, 'a')") == hashed('"""Doc."""\n# Comment\nf(\n  1,\n  "a",\n)')
    different = [
        *("f(1)", "f(1.0)", "f(True)", "f('1')", "f(None)", "f()", "f(a=1)", "x[1:]", "x[:1]"),
        *("f(g(1), 2)", "f(g(1, 2))", "{**a, b: c}", "{b: a, **c}", "global a", "global b"),
        *("if a:\n b\n c", "if a:\n b\nc", "if a:\n b\nelse:\n c"),
    ]
    assert len(set(map(hashed, different))) == len(different)


def test_a_jobs_hash_covers_every_module_that_its_script_loads():
    script = HOME / "workflow_scripts/train_classifier.py"
    code = f"import runpy, sys; runpy.run_path({str(script)!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name for name in loaded if re.match(r"trapvine\.(?!workflow)", name)}
    hashed = set(hashed_modules(script))
    assert len(ours) > 20 and ours <= hashed
    # Nor does a new attack or setting elsewhere train every model again.
    assert not {"trapvine.config.registry", "trapvine.config.study"} & hashed


def test_the_unhashed_planning_code_computes_nothing():
    for file in HOME.glob("src/trapvine/workflow/*.py"):
        at_run_time = re.sub(r"if TYPE_CHECKING:\n(    .*\n)+", "", file.read_text())
        assert not re.search(r"(import|from) (numpy|torch|scipy|pandas|PIL)\b", at_run_time), file


def test_only_the_submitting_host_reads_a_users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    look = fingerprint.__wrapped__  # as a new process would
    Path("labels.csv").write_text("a.png,cat")
    Path("a.png").write_text("one")
    first = look(Path("labels.csv"), True)
    Path("study.yaml").write_text("seed: 1")
    assert look(Path("labels.csv"), True) == first
    Path("a.png").write_text("another")
    assert look(Path("labels.csv"), False) == first
    assert look(Path("labels.csv"), True) != first
