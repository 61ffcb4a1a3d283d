from pathlib import Path

import numpy as np
import pytest
import transformers as hf
import yaml
from PIL import Image
from workflow_support import HOME

from trapvine import TrapvineError
from trapvine.cli.main import main
from trapvine.config.study import merged
from trapvine.config.validation import load_study, over_defaults
from trapvine.data.dataset import Dataset
from trapvine.data.images import read_image
from trapvine.data.prepare import prepare
from trapvine.first_study.choices import Survey, choose_framing
from trapvine.models import libraries
from trapvine.models.sources import open_recipe
from trapvine.workflow.matrix import Matrix


@pytest.mark.parametrize(
    ("sizes", "size", "fit", "photos"),
    [
        ([(28, 28)], (28, 28), "stretch", False),
        ([(96, 96)], (96, 96), "stretch", True),
        ([(30, 32), (50, 48), (40, 40)], (40, 40), "stretch", False),
        ([(1080, 1920), (720, 1280)], (98, 168), "stretch", True),
        ([(300, 400), (400, 300), (300, 300)], (126, 126), "crop", True),
        ([(100, 400), (100, 900), (100, 250)], (56, 252), "stretch", True),
    ],
)
def test_the_size_keeps_the_images_proportions(sizes, size, fit, photos):
    framing = choose_framing(Survey([], {}, np.array(sizes), True))
    assert (framing.shape[1:], framing.fit, framing.photos) == (size, fit, photos)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Noise in the middle square, with white beside it."""
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        middle = np.random.default_rng(number).integers(0, 100, (150, 150, 3), np.uint8)
        wide = np.pad(middle, [(0, 0), (10, 10), (0, 0)], constant_values=0)
        wide = np.pad(wide, [(0, 0), (30, 30), (0, 0)], constant_values=255)
        Path("photos", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(wide if number < 4 else wide.transpose(1, 0, 2))
        image.save(f"photos/{'ab'[number % 2]}/{number}.png")


def written(*overlays):
    config = {}
    for file in Path("study.yaml"), *overlays:
        config = merged(config, yaml.safe_load(file.read_text()))
    return load_study(over_defaults(HOME / "config.yaml", config))


def refuse(name):
    raise TrapvineError(f"Could not load {name}: no network")


def test_photos_get_a_crop_a_backbone_and_its_student(photos, monkeypatch, capsys):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    hf.Dinov2Model(hf.Dinov2Config(**sizes)).save_pretrained("hub")
    fetch = libraries.published_hugging_face
    monkeypatch.setattr(libraries, "published_hugging_face", lambda _: fetch("hub"))
    assert main(["init", "photos"]) == 0
    said, study = capsys.readouterr().out, written()
    assert all(word in said for word in ("126 x 126", "dinov2-small", "CPU-minutes"))
    assert study.recipe(study.recipe("hardened", "photos").teacher, "photos").frozen
    assert list(Matrix(study).guards) == [("photos", "hardened")]
    assert ("photos", "tmm-o") in Matrix(written(HOME / "presets/tmm.yaml")).guards

    prepare("photos", study.source("photos"), Path("photos"), 0, Path("data"))
    data = Dataset.open(Path("data"))
    assert data.images.max() < 100
    deployed = read_image(Path("photos", data.rows["name"][0]), data.shape, data.decoding)
    np.testing.assert_array_equal(deployed, data.images[0])

    monkeypatch.setattr(libraries, "published_hugging_face", refuse)
    with pytest.raises(TrapvineError, match=r"no network\. The built-in .* --from-scratch"):
        open_recipe(study.recipe("clean", "photos"))


@pytest.mark.parametrize("options", [[], ["--from-scratch"]])
def test_without_the_weights_the_study_is_built_in(photos, monkeypatch, capsys, options):
    monkeypatch.setattr(libraries, "published_hugging_face", refuse)
    assert main(["init", "photos", *options]) == 0
    assert ("no network" in capsys.readouterr().err) == (not options)
    study = written()
    recipes = [study.recipe(name, "photos") for name in study.trained]
    assert [(each.kind, each.weights, each.teacher) for each in recipes] == [
        ("plain", None, None),
        ("hardened", None, None),
    ]


@pytest.mark.parametrize(
    ("teacher", "fault"), [("claen", "Did you mean clean"), ("hardened", "cannot have one")]
)
def test_a_teacher_is_another_listed_recipe(teacher, fault):
    config = {"tmm": {"models": {"hardened": {"teacher": teacher}}}}
    with pytest.raises(TrapvineError, match=fault):
        load_study(over_defaults(HOME / "config.yaml", config))
