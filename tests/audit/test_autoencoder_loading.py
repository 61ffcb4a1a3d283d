import json
import pickle

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from trapvine.audit.autoencoder.loading import load_supplied
from trapvine.core.errors import TrapvineError
from trapvine.vcae.autoencoder import Autoencoder

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Constant folding")

SHAPE = (3, 10, 14)
PIXELS = 3 * 10 * 14
IMAGES = np.random.default_rng(0).random((7, *SHAPE), np.float32)
DENSE_LAYERS = {"encoder.1": "fc9", "encoder.3": "a", "decoder.0": "up", "decoder.2": "fc1"}


def network(architecture="mlp", hidden=12, latent=40):
    torch.manual_seed(0)
    return Autoencoder(architecture, SHAPE, hidden, latent).requires_grad_(False)


def assert_same(supplied, original):
    expected = original(torch.from_numpy(IMAGES)).numpy()
    np.testing.assert_allclose(supplied.reconstruct(IMAGES), expected, atol=1e-5)


def renamed(original):
    return {
        f"{DENSE_LAYERS[name.rpartition('.')[0]]}.{name.rpartition('.')[2]}": value
        for name, value in original.state_dict().items()
    }


def export(module, example, path, **options):
    torch.onnx.export(module, (example,), path, dynamo=False, input_names=["x"], **options)
    return path


@pytest.mark.parametrize("architecture", ["linear", "mlp", "conv"])
def test_own_files_and_plain_state_dicts(tmp_path, architecture):
    original = network(architecture)
    original.save(tmp_path / "own.bin")
    save_file(original.state_dict(), tmp_path / "plain")
    assert_same(load_supplied(tmp_path / "own.bin", None, SHAPE), original)
    supplied = load_supplied(tmp_path / "plain", architecture, SHAPE)
    assert_same(supplied, original)
    assert supplied.encoder(IMAGES).shape == (7, 40)
    with pytest.raises(TrapvineError, match="Set `architecture`"):
        load_supplied(tmp_path / "plain", None, SHAPE)
    with pytest.raises(TrapvineError, match="do not fit"):
        load_supplied(tmp_path / "own.bin", None, (1, 28, 28))


def test_other_layer_names_are_matched_unless_ambiguous(tmp_path):
    save_file(renamed(network()), tmp_path / "clear")
    assert_same(load_supplied(tmp_path / "clear", "mlp", SHAPE), network())
    save_file(renamed(network(latent=12)), tmp_path / "square")
    with pytest.raises(TrapvineError, match="2 layers have shape"):
        load_supplied(tmp_path / "square", "mlp", SHAPE)
    save_file({**renamed(network()), "norm.weight": torch.ones(12)}, tmp_path / "more")
    with pytest.raises(TrapvineError, match="no place for"):
        load_supplied(tmp_path / "more", "mlp", SHAPE)


def test_the_users_code_runs_only_when_the_user_names_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_flat_model.py").write_text(
        "import pathlib, torch\n"
        "pathlib.Path(__file__).with_name('ran').touch()\n"
        f"def build(): return torch.nn.Linear({PIXELS}, {PIXELS})\n"
    )
    layer = nn.Linear(PIXELS, PIXELS).requires_grad_(False)
    header = json.dumps({"format": 1, "autoencoder": {"architecture": "my_flat_model:build"}})
    save_file(layer.state_dict(), tmp_path / "weights", {"trapvine": header})
    with pytest.raises(TrapvineError, match="Set `architecture`"):
        load_supplied(tmp_path / "weights", None, SHAPE)
    assert not (tmp_path / "ran").exists()
    supplied = load_supplied(tmp_path / "weights", "my_flat_model:build", SHAPE)
    assert_same(supplied, nn.Sequential(nn.Flatten(), layer, nn.Unflatten(1, SHAPE)))
    for name, message in [("resnet", "Unknown architecture"), ("builtins:dict", "nn.Module")]:
        with pytest.raises(TrapvineError, match=message):
            load_supplied(tmp_path / "weights", name, SHAPE)


class TouchesWhenLoaded:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors", "model.onnx"])
@pytest.mark.parametrize(
    "write",
    [
        torch.save,
        lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
        lambda value, path: path.write_bytes(pickle.dumps(value)),
        lambda value, path: path.write_bytes(pickle.dumps(value, protocol=0)),
    ],
)
def test_pickles_are_refused_by_content(tmp_path, name, write):
    write(TouchesWhenLoaded(tmp_path / "ran"), tmp_path / name)
    with pytest.raises(TrapvineError, match=r"Refused.*save_file.*torch\.onnx\.export"):
        load_supplied(tmp_path / name, "linear", SHAPE)
    assert not (tmp_path / "ran").exists()


def test_export_archives_are_refused(tmp_path):
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(1),)), tmp_path / "model.pt2")
    with pytest.raises(TrapvineError, match=r"Refused.*torch\.export"):
        load_supplied(tmp_path / "model.pt2", None, SHAPE)


def test_safetensors_whose_length_looks_like_a_pickle(tmp_path):
    for padding in range(0, 1000, 8):
        save_file(network().state_dict(), tmp_path / "model", {"note": "x" * padding})
        start = (tmp_path / "model").read_bytes()[:2]
        if start[0] == 0x80:
            break
    assert start[0] == 0x80 and 2 <= start[1] <= 5
    assert_same(load_supplied(tmp_path / "model", "mlp", SHAPE), network())


def test_missing_cut_and_nan_files(tmp_path):
    broken = network()
    broken.decoder[2].bias[0] = torch.nan
    broken.save(tmp_path / "nan")
    with pytest.raises(TrapvineError, match="NaN"):
        load_supplied(tmp_path / "nan", None, SHAPE).reconstruct(IMAGES)
    with pytest.raises(TrapvineError, match="Could not read"):
        load_supplied(tmp_path / "absent", None, SHAPE)
    for path in tmp_path / "nan", export(broken, torch.rand(1, *SHAPE), tmp_path / "cut.onnx"):
        path.write_bytes(path.read_bytes()[:5000])
        with pytest.raises(TrapvineError, match="again"):
            load_supplied(path, None, SHAPE)


class Adapted(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.inner, self.function = network("conv"), function

    def forward(self, images):
        return self.function(self.inner, images)


@pytest.mark.parametrize("batch", [1, 4, None])
@pytest.mark.parametrize(
    ("layout", "function"),
    [
        (SHAPE, lambda inner, x: inner(x)),
        (SHAPE, lambda inner, x: (inner.encoder(x), inner(x))),
        ((PIXELS,), lambda inner, x: inner(x.reshape(-1, *SHAPE)).flatten(1)),
        ((10, 14, 3), lambda inner, x: inner(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)),
    ],
)
def test_onnx_layouts(tmp_path, batch, layout, function):
    axes = None if batch else {"x": {0: "batch"}}
    example = torch.rand(batch or 2, *layout)
    path = export(Adapted(function), example, tmp_path / "model", dynamic_axes=axes)
    assert_same(load_supplied(path, None, SHAPE), network("conv"))
    with pytest.raises(TrapvineError, match="size it was trained on"):
        load_supplied(path, None, (1, 28, 28))


def test_onnx_encoder_alone_is_no_autoencoder(tmp_path):
    path = export(network().encoder, torch.rand(1, *SHAPE), tmp_path / "model")
    with pytest.raises(TrapvineError, match="none is a reconstruction"):
        load_supplied(path, None, SHAPE)


def test_onnx_data_must_lie_in_its_folder(tmp_path):
    (tmp_path / "vendor").mkdir()
    path = export(network(), torch.rand(1, *SHAPE), tmp_path / "vendor/model.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx.data")
    assert_same(load_supplied(path, None, SHAPE), network())

    (tmp_path / "vendor/model.onnx.data").rename(tmp_path / "outside")
    with pytest.raises(TrapvineError, match="Copy that file beside it"):
        load_supplied(path, None, SHAPE)
    (tmp_path / "vendor/link").symlink_to(tmp_path / "outside")
    for location in "../outside", str(tmp_path / "outside"), "link":
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(TrapvineError, match="outside its folder"):
            load_supplied(path, None, SHAPE)


def test_onnx_custom_operators_are_refused(tmp_path):
    path = export(network(), torch.rand(1, *SHAPE), tmp_path / "model.onnx")
    model = onnx.load(path)
    model.graph.node[-1].domain = "com.example"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(TrapvineError, match=r"custom operator com\.example"):
        load_supplied(path, None, SHAPE)
