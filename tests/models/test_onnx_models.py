import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from loading_support import assert_same, in_a_study, loaded
from stand_in_device import on_stand_in_device
from torch import nn

from trapvine import TrapvineError
from trapvine.config.registry import DETECTORS
from trapvine.detectors.detector import make_detector
from trapvine.evaluation.onnx_export import to_onnx
from trapvine.models.classifier import Classifier
from trapvine.models.layers import Layers
from trapvine.models.loading import load_classifier
from trapvine.models.sources import open_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Constant folding")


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


def test_a_supplied_model_can_be_exported_with_its_detector(digits, onnx_file, images):
    model = loaded(onnx_file, digits)
    graph, _ = to_onnx(make_detector("confidence", DETECTORS["confidence"], model), images)
    logits, _ = onnxruntime.InferenceSession(graph).run(None, {"images": images.numpy()})
    np.testing.assert_allclose(logits, model(images), atol=1e-4)


@on_stand_in_device
def test_a_supplied_model_loads_on_a_device(device, digits, onnx_file, images):
    there, here = (
        load_classifier(open_model(str(onnx_file)), digits, to) for to in (device, "cpu")
    )
    assert_same(lambda batch: there(batch.to(device)).cpu(), here, images)
