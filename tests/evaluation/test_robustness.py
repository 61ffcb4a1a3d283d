"""`evaluate`, against the exact robust accuracy of linear models, and against torchattacks."""

import json

import numpy as np
import pytest
import torch
import torchattacks
from attack_support import boundary_distances, correct_digits, linear_case
from PIL import Image
from torch import nn

import trapvine
from trapvine import TrapvineError
from trapvine.cli.main import main
from trapvine.config.registry import DETECTORS
from trapvine.core import artifacts
from trapvine.detectors.rejection import NearTie

EPS = 1 / 255


class Disguised(nn.Module):
    def __init__(self, network, before=None, after=None):
        super().__init__()
        self.network = network
        self.before, self.after = before or nn.Identity(), after or nn.Identity()

    def forward(self, images):
        return self.after(self.network(self.before(images)))


class NoGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, images: images.clone())
    backward = staticmethod(lambda context, gradient: 0 * gradient)


def in_bytes(outputs=6, count=120):
    """A linear model, and images on the 8-bit grid, so that rounding changes no answer at EPS."""
    model, images, _ = linear_case(outputs, count)
    images = (255 * images).round() / 255
    labels = model(images).argmax(1)
    robust = boundary_distances(model, images, labels, norm=1) > EPS
    assert 0.1 < robust.float().mean() < 0.9
    return model.network, images, labels, robust


@pytest.mark.parametrize("outputs", [2, 3, 10, 40])
@pytest.mark.parametrize(("norm", "dual", "eps"), [("linf", 1, 0.002), ("l2", 2, 0.02)])
def test_a_linear_model_gets_its_exact_robust_accuracy(outputs, norm, dual, eps):
    model, images, labels = linear_case(outputs, 150)
    robust = boundary_distances(model, images, labels, dual) > eps
    labels[:10], robust[:10] = (labels[:10] + 1) % outputs, False
    found = trapvine.evaluate(model.network, (images, labels), eps, norm)
    assert 0.1 < robust.float().mean() < 0.9
    assert found.robust.equal(robust)
    assert found.accuracy == 140 / 150


def test_pixels_stay_between_0_and_1():
    network, images, _, _ = in_bytes()
    images, weight, eps = (images > 0.5).float(), network[1].weight, 0.05
    labels = network(images).argmax(1)
    slopes, flat = weight[labels, None] - weight, images.flatten(1)[:, None]
    worst = ((flat - eps * slopes.sign()).clamp(0, 1) * slopes).sum(2)
    robust = (worst + network[1].bias[labels, None] - network[1].bias >= 0).all(1)
    assert robust.any()
    assert trapvine.evaluate(network, (images, labels), eps).robust.equal(robust)


DISGUISES = {
    "times 1000": {"after": lambda z: 1000 * z},
    "over a million": {"after": lambda z: z / 1e6},
    "saturated softmax": {"after": lambda z: (100 * z).softmax(1)},
    "two softmaxes": {"after": lambda z: (100 * z).softmax(1).softmax(1)},
    "clipped log": {"after": lambda z: ((100 * z).softmax(1) + 1e-8).log()},
    "one-hot": {"after": lambda z: nn.functional.one_hot(z.argmax(1), 6).float()},
    "rounded": {"before": lambda x: (255 * x).round() / 255},
    "rounded in place": {"before": lambda x: (255 * x).round_() / 255},
    "bytes": {"before": lambda x: (255 * x + 0.5).byte() / 255},
    "floor division": {"before": lambda x: (255 * x + 0.5).div(1, rounding_mode="floor") / 255},
    "detached": {"before": torch.Tensor.detach},
    "zero gradient": {"before": NoGradient.apply},
    "rounded and saturated": {
        "before": lambda x: (255 * x).round() / 255,
        "after": lambda z: (100 * z).softmax(1),
    },
}


@pytest.mark.parametrize("name", DISGUISES)
def test_masking_the_gradient_changes_no_answer(name):
    network, images, labels, robust = in_bytes()
    found = trapvine.evaluate(Disguised(network, **DISGUISES[name]), (images, labels), EPS)
    assert found.robust.equal(robust)


def test_preprocessing_after_a_cast_to_bytes_keeps_its_gradient():
    network, images, labels, robust = in_bytes()
    layer = network[1]
    layer.bias += layer.weight.sum(1)
    layer.weight *= -1
    inverted = Disguised(network, before=lambda x: 1 - (255 * x + 0.5).byte() / 255)
    assert trapvine.evaluate(inverted, (images, labels), EPS).robust.equal(robust)


def test_a_model_outside_torch_is_searched_without_gradients():
    network, images, labels, robust = in_bytes(count=60)
    weight, bias = (each.numpy() for each in network[1].parameters())
    hidden = Disguised(
        lambda x: torch.from_numpy(x.numpy(force=True).reshape(len(x), -1) @ weight.T + bias)
    )
    found = trapvine.evaluate(hidden, (images, labels), EPS)
    square = torchattacks.Square(network, eps=EPS, n_queries=1000)(images, labels)
    assert found.robust[robust].all()
    assert found.robust.sum() <= (network(square).argmax(1) == labels).sum()


def test_a_lucky_draw_of_a_random_model_is_no_success():
    network, images, labels, robust = in_bytes(count=60)
    noisy = Disguised(network, after=lambda z: z + 0.1 * torch.randn_like(z))
    found = trapvine.evaluate(noisy, (images, labels), EPS)
    assert (found.robust != robust).sum() <= 3


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.02), ("l2", 0.15)])
def test_it_breaks_what_torchattacks_breaks(digits, trap_model, norm, eps):
    images, labels, _ = correct_digits(digits, trap_model, 64)
    model = Disguised(trap_model, after=lambda z: z[:, :10]).eval()
    left = torch.ones(64, dtype=torch.bool)
    for loss in "ce", "dlr":
        peer = torchattacks.APGD(model, norm.capitalize(), eps, steps=50, loss=loss)
        left &= model(peer(images, labels)).argmax(1) == labels
    found = trapvine.evaluate(model, (images, labels), eps, norm)
    assert 5 < left.sum() < 60
    assert found.robust.sum() <= left.sum()


def test_a_guard_must_be_pushed_across_its_flagged_band():
    model, images, labels = linear_case(2, 100)
    detector, band = NearTie("tie", DETECTORS["near-tie"], model), 0.2
    detector.thresholds["tie"] = -band
    margins = model(images).diff().abs()[:, 0]
    reach = EPS * model.network[1].weight.diff(dim=0).abs().sum()
    found = trapvine.evaluate(trapvine.Guard(model, detector, {}), (images, labels), EPS)
    assert found.correct.equal(margins >= band)
    assert found.robust.equal((margins >= band) & (reach - margins < band))
    assert (found.robust & (margins < reach)).any()


def test_the_callers_module_and_random_numbers_are_left_alone():
    network, images, labels, robust = in_bytes()
    model = nn.Sequential(nn.Dropout(), network).train().requires_grad_()
    state = torch.get_rng_state()
    with torch.inference_mode():
        found = trapvine.evaluate(model, (images, labels), EPS, images=50)
    assert found.robust.equal(robust[found.rows])
    assert len(found.rows) == 50 < found.rows.max()
    assert all(layer.training for layer in model.modules())
    assert all(each.requires_grad and each.grad is None for each in model.parameters())
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eps": 8}, "8/255"),
        ({"eps": float("nan")}, "out of range"),
        ({"norm": "l1"}, "linf or l2"),
        ({"seed": -1}, "from 0 up"),
        ({"images": 0}, "1 or more"),
        ({"data": (torch.full((2, 3, 6, 8), 2.0), [0, 1])}, r"\[0, 1\]"),
        ({"data": (torch.rand(2, 3, 6, 8), [0, 6])}, "from 0 to 5"),
        ({"data": (torch.rand(2, 3, 6, 8), [0])}, "N labels"),
        ({"data": (torch.rand(2, 3, 8, 8), [0, 1])}, "does not take"),
    ],
)
def test_bad_input_is_refused(change, message):
    network, images, labels, _ = in_bytes()
    with pytest.raises(TrapvineError, match=message):
        trapvine.evaluate(**{"model": network, "data": (images, labels), "eps": EPS} | change)


def run(capsys, *arguments):
    assert main(["evaluate", *map(str, arguments), "--format", "json"]) == 0
    return json.loads(capsys.readouterr().out)


def as_bytes(images):
    return (255 * images).round().byte().permute(0, 2, 3, 1).numpy()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["times 1000", "bytes", "rounded and saturated"])
def test_the_command_on_an_onnx_file_and_data_with_no_splits(tmp_path, capsys, name):
    network, images, labels, robust = in_bytes()
    model, file = Disguised(network, **DISGUISES[name]), tmp_path / "model.onnx"
    axes = {"input_names": ["images"], "dynamic_axes": {"images": {0: "count"}}}
    torch.onnx.export(model, images[:2], file, dynamo=False, **axes)
    np.savez(tmp_path / "data.npz", images=as_bytes(images), labels=labels.numpy())
    found = run(capsys, file, tmp_path / "data.npz", "--eps", "1/255")
    assert (found["n"], found["accuracy"]) == (120, 1)
    assert found["robust_accuracy"] == int(robust.sum()) / 120
    assert found["robust_accuracy_lo"] < found["robust_accuracy"] < found["robust_accuracy_hi"]


def test_only_the_test_split_of_folders_is_evaluated(tmp_path):
    network, images, labels, robust = in_bytes()
    for row, (image, label) in enumerate(zip(as_bytes(images), labels.tolist(), strict=True)):
        folder = tmp_path / ("test" if row < 40 else "train") / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{row}.png")
    found = trapvine.evaluate(network, tmp_path, EPS)
    assert (found.accuracy, found.robust_accuracy) == (1, int(robust[:40].sum()) / 40)


def test_the_command_on_a_guard(digits, trap_model, tmm_o, tmp_path, capsys):
    trap_model.save(tmp_path / "model.safetensors")
    tmm_o.save(tmp_path / "detector.safetensors")
    artifacts.write_json(tmp_path / "guard.json")
    rows, data = digits.split("test")[::12], tmp_path / "data.npz"
    np.savez(data, images=digits.images[rows, 0], labels=digits.labels[rows])
    verdict = trapvine.Guard.load(tmp_path).check(digits.images[rows])
    correct = (verdict.labels.numpy() == digits.labels[rows]) & ~verdict.flagged.numpy()
    found = run(capsys, tmp_path, data, "--eps", 0.3)
    assert found["accuracy"] == pytest.approx(correct.mean())
    assert found["robust_accuracy"] < 0.1 < found["accuracy"]

    np.savez(data, images=digits.images[rows, 0], labels=(digits.labels[rows] + 1) % 10)
    assert main(["evaluate", str(tmp_path), str(data), "--eps", "0.3"]) == 2
    assert "class order" in capsys.readouterr().err
