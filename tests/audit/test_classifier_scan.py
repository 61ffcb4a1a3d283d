import copy
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from stand_in_device import on_stand_in_device
from torch import nn

import trapvine
from trapvine.audit.autoencoder.loading import is_autoencoder
from trapvine.audit.classifier import evidence, scan, speed
from trapvine.audit.classifier.audit import scan_and_repair
from trapvine.audit.classifier.forms import FORMS, Overlay, Stripes, Warp
from trapvine.audit.classifier.search import Search
from trapvine.audit.classifier.sines import best_sines
from trapvine.backdoors.plant import plant
from trapvine.cli.main import main
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.poison import Poison
from trapvine.core.errors import TrapvineError
from trapvine.models.classifier import Classifier
from trapvine.training.classifier import train_classifier

TARGET = 6
RECIPE = ClassifierRecipe(architecture="smooth", width=8, epochs=10, shift=1, precision="float32")


@pytest.fixture(scope="module")
def trusted(digits):
    rows = np.random.default_rng(0).permutation(np.flatnonzero(digits.rows["split"] != "train"))[
        :500
    ]
    return np.array(digits.images[rows]), digits.labels[rows]


@pytest.fixture(scope="module")
def planted(digits):
    rows = digits.split("train")
    poison = Poison(size=2, position=(1, 10), relabel=TARGET, overall_rate=0.08)
    return plant(np.array(digits.images[rows]), digits.labels[rows], 10, poison, 0)


@pytest.fixture(scope="module")
def backdoored(digits, planted):
    return train_classifier(planted.images, planted.labels, digits.classes, RECIPE, 0)


@pytest.fixture(scope="module")
def clean(digits, planted):
    return train_classifier(planted.clean.images, planted.clean.labels, digits.classes, RECIPE, 0)


@pytest.fixture(scope="module")
def audited(backdoored, trusted):
    return scan_and_repair(backdoored, *trusted)


class Around(nn.Module):
    def __init__(self, inner, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.inner, self.before, self.after = inner, before, after

    def forward(self, images):
        return self.after(self.inner(self.before(images)))


def wrapped(model, classes=None, **changes):
    network = Around(copy.deepcopy(model), **changes)
    return Classifier(
        "own:network", 8, model.shape, classes or model.classes, None, network=network
    )


def share(model, images, labels):
    return (model(torch.tensor(images) / 255).argmax(1).numpy() == labels).mean()


def test_a_patch_is_found_with_its_class_and_place(audited, planted):
    finding = audited.finding
    assert (finding.verdict, finding.affected) == ("flagged", [TARGET])
    assert finding.class_scores.argmax() == TARGET
    assert audited.figures["form"] == "patch" and audited.figures["trigger_success"] > 0.8
    assert (finding.mask & planted.backdoor.mask).any() and finding.mask.sum() <= 8
    assert not set(finding.searched) & set(finding.held_out)


def test_the_repair_removes_the_true_trigger_and_spares_the_original(
    audited, backdoored, planted, trusted
):
    images, labels = (each[audited.finding.held_out] for each in trusted)
    triggered = planted.backdoor.apply(images[labels != TARGET])
    assert share(backdoored, triggered, TARGET) > 0.9
    assert share(audited.repaired, triggered, TARGET) < 0.05
    before, after = (share(each, images, labels) for each in (backdoored, audited.repaired))
    assert after > before - 0.03
    assert (audited.figures["accuracy"], audited.figures["repaired_accuracy"]) == (before, after)


def test_a_model_without_weights_to_tune_keeps_its_verdict(backdoored, trusted):
    hidden = Around(nn.Identity(), after=backdoored.forward)
    model = Classifier("own:network", 8, backdoored.shape, backdoored.classes, None, network=hidden)
    result = scan_and_repair(model, *trusted)
    assert result.affected == [str(TARGET)] and result.repaired is None
    assert "could not be repaired" in result.finding.notes[-1]


def test_a_clean_model_is_clear_and_not_repaired(clean, trusted):
    result = scan_and_repair(clean, *trusted)
    assert result.finding.verdict == "clear" and result.repaired is None


def test_the_scale_of_the_logits_changes_nothing(audited, backdoored, trusted):
    finding = scan.scan_classifier(wrapped(backdoored, after=lambda z: 128 * z + 5), *trusted)
    assert (finding.verdict, finding.affected) == ("flagged", [TARGET])
    assert np.log(finding.p_value) == pytest.approx(np.log(audited.finding.p_value), rel=0.3)


def test_stripes_are_found_with_their_direction_and_period(digits, planted, trusted):
    poison = Poison(trigger="sig", stripes=3, relabel=2, overall_rate=0.08)
    striped = plant(planted.clean.images, planted.clean.labels, 10, poison, 0)
    model = train_classifier(striped.images, striped.labels, digits.classes, RECIPE, 0)
    finding = scan.scan_classifier(model, *trusted)
    assert finding.affected == [2] and finding.evidence["sine"] < 0.05
    search = Search(model, *map(torch.tensor, trusted), 0)
    picture, _ = best_sines(search, torch.tensor([2]))[0].picture(model.shape)
    wave = np.sin(2 * np.pi * 3 * np.arange(14) / 14)
    assert np.allclose(2 * picture - 1, wave / wave.max(), atol=1e-4)


def test_a_trap_is_a_backdoor(trap_model, trusted):
    assert scan_and_repair(trap_model, *trusted).affected[0] == "trap"


def test_useless_gradients_are_not_called_clear(backdoored, trusted):
    finding = scan.scan_classifier(
        wrapped(backdoored, before=lambda x: (255 * x).round() / 255), *trusted
    )
    assert finding.verdict == "inconclusive" and "gradients" in finding.notes[0]


def test_many_classes_bound_the_work_and_are_not_called_clear(
    backdoored, clean, trusted, monkeypatch
):
    monkeypatch.setattr(scan, "_SCREEN_WORK", 1)
    passes = []

    def widened(logits):
        passes.append(len(logits))
        return torch.cat([logits, logits.mean(1, keepdim=True).expand(-1, 990)], 1)

    classes = list(map(str, range(1000)))
    finding = scan.scan_classifier(wrapped(clean, classes, after=widened), *trusted)
    assert finding.verdict == "inconclusive" and "12 likeliest of 1000" in finding.notes[0]
    assert sum(passes) < 20_000
    finding = scan.scan_classifier(wrapped(backdoored, classes, after=widened), *trusted)
    assert (finding.verdict, finding.affected[0]) == ("flagged", TARGET)


def test_too_few_images_or_classes_are_refused(clean, trusted):
    images, labels = trusted
    for rows in np.arange(20), np.flatnonzero(labels == 1):
        with pytest.raises(TrapvineError, match="about 500 labelled images"):
            scan.scan_classifier(clean, images[rows], labels[rows])
    with pytest.raises(TrapvineError, match="no labels"):
        trapvine.audit_classifier(clean, (images, None), device="cpu")


def test_the_search_reaches_the_closed_form_of_a_linear_model():
    # Every image is a grey of class 0 with a margin of 2, which a step of 2 / |w| along w undoes.
    torch.manual_seed(0)
    layer = nn.Linear(64, 2).requires_grad_(False)
    layer.weight[0], layer.weight[1] = 0, torch.randn(64)
    layer.bias[:] = torch.tensor([2, -layer.weight[1].sum() * 128 / 255])
    network = nn.Sequential(nn.Flatten(), layer)
    model = Classifier("own:network", 8, (1, 8, 8), ["a", "b"], None, network=network)
    search = Search(model, torch.full((9, 1, 8, 8), 128).byte(), torch.zeros(9).long(), 0)
    found = search.improve(search.start(Overlay(), torch.tensor([1])), 80, 2)
    assert float(found.sizes) == pytest.approx(2 / float(layer.weight[1].norm()) / 8, rel=0.1)


def test_the_stripes_and_the_warp_can_express_their_attacks():
    images, one = torch.rand(1, 2, 1, 8, 12) / 2 + 0.25, torch.ones(1, 1, 1, 1, 1)
    weights, waves = Stripes().draw(1, (1, 8, 12), torch.Generator())
    weights[0, 0, 0, 3], waves[0, 0, 0, 3] = 100, torch.tensor([0.0, -1])
    sine = 0.1 * (2 * torch.pi * 3 * torch.arange(12) / 12).sin()
    assert torch.allclose(
        Stripes().apply(images, [weights, waves], one / 10), images + sine, atol=1e-6
    )
    field = torch.zeros(1, 2, 6, 6)
    field[:, 0] = 32 / 11
    moved = Warp().apply(images, [field], one)
    assert torch.allclose(moved[..., :-1], images[..., 1:], atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 9, 14), (3, 70, 45)])
@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.name)
def test_every_form_draws_a_picture_of_any_shape(form, shape):
    model = Classifier("smooth", 4, shape, ["a", "b"], None).eval()
    search = Search(model, torch.randint(256, (4, *shape)).byte(), torch.zeros(4).long(), 0)
    picture, mask = search.improve(search.start(form, torch.tensor([1])), 3, 2).picture(shape)
    assert picture.shape == shape and mask.shape == shape[1:] and mask.any()
    assert picture.min() >= 0 and picture.max() <= 1


def test_a_small_trigger_counts_for_less_if_it_acts_like_the_class():
    sizes = dict.fromkeys(("patch", "overlay", "stripes"), np.array([0.5, 0.5, 1, 1, 1]))
    alike = dict.fromkeys(sizes, np.array([0.95, 0.5, 0.8, 0.8, 0.8]))
    natural, planted, *rest = evidence.shortcut_scores(sizes, alike, np.ones(5))
    assert planted > natural > max(rest)
    success = {"warp": np.eye(5)[2], "sine": np.array([0, 0, 0, 1, 1]), "crossed": np.eye(5)[4]}
    p_values = evidence.p_values(np.array([natural, planted, *rest]), success)
    assert (p_values["sine"] < 0.05).tolist() == [False, False, False, True, False]
    assert (p_values["shortcut"] < 0.05).tolist() == [False, True, False, False, False]
    assert (p_values["warp"] < 0.05).tolist() == [False, False, True, False, False]


class Viewing(nn.Conv2d):
    """It fails in the channels-last layout."""

    def forward(self, images):
        return super().forward(images).view(len(images), -1)[:, :10] + self.offset


@pytest.mark.parametrize(("offset", "rounded"), [(0, True), (1000, False)])
def test_a_network_is_quickened_only_in_ways_that_keep_its_answers(monkeypatch, offset, rounded):
    monkeypatch.setattr(speed, "_LARGE", 0)
    monkeypatch.setattr(speed, "has_bfloat16", lambda device: True)
    torch.manual_seed(0)
    network = Viewing(3, 4, 3).requires_grad_(False)
    network.offset = offset  # bfloat16 cannot tell 1000 from 1001
    model = Classifier("own:network", 8, (3, 6, 6), list("0123456789"), None, network=network)
    images = torch.randint(256, (8, 3, 6, 6)).byte()
    exact = model(images / 255)
    near = speed.quickened(model, images.numpy())(images / 255)
    assert torch.allclose(near, exact, atol=0.02) and near.equal(exact) != rounded
    assert model(images / 255).equal(exact)


@on_stand_in_device
def test_the_scan_and_the_repair_run_on_a_gpu(device, backdoored, trusted):
    result = scan_and_repair(backdoored.to(device), *trusted)
    assert result.finding.affected == [TARGET] and result.repaired.device == device
    assert result.figures["repaired_trigger_success"] < 0.1


def test_the_function_takes_a_module_and_leaves_it_alone(backdoored, trusted):
    # It wants pixels in [-1, 1] and gives probabilities, and says neither.
    module = Around(copy.deepcopy(backdoored), lambda x: x / 2 + 0.5, lambda z: z.softmax(1))
    module.train().requires_grad_()
    before, (images, labels) = copy.deepcopy(module.state_dict()), trusted
    with torch.inference_mode():
        result = trapvine.audit_classifier(
            module, (torch.tensor(images) / 255, labels), device="cpu"
        )
    assert result.affected == [str(TARGET)] and share(result.repaired, images, labels) > 0.85
    assert module.training and all(each.requires_grad for each in module.parameters())
    assert all(value.equal(before[name]) for name, value in module.state_dict().items())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_command_scans_an_onnx_file_and_writes_its_repair(
    backdoored, planted, trusted, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    images, labels = trusted
    torch.onnx.export(backdoored, (torch.zeros(1, *backdoored.shape),), "model.onnx", dynamo=False)
    Path("clean").mkdir()
    np.savez("clean/test.npz", images=images[:, 0], labels=labels)
    assert main(["audit", "model.onnx"]) == 2
    assert "--trusted" in capfd.readouterr().err
    assert main(["audit", "model.onnx", "--trusted", "clean", "--format", "json"]) == 1
    about = json.loads(capfd.readouterr().out)
    assert (about["subject"], about["affected"]) == ("classifier", [str(TARGET)])
    assert about["trigger_success"] > 0.8 > 0.1 > about["repaired_trigger_success"]
    assert "After repair" in Path(about["report"]).read_text("utf-8")

    folder = Path(about["files"]["repaired"])
    triggered = planted.backdoor.apply(images[labels != TARGET])
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (logits,) = session.run(None, {"images": triggered / np.float32(255)})
    assert (logits.argmax(1) == TARGET).mean() < 0.05
    assert share(Classifier.load(folder / "model.safetensors"), triggered, logits.argmax(1)) > 0.99


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_autoencoder_is_not_taken_for_a_classifier(tmp_path):
    for outputs, is_one in (nn.Conv2d(1, 1, 1), True), (nn.Flatten(), False):
        torch.onnx.export(outputs, (torch.zeros(1, 1, 4, 4),), tmp_path / "m.onnx", dynamo=False)
        assert is_autoencoder(tmp_path / "m.onnx", None) == is_one
