import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from trapvine import Guard, TrapvineError
from trapvine.data.dataset import Dataset


@pytest.fixture(scope="module")
def folder(tiny_run, tmp_path_factory):
    return shutil.copytree(
        tiny_run / "results/guards/digits/tmm-o", tmp_path_factory.mktemp("away") / "guard"
    )


@pytest.fixture(scope="module")
def guard(folder):
    return Guard.load(folder)


@pytest.fixture(scope="module")
def scored(tiny_run):
    """The workflow's scores of the clean test images, and those images."""
    scores = pd.read_parquet(tiny_run / "results/scores/digits/tmm/seed0/clean.parquet")
    scores = scores[scores["detector"] == "tmm-o"]
    return scores, np.array(Dataset.open(tiny_run / "results/data/digits").images[scores["row"]])


def test_verdicts_and_stored_rates_equal_the_workflows(guard, scored, tiny_run):
    scores, images = scored
    verdict = guard.check(images)
    assert verdict.flagged.tolist() == scores["flagged"].tolist()
    assert verdict.labels.tolist() == scores["prediction"].tolist()
    for name in "trap", "entropy", "probe":
        assert [name in fired for fired in verdict.filters] == (
            scores[f"margin_{name}"] > 0
        ).tolist()
    rates = pd.read_parquet(tiny_run / "results/tables/detection.parquet")
    worst = rates.query("detector == 'tmm-o' and attack == 'worst_case'").iloc[0]
    assert guard.about["measured"]["fpr"] == scores["flagged"].mean() > 0
    assert guard.about["measured"]["worst_case"][0]["undetected_rate_hi"] == pytest.approx(
        worst["undetected_rate_hi"]
    )


def test_every_form_of_input_gives_the_same_scores(guard, scored, tmp_path):
    images = scored[1][::40]
    pictures = [Image.fromarray(image[0]) for image in images]
    paths = [tmp_path / f"{number}.png" for number in range(len(images))]
    for picture, path in zip(pictures, paths, strict=True):
        picture.convert("RGBA").save(path)
    floats = torch.from_numpy(images) / 255
    forms = [
        images[:, 0],
        images.transpose(0, 2, 3, 1),
        images / 255,
        floats,
        list(floats),
        pictures,
        paths,
    ]
    for form in forms:
        torch.testing.assert_close(
            guard.check(form).scores, guard.margin(floats), atol=1e-4, rtol=0
        )
    alone = torch.cat([guard.check(str(path)).scores for path in paths])
    torch.testing.assert_close(alone, guard.margin(floats), atol=1e-4, rtol=0)
    assert torch.equal(guard.check(np.array(paths, str)).scores, guard.check(paths).scores)
    assert len(guard.check([]).flagged) == 0


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.full((2, 1, 14, 14), torch.nan), "must lie in"),
        (torch.full((2, 1, 14, 14), 255.0), "must lie in"),
        (-torch.ones(2, 1, 14, 14), "must lie in"),
        (torch.zeros(2, 3, 14, 14), "shape"),
        (torch.zeros(2, 196), "shape"),
        (np.zeros((2, 28, 28), np.uint8), "shape"),
        (np.zeros((2, 1, 14, 14), int), "floats in"),
        ("missing.png", "missing.png"),
        (None, "NoneType"),
    ],
)
def test_bad_input_is_an_error(guard, images, message):
    with pytest.raises(TrapvineError, match=message):
        guard.check(images)


def test_the_margin_of_nan_is_an_error(guard):
    with pytest.raises(TrapvineError, match="NaN"):
        guard.margin(torch.full((1, *guard.model.shape), torch.nan))


def test_the_margins_gradient_leads_downhill(guard, scored):
    images = (torch.from_numpy(scored[1][:50]) / 255).requires_grad_()
    before = guard.margin(images)
    (gradient,) = torch.autograd.grad(before.sum(), images)
    assert (guard.margin(images - 1e-4 * gradient.sign()) < before).float().mean() > 0.9


def test_it_loads_without_snakemake_or_pandas(folder):
    script = "import sys, trapvine; trapvine.Guard.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, folder], text=True).split()
    assert "torch" in modules
    assert not {"snakemake", "pandas"} & set(modules)


def test_a_newer_format_is_refused(folder, tmp_path):
    newer = shutil.copytree(folder, tmp_path / "newer")
    (newer / "guard.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(TrapvineError, match="Upgrade trapvine"):
        Guard.load(newer)


def test_a_callers_autocast_changes_no_score(guard, scored):
    images = scored[1][::10]
    with torch.autocast("cpu", torch.bfloat16):
        inside = guard.check(images)
    assert inside.scores.equal(guard.check(images).scores)


def test_a_callers_reduced_precision_is_off_inside_and_restored_after(stored, test_images):
    guard, switch, seen = Guard.load(stored / "guard"), torch.backends.mkldnn.matmul, []
    hook = torch.nn.modules.module.register_module_forward_pre_hook(
        lambda layer, _: seen.append(switch.fp32_precision) if hasattr(layer, "weight") else None
    )
    before, switch.fp32_precision = switch.fp32_precision, "bf16"
    try:
        for call in guard.check, guard.margin, guard.model:
            call(test_images[:2])
        assert (set(seen), switch.fp32_precision) == ({"ieee"}, "bf16")
    finally:
        hook.remove()
        switch.fp32_precision = before
