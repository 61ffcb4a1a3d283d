import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from docs_support import write_example_files
from PIL import ExifTags, Image

from trapvine import Guard, TrapvineError
from trapvine.cli.main import main
from trapvine.core import artifacts
from trapvine.deploy.summary import summary
from trapvine.detectors.detector import load_detector
from trapvine.evaluation.export import Scores, export_guard
from trapvine.evaluation.scores import score_clean
from trapvine.models.classifier import Classifier


@pytest.fixture(scope="module")
def clean(stored, small_data):
    model = Classifier.load(stored / "guard/model.safetensors")
    detector = load_detector(stored / "guard/detector.safetensors", model)
    return score_clean([detector], small_data).assign(dataset="digits", model="hardened", seed=4)


@pytest.fixture
def export(stored, small_data, clean, tmp_path):
    def export(clean=clean, attacked=(), data=small_data, findings=()):
        scores = Scores(clean, attacked, [], [0.1], ["margin"], [4, 5])
        files = (stored / f"guard/{name}.safetensors" for name in ("model", "detector"))
        export_guard(tmp_path / "guard", *files, data, scores, findings, 20)
        return tmp_path / "guard"

    return export


def attack_scores(clean, attack, lost):
    """An attack that beats `lost` of the first 20 images that are correct and unflagged."""
    cell = clean[(clean["prediction"] == clean["label"]) & ~clean["flagged"]].head(20)
    return cell.drop(columns="label").assign(
        prediction=(cell["label"] + (np.arange(20) < lost)) % 10,
        **{"attack": attack, "mode": "untargeted", "threat_model": "offline", "target": 0},
        **dict.fromkeys(["eps", "linf", "l2", "queries"], 0.1),
    )


def test_the_worst_case_is_stated_with_its_seed(export, clean):
    about = Guard.load(export(attacked=[attack_scores(clean, "margin", 5)])).about
    text = " ".join(summary(about))
    assert "worst case at eps 0.1: 25% of 20 attacked images" in text
    assert "own seed, 4" in text


@pytest.mark.parametrize("attacks", [[], ["pgd"]])
def test_without_an_adaptive_attack_no_worst_case_is_claimed(export, clean, attacks):
    about = Guard.load(export(attacked=[attack_scores(clean, name, 0) for name in attacks])).about
    assert not all(about["measured"]["checks_passed"].values())
    assert summary(about)[0].startswith("No worst case was measured")


def test_it_names_the_worst_class(export, clean, small_data):
    flagged = (clean["label"] == 7) & (clean.groupby("label").cumcount() < 4)
    data = replace(small_data, classes=list("abcdefghij"))
    measured = Guard.load(export(clean.assign(flagged=flagged), data=data)).about["measured"]
    assert measured["worst_class"] == "h"
    assert measured["worst_class_fpr"] == 4 / (clean["label"] == 7).sum()


def test_it_states_the_audits_verdict_or_that_there_was_none(export, tmp_path):
    about = Guard.load(export()).about
    assert about["audit"]["verdict"] == "none"
    assert summary(about)[-1].startswith("No audit")
    cases = [
        {"case": "own", "verdict": "clear", "n_suspect": 3000, "n_removed": 0},
        {"case": "vendor", "verdict": "flagged", "n_suspect": 3000, "n_removed": 60},
    ]
    for case in cases:
        artifacts.write_arrays(tmp_path / f"{case['case']}.safetensors", {}, finding=case)
    about = Guard.load(export(findings=sorted(tmp_path.glob("*.safetensors")))).about
    assert about["audit"] == {"verdict": "flagged", "cases": cases}
    assert "flagged, and removed 60 of 3000" in summary(about)[-1]


def test_files_are_decoded_as_the_data_set_was(export, small_data):
    guard = Guard.load(export(data=replace(small_data, decoding={"bits": 12, "background": 0})))
    digit = np.array(small_data.images[0, 0])
    twelve_bits, white_on_transparent = digit.astype(np.uint16) << 4, [digit * 0 + 255, digit]
    for pixels in twelve_bits, np.stack(white_on_transparent, -1):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        assert guard.check([file.getvalue()]).scores.equal(guard.check(digit).scores)


@pytest.mark.parametrize("decoding", [{}, {"bits": 12, "background": 0, "short_side": 16}])
def test_the_manuals_program_serves_files_without_torch(export, small_data, tmp_path, decoding):
    folder = export(data=replace(small_data, decoding=decoding))
    write_example_files(tmp_path)
    files, turned = [], Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for row in np.random.default_rng(0).permutation(small_data.split("test"))[:30]:
        pixels = np.array(small_data.images[row, 0])
        larger = Image.fromarray(pixels).resize((40, 32))
        forms = {
            "grey.png": Image.fromarray(pixels),
            "turned.jpg": larger.convert("RGB").rotate(90, expand=True),
            "transparent.png": Image.merge("LA", [larger.point(lambda _: 200), larger]),
            "deep.png": Image.fromarray(pixels.astype(np.uint16) << decoding.get("bits", 16) - 8),
        }
        for name, image in forms.items():
            files.append(tmp_path / f"{row}-{name}")
            image.save(files[-1], exif=turned if name == "turned.jpg" else b"")
    # A None in sys.modules makes that import fail.
    start = "import sys; sys.modules.update(torch=None, trapvine=None); import serve"
    printed = subprocess.check_output([sys.executable, "-c", start, folder, *files], cwd=tmp_path)
    served, verdict = [*map(json.loads, printed.splitlines())], Guard.load(folder).check(files)
    assert [row["class"] for row in served] == verdict.names
    assert [row["flagged"] for row in served] == verdict.flagged.tolist()
    assert 0 < verdict.flagged.sum() < len(files)


def test_a_guard_that_only_guesses_is_not_exported(export, clean, capsys):
    export()  # an earlier run's guard must not stay behind
    folder = export(clean.assign(label=(np.arange(len(clean)) % 10 == 0) * 1, prediction=0))
    assert [file.name for file in folder.glob("[!.]*")] == ["not-exported.json"]
    with pytest.raises(TrapvineError, match=r"right on 90\.0% .* no better than guessing"):
        Guard.load(folder)
    assert main(["check", str(folder), "."]) == 2
    assert "no better than guessing" in capsys.readouterr().err
