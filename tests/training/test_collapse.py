import numpy as np
import pytest
import torch
import torchattacks
from torch import nn

from trapvine.compute.checkpoints import Checkpoint, OutOfTime
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.training import Training
from trapvine.training import classifier, loop
from trapvine.training.collapse import CollapseWatch, hold_out

RADIUS = 0.3


def robust_accuracy(digits):
    """`small` learns to dodge one step of this size. The attack that judges it is a peer's."""
    train, test = (rows[digits.labels[rows] < 3] for rows in map(digits.split, ["train", "test"]))
    robust = {"noise": "adversarial", "share": 1, "radius": RADIUS}
    recipe = ClassifierRecipe(
        width=8,
        epochs=25,
        batch_size=32,
        optimizer="muon",
        precision="float32",
        shift=0,
        robust=robust,
    )
    model = classifier.train_classifier(digits.images, digits.labels, "012", recipe, 0, rows=train)
    images, labels = torch.from_numpy(digits.floats(test)), torch.from_numpy(digits.labels[test])
    attacked = torchattacks.PGD(model, RADIUS, RADIUS / 8, 20)(images, labels)
    return (model(attacked).argmax(1) == labels).float().mean()


def test_training_recovers_from_catastrophic_overfitting(digits, monkeypatch, caplog):
    watched = robust_accuracy(digits)
    assert "robust.steps at 3" in caplog.text
    monkeypatch.setattr(CollapseWatch, "starts_over", lambda _: False)
    assert watched > robust_accuracy(digits) + 0.2


def test_the_watched_images_are_not_trained_on(monkeypatch):
    numbers = np.arange(400)
    images = np.zeros((400, 1, 8, 8), np.uint8)
    images[:, 0, 0, 0], images[:, 0, 0, 1] = divmod(numbers, 100)
    trained, watched = set(), set()

    def names(batch):
        return (255 * batch[:, 0, 0, :2] @ torch.tensor([100.0, 1])).round().int().tolist()

    monkeypatch.setattr(
        classifier, "augment", lambda batch, _: trained.update(names(batch)) or batch
    )
    monkeypatch.setattr(CollapseWatch, "starts_over", lambda own: watched.update(names(own.images)))
    recipe = ClassifierRecipe(width=2, epochs=1, robust={"noise": "adversarial"})
    classifier.train_classifier(images, numbers % 2, "ab", recipe, 0)
    assert len(watched) == 20
    assert trained == set(numbers) - watched


def test_no_class_loses_its_last_image_and_a_small_set_loses_none():
    labels = np.minimum(np.arange(1000), 900)
    kept, watched = hold_out(np.arange(1000), labels)
    assert (len(set(labels[kept])), len(watched)) == (901, 50)
    assert len(hold_out(np.arange(100), labels)[0]) == 100


@pytest.mark.parametrize("steps_to_collapse", [3, 6])
def test_a_restarted_run_resumes_to_the_same_model(tmp_path, monkeypatch, steps_to_collapse):
    monkeypatch.setattr(loop, "_LEAST_STEPS_BETWEEN_WATCHES", 3)

    def trained(checkpoint):
        torch.manual_seed(0)
        model, images = nn.BatchNorm1d(2), torch.rand(8, 2)

        class Watch:
            restarts = 0

            def starts_over(self):
                collapsed = not self.restarts and model.num_batches_tracked >= steps_to_collapse
                self.restarts += int(collapsed)
                return collapsed

        def loss(rows):
            return (model(images[rows]) - 1 + 2 * watch.restarts).square().mean()

        watch = Watch()
        loop.train(model, loss, 8, Training(epochs=3, batch_size=4), 0, checkpoint, watch)
        return model.state_dict()

    whole, path = trained(None), tmp_path / "state.safetensors"
    assert whole["num_batches_tracked"] == steps_to_collapse + 6
    for _ in range(steps_to_collapse + 5):
        with pytest.raises(OutOfTime):
            trained(Checkpoint(path, deadline=0))
    torch.testing.assert_close(trained(Checkpoint(path)), whole, rtol=0, atol=0)
