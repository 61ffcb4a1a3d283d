"""What a run must leave alone: another study's results, and a user's own files."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image
from workflow_support import HOME

from trapvine import TrapvineError
from trapvine.cli.main import main
from trapvine.config.study import merged
from trapvine.config.validation import load_study, over_defaults
from trapvine.core import artifacts
from trapvine.workflow import paths
from trapvine.workflow.lineage import Lineage
from trapvine.workflow.ownership import Owner, claim, require_free
from trapvine.workflow.settings import study_of_run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRAPVINE_STUDY", "")  # so that planning leaves none behind
    random = np.random.default_rng(0)
    for name in "photos/cat", "photos/dog", "other/photos/car", "other/photos/bus":
        Path(name).mkdir(parents=True)
        Image.fromarray(random.integers(256, size=(8, 8), dtype=np.uint8)).save(f"{name}/1.png")


def run(*files):
    """All that a run does to a study's folder before its jobs, and then a report."""
    config = {}
    for file in files:
        config = merged(config, yaml.safe_load(Path(file).read_text()))
    settings = SimpleNamespace(configfiles=list(map(Path, files)))
    workflow = SimpleNamespace(is_main_process=True, config_settings=settings)
    study = study_of_run(workflow, HOME / "config.yaml", config)
    root, owner = Path(paths.root_of(study.name)), Owner.of_study(study, files)
    require_free(root, owner)
    copy = claim(root, owner)
    (root / paths.REPORT).write_text(" ".join(files) or "default")
    return copy


def write(file, path="photos", **settings):
    own = {"datasets": {"photos": {"path": path}}, "tmm": {"datasets": ["photos"]}}
    Path(file).write_text(yaml.safe_dump(merged(own, settings)))
    return file


def report(folder="results"):
    return Path(folder, paths.REPORT).read_text()


def test_a_first_study_follows_the_default_one_in_place_and_a_copy_is_kept():
    run()
    assert main(["init", "photos"]) == 0
    copy = run("study.yaml")
    assert (report(), report(copy)) == ("study.yaml", "default")
    with pytest.raises(TrapvineError, match=r"add --configfile study\.yaml"):
        run()
    assert report() == "study.yaml"


@pytest.mark.parametrize("trusted", [[], ["--trusted", "other/photos"]])
def test_init_audits_with_or_without_trusted_images(trusted):
    main(["init", "photos", *trusted])
    study = load_study(
        over_defaults(HOME / "config.yaml", yaml.safe_load(Path("study.yaml").read_text()))
    )
    assert Lineage(study).kept("photos") == "results/audit/photos/cleaned"
    assert study.audit.cases["photos"].trusted == ("trusted" if trusted else None)


@pytest.mark.parametrize("first_has_run", [True, False])
def test_each_further_init_gets_a_folder_of_its_own(first_has_run):
    main(["init", "photos"])
    if first_has_run:
        run("study.yaml")
    for file in "second.yaml", "third.yaml":
        main(["init", "other/photos", "--output", file])
    for file in "third.yaml", "second.yaml", "study.yaml":
        assert run(file) is None
    folders = "results", "results/photos", "results/photos-2"
    assert list(map(report, folders)) == ["study.yaml", "second.yaml", "third.yaml"]


@pytest.mark.parametrize(("images", "expected"), [("photos", None), ("other/photos", "photos")])
def test_init_under_a_deleted_files_name_goes_by_the_data(images, expected):
    main(["init", "photos"])
    run("study.yaml")
    Path("study.yaml").unlink()
    main(["init", images])
    assert yaml.safe_load(Path("study.yaml").read_text()).get("name") == expected


@pytest.mark.parametrize("name", [None, "shared"])
def test_another_file_is_another_study_even_on_the_same_data(name):
    run(write("a.yaml", name=name))
    with pytest.raises(TrapvineError, match=r"results of the study a\.yaml"):
        run(write("b.yaml", name=name, seed=1))


def test_editing_overlaying_and_renaming_a_study_rerun_it_in_place():
    run(write("a.yaml"))
    assert run(write("a.yaml", "other/photos", seed=1)) is None
    Path("more.yaml").write_text("seed: 2")
    assert run("a.yaml", "more.yaml") is None
    assert run("a.yaml") is None
    Path("a.yaml").rename("b.yaml")
    run("b.yaml")
    assert report() == "b.yaml"


def test_a_folder_with_no_record_belongs_to_the_study_of_its_data():
    for name, path in ("photos", "./photos"), ("digits", None):
        about = {"provenance": {"settings": {"source": {"path": path}}}}
        Path("results/data", name).mkdir(parents=True)
        Path("results/data", name, "dataset.json").write_text(json.dumps(about))
    guard = Path("guards/photos/hardened/guard.json")
    artifacts.write_json("results" / guard, version="0.2.1")
    for files in [], [write("second.yaml", "other/photos")]:
        with pytest.raises(TrapvineError, match="results of a study of photos"):
            run(*files)
    main(["init", "other/photos", "--output", "third.yaml"])
    assert "name: photos" in Path("third.yaml").read_text()
    assert "0.2.1" in (run(write("study.yaml")) / guard).read_text()


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("results/data/photos", "datasets.photos.path: .* would erase it"),
        ("results/data/photos/inner", "datasets.photos.path: .* would erase it"),
        ("results/data/digits", "would erase results/data/digits/cat"),
        ("results/poisoned/digits/paper/seed0", "would erase it"),
    ],
)
def test_data_where_a_job_would_write_stops_the_run(place, message):
    Path(place).parent.mkdir(parents=True)
    Path("photos").rename(place)
    with pytest.raises(TrapvineError, match=message):
        run(write("a.yaml", place))


def test_an_audit_never_runs_on_its_own_cleaned_output():
    audit = {"run": ["case"], "cases": {"case": {"suspect": "photos", "trusted": "digits"}}}
    with pytest.raises(TrapvineError, match="would replace its own finding"):
        run(write("a.yaml", "results/audit/case/cleaned", audit=audit))


def test_rewriting_a_folder_drops_its_old_files_and_keeps_a_users():
    folder = Path("guard")

    def rewrite(*names):
        with artifacts.atomic(folder) as temporary:
            temporary.mkdir()
            for name in names:
                (temporary / name).write_text(" ".join(names))

    rewrite("old", "both")
    (folder / "note").write_text("mine")
    rewrite("both", "new")
    found = {file.name: file.read_text() for file in folder.glob("[!.]*")}
    assert found == {"both": "both new", "new": "both new", "note": "mine"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "Guards"}, "name: results/Guards has another use"),
        ({"path": "nowhere"}, "datasets.photos.path: nowhere does not exist"),
        ({"path": "~nobody-here/x"}, "datasets.photos.path: .* does not exist"),
        ({"tmm": {"models": {"tmm": {"weights": "no.pt"}}}}, "tmm.weights: no.pt does not exist"),
    ],
)
def test_a_taken_name_or_a_missing_file_is_named(settings, message):
    with pytest.raises(TrapvineError, match=message):
        run(write("a.yaml", **settings))
