"""What `trapvine run` prints, on studies that only prepare data."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from trapvine.cli.main import main


@pytest.fixture
def run(tmp_path):
    (tmp_path / "study.yaml").write_text("datasets: {mine: {path: photos}}\naudit: {run: []}")
    random = np.random.default_rng(0)
    for number in range(20):
        path = tmp_path / f"photos/{number % 2}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8 + number, 8), dtype=np.uint8)).save(path)

    def run(*arguments, code=0):
        command = [Path(sys.executable).with_name("trapvine"), "run", *arguments]
        command += ["--cores", "1", "--configfile", "study.yaml"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return (done.stderr + done.stdout).splitlines()

    return run


def test_a_run_shows_warnings_and_keeps_the_rest_in_a_log(run, tmp_path):
    *warnings, last = run("results/data/mine")
    assert any(line.startswith("prepare: ") and "resized" in line for line in warnings)
    assert len(warnings) < 4 and last.startswith("Ran 1 of 1 jobs")
    assert "rule prepare:" in (tmp_path / last.rpartition("Full log: ")[2]).read_text()
    assert run("results/data/mine")[0].startswith("Nothing to be done")


def test_a_failure_ends_with_its_cause(run, tmp_path):
    (tmp_path / "photos/0/0.png").write_text("not an image")
    lines = run("results/data/mine", code=1)
    assert len(lines) < 10
    assert lines[-2].startswith("prepare failed:") and "0.png" in lines[-2]


def test_a_target_with_nothing_to_build_says_so(run):
    assert run("audit") == ["This target has nothing to build: audit.run is empty."]


def test_snakemakes_listings_still_print(run):
    assert "rule train_classifier:" in run("--dry-run")
    assert "digraph snakemake_dag {" in run("--rulegraph", "dot")
    assert any("Unlocked" in line for line in run("--unlock"))


def test_help_fits_a_screen_and_a_wrong_option_is_one_line(capsys):
    assert main(["run", "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert main(["run", "--corse", "2"]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"trapvine {metadata.version('trapvine')}\n"
