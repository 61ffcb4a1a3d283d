"""Our logits are those of the model's own library, on the same pictures. Nothing is downloaded."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
import transformers as hf
from PIL import Image

from trapvine import TrapvineError
from trapvine.config.classifier import ClassifierRecipe
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.data.images import read_image
from trapvine.models import loading
from trapvine.models.classifier import Classifier
from trapvine.models.sources import open_model
from trapvine.training.classifier import train_classifier


@pytest.fixture(autouse=True)
def random_weights_pass(monkeypatch):
    monkeypatch.setattr(loading, "require_better_than_chance", lambda *_: None)
    torch.manual_seed(0)


def pictures(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (2, 9, 9, 3), np.uint8)
    return [Image.fromarray(each).resize((width, height)) for each in coarse]


def our_logits(name, photos, classes, tmp_path, architecture=None):
    """Large photos are prepared as the model asks, and small ones are resized inside it."""
    source = open_model(name, architecture)
    wanted = source.model_input
    size = min(wanted.size, photos[0].size[::-1])
    decoding = {"short_side": wanted.short_side, "resample": wanted.resample}
    images = np.stack([read_image(photo, (3, *size), decoding) for photo in photos])
    data = Dataset(images, pd.DataFrame({"label": [0, 1], "split": "test"}), classes, "")
    loading.load_classifier(source, data).save(tmp_path / "stored.safetensors")
    return Classifier.load(tmp_path / "stored.safetensors")(torch.from_numpy(images) / 255)


def assert_close(ours, theirs):
    """To well within the difference between two pictures: resizing rounds to 8 bits."""
    assert (ours - theirs).norm() < 0.03 * (theirs[0] - theirs[1]).norm()


def with_statistics(network, side):
    """Without them, a random network gives every picture the same logits."""
    for part in network.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    with torch.no_grad():
        network.train()(
            torch.randn(4, 3, 4, 4).repeat_interleave(side // 4, 2).repeat_interleave(side // 4, 3)
        )
    return network.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("name", "options"), [("resnet18", {}), ("googlenet", {"init_weights": False})]
)
def test_torchvisions_published_weights(tmp_path, monkeypatch, name, options):
    state = with_statistics(torchvision.models.get_model(name, **options), 64).state_dict()
    state = {key: value for key, value in state.items() if "num_batches" not in key}
    weights = torchvision.models.get_model_weights(name).DEFAULT
    monkeypatch.setattr(type(weights), "get_state_dict", lambda *_, **__: state)
    photos, network = pictures(330, 290), torchvision.models.get_model(name, weights=weights).eval()
    theirs = network(torch.stack([*map(weights.transforms(), photos)])).detach()
    assert_close(our_logits(f"torchvision/{name}", photos, ["tench", "goldfish"], tmp_path), theirs)


def test_an_old_densenet_file_is_the_starting_point(tmp_path):
    network = torchvision.models.densenet121(num_classes=2)
    old = {
        re.sub(r"(denselayer\d+\.(?:norm|conv))([12])", r"\1.\2", key): value
        for key, value in network.state_dict().items()
    }
    torch.save(old, tmp_path / "old.pth")
    source = open_model(str(tmp_path / "old.pth"), "torchvision/densenet121")
    torch.testing.assert_close(source.network(3, 10).state_dict(), network.state_dict())


def test_a_torchvision_model_from_0_2_1_opens(tmp_path):
    network = torchvision.models.squeezenet1_1(num_classes=2).eval()
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    arrays = {f"network.inner.{key}": value for key, value in network.state_dict().items()}
    about = {"architecture": "torchvision/squeezenet1_1", "width": 32, "shape": [1, 32, 32]}
    artifacts.write_arrays(
        tmp_path / "old.safetensors",
        arrays | {"network.mean": mean, "network.deviation": deviation},
        classifier=about | {"classes": ["a", "b"], "trap": None, "trapdoor": None},
    )
    images = torch.rand(2, 1, 32, 32)
    logits = Classifier.load(tmp_path / "old.safetensors")(images)
    assert logits.equal(network((images - mean) / deviation))


@pytest.mark.parametrize("size", [(300, 200), (48, 48)])
def test_timms_published_weights(tmp_path, monkeypatch, size):
    network = with_statistics(timm.create_model("test_efficientnet"), 64)
    create = timm.create_model
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda name, **more: network if more.get("pretrained") else create(name, **more),
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    photos = pictures(*size)
    ours = our_logits("timm/test_efficientnet", photos, ["n01443537 carp", "n01440764"], tmp_path)
    assert_close(ours, network(torch.stack([*map(transform, photos)]))[:, [1, 0, *range(2, 1000)]])


def hugging_face_folder(folder, kind="vit"):
    names = {"id2label": {0: "dog", 1: "bird", 2: "cat"}}
    if kind == "vit":
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        config = hf.ViTConfig(image_size=32, patch_size=8, num_attention_heads=2, **sizes, **names)
        steps = hf.ViTImageProcessor(size={"height": 32, "width": 32})
    else:
        config = hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], **names)
        steps = hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8, resample=3)
        if kind == "bgr":
            steps = hf.MobileViTImageProcessor(size={"shortest_edge": 40}, crop_size=32)
    network = with_statistics(hf.AutoModelForImageClassification.from_config(config), 32)
    network.save_pretrained(folder)
    steps.save_pretrained(folder)
    return network, steps


@pytest.mark.parametrize("kind", ["vit", "resnet", "bgr"])
def test_a_hugging_face_folder(tmp_path, kind):
    network, steps = hugging_face_folder(tmp_path / "model", kind)
    photos = pictures(90, 60)
    theirs = network(**steps(photos, return_tensors="pt")).logits
    ours = our_logits(str(tmp_path / "model"), photos, ["cat", "dog"], tmp_path)
    assert_close(ours, theirs[:, [2, 0, 1]])


def test_a_hugging_face_model_starts_training_at_its_own_size_with_its_classes_kept(tmp_path):
    network, _ = hugging_face_folder(tmp_path)
    recipe = ClassifierRecipe(weights=str(tmp_path), epochs=1, learning_rate=1e-9, trap={})
    images = np.random.default_rng(0).integers(0, 256, (6, 3, 16, 16), np.uint8)
    model = train_classifier(images, np.arange(6) % 3, ["bird", "cat", "dog"], recipe, 0)
    batch = torch.rand(2, 3, 16, 16)
    theirs = network(2 * torch.nn.functional.interpolate(batch, 32, mode="bilinear") - 1).logits
    assert model(batch).shape == (2, 4)
    torch.testing.assert_close(model(batch)[:, :3], theirs[:, [1, 2, 0]])


def test_code_in_a_hugging_face_folder_never_runs(tmp_path):
    hugging_face_folder(tmp_path)
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    settings = json.loads((tmp_path / "config.json").read_text())
    settings["auto_map"] = {"AutoModelForImageClassification": "theirs.Model"}
    settings["_attn_implementation_internal"] = settings["attn_implementation"] = "unknown"
    (tmp_path / "config.json").write_text(json.dumps(settings))
    details = json.dumps(open_model(str(tmp_path)).details)
    assert "theirs" not in details and "unknown" not in details
    (tmp_path / "config.json").write_text(json.dumps(settings | {"model_type": "theirs"}))
    with pytest.raises(TrapvineError, match="never run"):
        open_model(str(tmp_path))
    assert not (tmp_path / "ran").exists()
