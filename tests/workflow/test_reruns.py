"""Which jobs run after each kind of change.

The rules, hashes and Snakemake are real. The jobs only create empty outputs, which keeps it quick.
"""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from workflow_support import HOME, command, snakemake, write_config

STUDY = {
    "datasets": {"mine": {"path": "photos"}},
    "tmm": {
        "datasets": ["digits", "mine"],
        "attacks": ["pgd", "margin", "own"],
        "own_attacks": {"own": {"code": "own_attack:own"}},
        "detectors": ["tmm-o"],
        "eps": [0.2],
    },
}
HOLLOW_JOBS = """
import os, pathlib, sys

if "--serve" in sys.orig_argv:
    os._exit(0)
if "--spec" in sys.orig_argv:
    for word in sys.orig_argv[sys.orig_argv.index("--output") : sys.orig_argv.index("--spec")]:
        if word.startswith("results/"):
            path = pathlib.Path(word)
            path.touch() if path.suffix else path.mkdir(exist_ok=True)
    os._exit(0)
"""
TRAINING = {"train_classifier", "train_autoencoder"}
SUMMING_UP = {"results/tables/detection.parquet", "results/report.html"}


@dataclass
class Project:
    """A finished study, and its own copy of trapvine."""

    root: Path

    @property
    def folder(self):
        return self.root / "study"

    def terminal(self, *arguments, home="home"):
        search = os.pathsep.join(map(str, [self.root / home / "src", self.root / "hollow"]))
        env = os.environ | {"PYTHONPATH": search}
        return snakemake(self.folder, *arguments, home=self.root / home, env=env)

    def run(self, *arguments, **options):
        """Each job that runs, by its first output, with its rule."""
        terminal = self.terminal(*arguments, **options)
        jobs = re.findall(r"rule (\w+):\n(?:    input: .*\n)?    output: ([^,\s]+)", terminal)
        assert jobs or "Nothing to be done" in terminal, terminal
        return {output: rule for rule, output in jobs}

    def planned(self, change=None, **options):
        if change:
            write_config(self.folder, STUDY, change)
        return self.run("--dry-run", **options)

    def append(self, name, text="\nEDITED = True\n"):
        with (self.root / name).open("a") as file:
            file.write(text)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"))
    for name in "src", "rules", "workflow_scripts", "profiles", "envs", "benchmarks":
        shutil.copytree(HOME / name, project.root / "home" / name)
    for name in "Snakefile", "config.yaml":
        shutil.copy(HOME / name, project.root / "home")
    files = {
        "hollow/sitecustomize.py": HOLLOW_JOBS,
        "study/own_attack.py": "from own_helper import own",
        "study/own_helper.py": "def own(victim, task): return task.images",
        "study/photos/cat/1.png": "one",
        "study/photos/dog/2.png": "two",
    }
    for name, text in files.items():
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / name).write_text(text)
    write_config(project.folder, STUDY)
    return project, project.run("--scheduler", "greedy")


@pytest.fixture
def project(finished, tmp_path):
    return Project(shutil.copytree(finished[0].root, tmp_path / "copy"))


@pytest.fixture
def jobs(finished):
    """The first run's jobs whose output matches a pattern."""

    def matching(pattern):
        found = {output for output in finished[1] if re.search(pattern, output)}
        assert found
        return found

    return matching


def backwards(value):
    return {key: backwards(value[key]) for key in reversed(value)} if type(value) is dict else value


def test_touching_reinstalling_reordering_and_commenting_rerun_nothing(project):
    config = project.folder / "study.yaml"
    config.write_text(yaml.dump(backwards(yaml.safe_load(config.read_text())), sort_keys=False))
    project.append(
        "home/src/trapvine/training/loop.py", '\n\n# A comment\n"""and a docstring."""\n'
    )
    (project.root / "home").rename(project.root / "elsewhere")
    # Inputs last, so that each is newer than what was made from it.
    for file in sorted(project.root.rglob("[!.]*"), key=lambda file: -file.stat().st_mtime):
        file.touch()
    assert project.planned(home="elsewhere") == {}


def test_how_to_compute_reruns_nothing(project):
    compute = {"threads": 2, "device": "cpu", "checkpoint_seconds": 5}
    assert project.planned({"compute": compute}) == {}


def renamed(outputs, old, new):
    return {output.replace(old, new) for output in outputs}


def test_one_more_attack(project, jobs):
    planned = project.planned({"tmm": {"attacks": ["fgsm", *STUDY["tmm"]["attacks"]]}})
    assert set(planned) == renamed(jobs("/pgd/"), "pgd", "fgsm") | jobs("guards") | SUMMING_UP


def test_one_more_eps(project, jobs):
    new_cells = renamed(jobs("eps0.2"), "eps0.2", "eps0.1")
    planned = project.planned({"tmm": {"eps": [0.2, 0.1]}})
    assert set(planned) == new_cells | jobs("guards") | SUMMING_UP


def test_one_more_seed(project, jobs):
    new = renamed(jobs("^results/(classifiers|attacks|scores)") - jobs("sweep"), "seed0", "seed1")
    assert set(project.planned({"tmm": {"seeds": [0, 1]}})) == new | jobs("guards") | SUMMING_UP


def test_one_more_data_set(project, jobs):
    change = {
        "datasets": {"more": {"path": "photos"}},
        "tmm": {"datasets": ["digits", "more", "mine"]},
    }
    assert set(project.planned(change)) == renamed(jobs("/mine"), "mine", "more") | SUMMING_UP


def test_the_false_positive_target(project, jobs):
    expected = jobs("/detectors/|^results/scores|/margin/|guards") | SUMMING_UP
    assert set(project.planned({"tmm": {"fpr": 0.01}})) == expected


def test_a_training_setting_for_one_data_set(project, jobs):
    change = {"tmm": {"models": {"tmm": {"per_dataset": {"mine": {"epochs": 1}}}}}}
    assert set(project.planned(change)) == jobs("/mine/tmm[/-]") | SUMMING_UP


@pytest.mark.parametrize("image", ["cat/1.png", "cat/new.png"])
def test_an_image_changed_or_added(project, jobs, image):
    folder = project.folder / "photos"
    before = (folder / "cat/1.png").stat()
    (folder / image).write_text("won")
    os.utime(folder / image, ns=(before.st_atime_ns, before.st_mtime_ns))  # same size and date
    assert set(project.planned()) == jobs("/mine") | SUMMING_UP


@pytest.mark.parametrize(
    ("file", "attack"),
    [("home/src/trapvine/attacks/pgd.py", "pgd"), ("study/own_helper.py", "own")],
)
def test_an_attacks_source(project, jobs, file, attack):
    project.append(file)
    assert set(project.planned()) == jobs(f"/{attack}/|guards") | SUMMING_UP


def test_plotting_code_and_a_new_registry_entry(project, jobs):
    project.append("home/src/trapvine/report/drawing.py")
    entry = 'ATTACKS["new"] = AttackEntry(code="trapvine.attacks.fgsm:fgsm")'
    project.append("home/src/trapvine/config/registry.py", f"\n{entry}\n")
    assert {"results/report.html"} <= set(project.planned()) <= jobs("guards") | SUMMING_UP


def test_the_training_loop_reruns_all_training_and_no_data(project, finished):
    project.append("home/src/trapvine/training/loop.py")
    planned = project.planned()
    assert {output for output, rule in finished[1].items() if rule in TRAINING} <= set(planned)
    assert not {"prepare", "poison"} & set(planned.values())


@pytest.mark.parametrize("file", ["compute/batches.py", "config/classifier.py"])
def test_shared_numerical_code_reruns_training(project, jobs, file):
    project.append(f"home/src/trapvine/{file}")
    assert jobs("/model.safetensors") <= set(project.planned())


def test_a_template_reruns_the_report_and_planning_code_nothing(project):
    project.append("home/src/trapvine/report/page.html", "<p>")
    project.append("home/src/trapvine/workflow/job.py")
    assert set(project.planned()) == {"results/report.html"}


def test_without_snakemakes_records_a_changed_setting_is_not_missed(project, jobs):
    shutil.rmtree(project.folder / ".snakemake")
    assert jobs("/detectors/") <= set(project.planned({"tmm": {"fpr": 0.01}}))


def test_training_and_all_after_it_use_what_the_audit_kept(project, jobs):
    case = {"suspect": "mine", "trusted": "digits"}
    audit = {"run": ["digits-poisoned", "theirs"], "cases": {"theirs": case}}
    write_config(project.folder, STUDY, {"audit": audit})
    terminal = project.terminal("--dry-run")
    inputs = re.findall(r"rule (\w+):\n    input: (.*)", terminal)
    assert {rule for rule, files in inputs if "results/data/mine" in files} == {
        "clean",
        "check_classes",
    }
    assert {rule for rule, files in inputs if "results/audit/theirs/cleaned" in files} >= {
        *("train_classifier", "calibrate", "attack", "sweep"),
        *("score_clean", "score_harmless", "export_guard", "write_report"),
    }
    assert "theirs/finding.safetensors" in dict(inputs)["export_guard"]
    assert "classifiers/digits" not in dict(inputs)["train_classifier"] + dict(inputs)["calibrate"]


def test_cleaned_data_given_by_hand_is_built_first_and_follows_its_source(project):
    change = {
        "datasets": {"clean": {"path": "./results/audit/theirs/cleaned/"}},
        "audit": {"run": [], "cases": {"theirs": {"suspect": "mine", "trusted": "digits"}}},
    }
    write_config(project.folder, STUDY, change)
    assert [*project.run("results/data/clean").values()] == ["audit_dataset", "clean", "prepare"]
    (project.folder / "photos/cat/1.png").write_text("poisoned")
    assert "results/data/clean" in project.run("results/data/clean", "--dry-run")


def test_a_users_note_outlives_a_rebuilt_guard_even_after_a_killed_run(project):
    guard = "results/guards/mine/tmm-o"
    (project.folder / guard / "note.txt").write_text("deployed on Monday")
    shutil.copytree(project.folder / guard, project.folder / ".snakemake/backups" / guard)
    assert project.run(guard, "--force") == {guard: "export_guard"}
    assert (project.folder / guard / "note.txt").read_text() == "deployed on Monday"


def test_a_run_with_no_config_file_leaves_a_study_alone(project):
    done = subprocess.run(
        [*command()[:-4], "--cores", "1"], cwd=project.folder, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "add --configfile study.yaml" in done.stderr
