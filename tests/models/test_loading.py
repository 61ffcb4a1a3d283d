"""Networks of the user's own, in the forms that people save and write them."""

import argparse
import dataclasses

import numpy as np
import pytest
import safetensors.torch
import torch
from loading_support import assert_same, fitted, in_a_study, loaded, slope
from torch import nn

from trapvine import TrapvineError
from trapvine.config.classifier import ClassifierRecipe
from trapvine.models.loading import prepared_for
from trapvine.models.sources import open_model


def saved(network, tmp_path):
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    return tmp_path / "weights.pt"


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


def test_a_study_takes_a_finished_model_as_it_is(digits, images, tmp_path):
    first = in_a_study(digits, width=8, epochs=8)
    first.save(tmp_path / "model.safetensors")
    again = in_a_study(digits, epochs=0, weights=str(tmp_path / "model.safetensors"))
    assert again.built_in and again(images).equal(first(images))


@pytest.mark.parametrize("name", ["models/absent.onnx", "./absent", "absent", "a/b/c"])
def test_a_mistyped_path_is_not_taken_for_a_name_on_the_hub(name):
    with pytest.raises(TrapvineError, match="does not exist"):
        open_model(name)
