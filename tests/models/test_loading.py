"""Networks of the user's own, in the forms that people save and write them."""

import argparse
import dataclasses
import importlib
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from stand_in_device import on_stand_in_device
from torch import nn

from trapvine import TrapvineError
from trapvine.config.classifier import ClassifierRecipe
from trapvine.models.class_order import match_classes, require_better_than_chance
from trapvine.models.classifier import Classifier
from trapvine.models.layers import Layers
from trapvine.models.loading import load_classifier, prepared_for
from trapvine.models.sources import open_model
from trapvine.training.classifier import train_classifier

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Constant folding")

NETWORKS = """
import torch
from torch import nn

class Plain(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(1, 6, 3, 2), nn.BatchNorm2d(6), nn.Tanh(), nn.Flatten(), nn.Linear(216, 24)
        )
        self.last = nn.Linear(24, outputs)
    def logits(self, x): return self.last(self.body(x).relu())
    def forward(self, x): return self.logits(x)

class Pair(Plain):
    def forward(self, x): return self.body(x), self.logits(x)
class Named(Plain):
    def forward(self, x): return {"auxiliary": -self.logits(x), "logits": self.logits(x)}
class Squeezed(Plain):
    def forward(self, x): return self.logits(x).squeeze()
class Overwriting(Plain):
    def forward(self, x): return self.logits(x.mul_(2).div_(2))
class Frozen(Plain):
    def forward(self, x):
        with torch.no_grad(): hidden = self.body(x).relu()
        return self.last(hidden)
class Detached(Plain):
    def forward(self, x): return self.logits(x).detach()
class Softmax(Plain):
    def forward(self, x): return self.logits(x).softmax(1)
class Exponential(Plain):
    def forward(self, x): return self.logits(x).log_softmax(1).exp()
class Mixed(Plain):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16): return self.logits(x)
class ThroughNumpy(Plain):
    def forward(self, x): return self.logits(torch.from_numpy(x.detach().numpy()))
class TwoNames(Plain):
    def __init__(self, outputs):
        super().__init__(outputs)
        self.output = self.last
class Keywords(Plain):
    def __init__(self, channels=1, num_classes=3): super().__init__(num_classes)
class At28(Plain):
    def forward(self, x): return self.logits(nn.functional.avg_pool2d(x, 2))
class Fixed(Plain):
    def __init__(self): super().__init__(10)
"""


@pytest.fixture(scope="module")
def nets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nets")
    (folder / "supplied_nets.py").write_text(NETWORKS)
    sys.path.append(str(folder))
    yield importlib.import_module("supplied_nets")
    sys.path.remove(str(folder))


def fitted(network, digits, prepare=lambda images: images, relabel=lambda labels: labels):
    rows = digits.split("train")
    images = prepare(torch.from_numpy(digits.floats(rows)))
    labels = relabel(torch.from_numpy(digits.labels[rows]))
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for batch in torch.cat([torch.randperm(len(rows)) for _ in range(4)]).split(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
        optimizer.step()
    return network.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def plain(nets, digits):
    torch.manual_seed(0)
    return fitted(nets.Plain(10), digits)


@pytest.fixture
def images(digits):
    return torch.from_numpy(digits.floats(digits.split("test")[:5]))


def saved(network, tmp_path):
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    return tmp_path / "weights.pt"


def loaded(path, data, architecture=None):
    """Through a saved copy, as a study's later jobs get it."""
    model = load_classifier(open_model(str(path), architecture), data)
    model.save(path.with_name("stored.safetensors"))
    return Classifier.load(path.with_name("stored.safetensors"))


def slope(model, images):
    images = images.clone().requires_grad_()
    logits = model(images)
    return torch.autograd.grad((logits[:, 0] - logits[:, 1]).sum(), images)[0]


def assert_same(model, original, images):
    torch.testing.assert_close(model(images), original(images), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(slope(model, images), slope(original, images), atol=1e-4, rtol=1e-3)


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: prefixed("module.", state),
        lambda state: prefixed("module._orig_mod.", state),
        lambda state: {name: value for name, value in state.items() if "num_batches" not in name},
        lambda state: {name: value.double() for name, value in state.items()},
        lambda state: {
            "epoch": 3,
            "state_dict": prefixed("net.", state) | {"loss.w": torch.ones(2)},
        },
        lambda state: {
            "theirs": state,
            "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}},
            "args": argparse.Namespace(rate=0.1),
            "best": np.float64(0.9),
            "history": np.arange(3),
        },
    ],
)
def test_usual_checkpoints_load(digits, plain, images, tmp_path, wrap):
    torch.save(wrap(plain.state_dict()), tmp_path / "checkpoint")
    assert_same(loaded(tmp_path / "checkpoint", digits, "supplied_nets:Plain"), plain, images)


def test_a_shared_layer_is_saved_under_one_name(digits, nets, plain, images, tmp_path):
    network = nets.TwoNames(10)
    network.load_state_dict(plain.state_dict(), strict=False)
    safetensors.torch.save_model(network, tmp_path / "shared")
    assert_same(loaded(tmp_path / "shared", digits, "supplied_nets:TwoNames"), plain, images)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("zipped", [False, True])
def test_no_code_runs_from_a_file(plain, tmp_path, zipped):
    torch.save(Touches(tmp_path / "ran"), tmp_path / "bad", _use_new_zipfile_serialization=zipped)
    torch.save(plain, tmp_path / "whole", _use_new_zipfile_serialization=zipped)
    for name in "bad", "whole":
        with pytest.raises(TrapvineError, match="not a plain set of weights"):
            open_model(str(tmp_path / name), "supplied_nets:Plain")
    assert not (tmp_path / "ran").exists()


def test_an_own_file_imports_only_what_the_user_names(digits, plain, images, tmp_path):
    loaded(saved(plain, tmp_path), digits, "supplied_nets:Plain")
    with pytest.raises(TrapvineError, match="needs to import supplied_nets:Plain"):
        open_model(str(tmp_path / "stored.safetensors"))
    again = loaded(tmp_path / "stored.safetensors", digits, "supplied_nets:Plain")
    assert_same(again, plain, images)


@pytest.mark.parametrize(
    "style",
    [
        "Pair",
        "Named",
        "Squeezed",
        "Overwriting",
        "Frozen",
        "Detached",
        "Softmax",
        "Keywords",
        "Fixed",
    ],
)
def test_usual_styles_give_the_same_logits_and_gradients(digits, plain, images, tmp_path, style):
    model = loaded(saved(plain, tmp_path), digits, f"supplied_nets:{style}")
    before = images.clone()
    assert_same(model, plain, images)
    assert_same(model, plain, images[:1])
    assert images.equal(before) and torch.is_grad_enabled()
    assert ("softmax" in " ".join(model.notes)) == (style == "Softmax")


def test_styles_that_lose_something(digits, plain, images, tmp_path):
    exponential, mixed, cut = (
        loaded(saved(plain, tmp_path), digits, f"supplied_nets:{style}")
        for style in ("Exponential", "Mixed", "ThroughNumpy")
    )
    assert_same(exponential, lambda batch: plain(batch).log_softmax(1), images)
    torch.testing.assert_close(mixed(images), plain(images), atol=0.5, rtol=0)
    torch.testing.assert_close(cut(images), plain(images))
    assert not slope(cut, images).any() and "no gradient" in cut.notes[-1]


def test_one_output_is_the_log_odds_of_two_classes(digits, nets, images, tmp_path):
    torch.manual_seed(0)
    two = fitted(nets.Plain(2), digits, relabel=lambda labels: labels % 2)
    state = two.state_dict()
    state |= {name: state[name].diff(dim=0) for name in ("last.weight", "last.bias")}
    torch.save(state, tmp_path / "odd.pt")
    rows = digits.rows.assign(label=digits.labels % 2)
    data = dataclasses.replace(digits, rows=rows, classes=["even", "odd"])
    model = loaded(tmp_path / "odd.pt", data, "supplied_nets:Plain")
    torch.testing.assert_close(model(images).softmax(1), two(images).softmax(1))


@pytest.mark.parametrize(
    ("prepare", "said"),
    [
        (lambda images: images, "pixels in [0, 1]"),
        (lambda images: 2 * images - 1, "pixels in [-1, 1]"),
        (lambda images: 255 * images, "pixels in [0, 255]"),
    ],
)
def test_the_input_form_is_found(digits, nets, images, tmp_path, prepare, said):
    torch.manual_seed(1)
    network = fitted(nets.Plain(10), digits, prepare)
    model = loaded(saved(network, tmp_path), digits, "supplied_nets:Plain")
    assert_same(model, lambda batch: network(prepare(batch)), images)
    assert f"it gets {said}." in model.notes[0]


def test_large_images_are_prepared_at_the_size_that_the_network_takes(digits, plain, tmp_path):
    rows, asked = np.arange(0, len(digits.labels), 40), []

    def prepare(wanted):
        asked.append(wanted.size)
        images = nn.functional.interpolate(torch.from_numpy(digits.images[rows]), wanted.size)
        table = digits.rows.iloc[rows].reset_index()
        return dataclasses.replace(digits, images=images.numpy(), rows=table)

    weights = str(saved(plain, tmp_path))
    recipe = ClassifierRecipe(architecture="supplied_nets:At28", weights=weights, epochs=0)
    assert prepared_for([recipe], prepare).shape == (1, 28, 28)
    assert asked == [(224, 224), (28, 28)]


def test_another_class_order_stops_the_run_and_is_spelt_out(digits, nets, tmp_path):
    torch.manual_seed(0)
    network = fitted(nets.Plain(10), digits, relabel=lambda labels: (labels + 1) % 10)
    with pytest.raises(
        TrapvineError, match="another class order: its 0 is your 9, its 1 is your 0"
    ):
        loaded(saved(network, tmp_path), digits, "supplied_nets:Plain")
    with pytest.raises(TrapvineError, match=r"near chance\. The likeliest cause is another class"):
        loaded(saved(nets.Plain(10), tmp_path), digits, "supplied_nets:Plain")


@pytest.mark.parametrize(("classes", "count"), [(2, 64), (10, 64), (10, 256), (200, 256)])
def test_guessing_is_refused_and_a_modest_model_is_not(classes, count):
    rng, names = np.random.default_rng(0), [*map(str, range(classes))]

    def refusals(skill):
        refused = 0
        for labels, guesses in rng.integers(classes, size=(50, 2, count)):
            predictions = np.where(rng.random(count) < skill, labels, guesses)
            try:
                require_better_than_chance("It", predictions, labels, names, "")
            except TrapvineError:
                refused += 1
        return refused

    assert refusals(0) >= 47
    assert refusals(0.6 if classes == 2 else 0.35) <= 1


def test_chance_depends_on_the_models_classes_and_on_its_favourite():
    labels, names = np.arange(100) % 2, [*map(str, range(1000))]
    require_better_than_chance(
        "It", np.where(np.arange(100) < 40, labels, np.arange(100)), labels, names, ""
    )
    with pytest.raises(TrapvineError, match="near chance"):
        require_better_than_chance("It", 0 * labels, (np.arange(100) > 90).astype(int), names, "")


def test_one_image_is_judged_too():
    require_better_than_chance("It", np.array([1]), np.array([1]), "ab", "")
    with pytest.raises(TrapvineError, match="near chance"):
        require_better_than_chance("It", np.array([0]), np.array([1]), "ab", "")


@pytest.mark.parametrize(
    ("names", "outputs", "classes", "expected"),
    [
        (["Sea lion", "cat, tabby", "dog"], 3, ["dog", "sea_lion"], [2, 0]),
        (["truck", "automobile", "bird"], 3, ["bird", "car", "truck"], [2, 1, 0]),
        (None, 1000, ["goldfish", "tench"], [1, 0]),
        (None, 43, ["3", "14"], [3, 14]),
        (None, 2, ["1", "2"], [0, 1]),
        (["a, crane", "b, crane", "c"], 3, ["crane", "c"], None),
    ],
)
def test_classes_are_matched(names, outputs, classes, expected):
    assert (match_classes(names, outputs, classes) or [None])[0] == expected


def test_a_model_keeps_the_classes_that_the_data_lacks(digits, plain, images, tmp_path):
    rows = np.flatnonzero(np.isin(digits.labels, [3, 7]))
    table = digits.rows.iloc[rows].assign(label=digits.labels[rows] // 7).reset_index()
    data = dataclasses.replace(digits, images=digits.images[rows], rows=table, classes=["3", "7"])
    model = loaded(saved(plain, tmp_path), data, "supplied_nets:Plain")
    assert model.classes[:3] == ["3", "7", "output 0"]
    assert model(images).equal(plain(images)[:, [3, 7, 0, 1, 2, 4, 5, 6, 8, 9]])


def test_trapvines_own_model_keeps_its_trap(digits, trap_model, images, tmp_path):
    trap_model.save(tmp_path / "model.safetensors")
    model = loaded(tmp_path / "model.safetensors", digits)
    assert model.built_in and model(model.trap.probe(images)).equal(
        trap_model(trap_model.trap.probe(images))
    )


def in_a_study(digits, **recipe):
    recipe, rows = ClassifierRecipe(**recipe), digits.split("train")[::8]
    return train_classifier(digits.images, digits.labels, digits.classes, recipe, 0, rows=rows)


def test_a_study_takes_a_finished_model_as_it_is(digits, images, tmp_path):
    first = in_a_study(digits, width=8, epochs=8)
    first.save(tmp_path / "model.safetensors")
    again = in_a_study(digits, epochs=0, weights=str(tmp_path / "model.safetensors"))
    assert again.built_in and again(images).equal(first(images))


class Wrapped(nn.Module):
    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, inputs):
        return self.function(self.inner, inputs)


def exported(network, path, sides=(1, 14, 14), batch=None, function=lambda inner, x: inner(x)):
    axes = None if batch else {"x": {0: "batch"}}
    example, wrapped = torch.rand(batch or 2, *sides), Wrapped(network, function).eval()
    torch.onnx.export(wrapped, (example,), path, dynamo=False, input_names=["x"], dynamic_axes=axes)
    return path


@pytest.mark.parametrize(
    ("sides", "batch", "function"),
    [
        ((1, 14, 14), None, lambda inner, x: inner(x)),
        ((1, 14, 14), 1, lambda inner, x: inner(x).view(1, 10)),
        ((1, 14, 14), 4, lambda inner, x: inner(x.reshape(56, 14).reshape(4, 1, 14, 14))),
        ((14, 14, 1), None, lambda inner, x: inner(x.permute(0, 3, 1, 2)).softmax(1)),
        ((196,), 1, lambda inner, x: ((y := inner(x.view(-1, 1, 14, 14))).argmax(1), y)),
        ((3, 14, 14), None, lambda inner, x: inner(x.mean(1, keepdim=True))),
    ],
)
def test_onnx_gives_the_same_logits_and_gradients(
    digits, plain, images, tmp_path, sides, batch, function
):
    model = loaded(exported(plain, tmp_path / "model", sides, batch, function), digits)
    assert_same(model, plain, images)
    if batch != 4:
        assert Layers(model, 1)(images)[1][0].shape == (5, 24)


def test_onnx_brings_its_size_and_class_names(digits, plain, images, tmp_path):
    def halve_and_reverse(inner, inputs):
        return inner(nn.functional.avg_pool2d(inputs, 2))[:, torch.arange(9, -1, -1)]

    path = exported(plain, tmp_path / "model.onnx", (1, 28, 28), function=halve_and_reverse)
    graph = onnx.load(path)
    onnx.helper.set_model_props(graph, {"names": str({at: str(9 - at) for at in range(10)})})
    onnx.save(graph, path)
    assert open_model(str(path)).model_input.size == (28, 28)
    larger = nn.functional.interpolate(images, 28, mode="bilinear")
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": larger.numpy()})
    np.testing.assert_allclose(loaded(path, digits)(images), expected[:, ::-1], atol=1e-4)


def test_a_wrong_conversion_is_refused(digits, plain, tmp_path, monkeypatch):
    path = exported(plain, tmp_path / "model.onnx")
    monkeypatch.setattr(nn.Linear, "forward", lambda self, inputs: inputs @ self.weight.T)
    with pytest.raises(TrapvineError, match="differ from ONNX Runtime's"):
        loaded(path, digits)


def test_onnx_serves_as_starting_weights_and_gains_a_trap(digits, plain, images, tmp_path):
    path = exported(plain, tmp_path / "model.onnx", function=lambda net, x: net(x).softmax(1))
    barely, trained = (
        in_a_study(digits, weights=str(path), epochs=1, learning_rate=rate, trap={})
        for rate in (1e-9, 1e-2)
    )
    torch.testing.assert_close(barely(images)[:, :10], plain(images), atol=1e-4, rtol=0)
    trained.save(tmp_path / "trained.safetensors")
    logits = Classifier.load(tmp_path / "trained.safetensors")(images)
    assert logits.shape == (5, 11) and logits.equal(trained(images))
    assert not logits.allclose(barely(images), atol=0.1)


@pytest.fixture
def onnx_file(plain, tmp_path):
    return exported(plain, tmp_path / "model.onnx", function=lambda net, x: net(x).softmax(1))


@on_stand_in_device
def test_a_supplied_model_loads_on_a_device(device, digits, onnx_file, images):
    there, here = (
        load_classifier(open_model(str(onnx_file)), digits, to) for to in (device, "cpu")
    )
    assert_same(lambda batch: there(batch.to(device)).cpu(), here, images)


@pytest.mark.parametrize("name", ["models/absent.onnx", "./absent", "absent", "a/b/c"])
def test_a_mistyped_path_is_not_taken_for_a_name_on_the_hub(name):
    with pytest.raises(TrapvineError, match="does not exist"):
        open_model(name)
