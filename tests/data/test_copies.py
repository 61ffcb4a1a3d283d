import numpy as np
import pandas as pd
import pytest
from PIL import Image

from trapvine.data.copies import find_copies, group_copies, signatures
from trapvine.data.delivered import Delivered
from trapvine.data.images import read_image, through_jpeg


@pytest.fixture(scope="module")
def originals():
    """5,000 different digits, shuffled, and their labels."""
    digits = Delivered.open(None)
    order = np.random.default_rng(0).permutation(len(digits))
    return np.array(list(digits.stream()))[order], digits.rows["label"].to_numpy()[order]


def resized(image, side):
    return read_image(image[0], (1, side, side))


def altered(images):
    """Each image saved as JPEG, resized and dimmed."""
    return np.array(
        [
            *(through_jpeg(image, 75) for image in images),
            *(resized(resized(image, 18), 28) for image in images),
            *(images * 0.6).astype(np.uint8),
        ]
    )


def test_different_digits_are_not_copies(originals):
    groups = find_copies(originals[0])
    assert len(set(groups)) >= 4995
    assert np.bincount(groups).max() <= 2


def test_altered_copies_are_found_among_many_images(originals):
    images = originals[0]
    groups = find_copies(np.concatenate([images, altered(images[:300])]))
    assert (groups[5000:].reshape(3, 300) == groups[:300]).mean(axis=1).min() >= 0.99
    assert len(set(groups[:5000])) >= 4990


def test_an_image_may_have_dozens_of_copies(originals):
    images = originals[0][:500]
    copies = [through_jpeg(images[0], quality) for quality in range(60, 100)]
    groups = find_copies(np.concatenate([images, copies]))
    assert np.flatnonzero(groups == groups[0]).tolist() == [0, *range(500, 540)]


def test_images_of_different_sizes_are_compared(originals):
    images = originals[0][:200]
    larger = np.array([resized(image, 50) for image in images[:20]])
    groups = group_copies(np.concatenate([signatures(images), signatures(larger)]))
    assert np.array_equal(groups[200:], groups[:20])


def test_a_fixed_cameras_images_are_not_copies(noise):
    images = noise(1, 1, 16, 16) // 2 + noise(1000, 1, 16, 16) // 32
    assert len(set(find_copies(images))) == 1000


def test_a_slow_drift_is_not_one_group(noise):
    start, end = noise(2, 1, 1, 16, 16)
    blend = np.random.default_rng(0).random((400, 1, 1, 1))
    groups = find_copies((start * blend + end * (1 - blend)).astype(np.uint8))
    assert np.bincount(groups).max() <= 64


def test_blank_images_have_only_exact_copies():
    images = np.array([0, 9, 0, 200], np.uint8)[:, None, None, None] * np.ones((1, 9, 9), np.uint8)
    assert pd.factorize(find_copies(images))[0].tolist() == [0, 1, 0, 2]


def test_copies_stay_in_one_split(root, load, originals):
    images, labels = originals[0][:300], originals[1][:300]
    pixels = np.concatenate([images, altered(images)])[:, 0]
    np.savez(root / "train.npz", images=pixels, labels=np.tile(labels, 4))
    data = load()
    assert data.rows.groupby(np.tile(np.arange(300), 4))["split"].nunique().max() == 1
    assert len(data.split("test")) == pytest.approx(240, abs=8)
    assert data.copies["images"] == pytest.approx(900, abs=3)


def test_copies_across_the_sources_splits_are_excluded(root, load, originals):
    images, labels = originals[0][:500].copy(), originals[1][:500]
    images[300:306], images[400:409] = altered(images[:2]), altered(images[2:5])
    images[310] = images[450]
    for split, rows in {"train": np.s_[:300], "val": np.s_[300:400], "test": np.s_[400:]}.items():
        np.savez(root / f"{split}.npz", images=images[rows, 0], labels=labels[rows])
    data = load()
    assert data.split("train").tolist() == list(range(300))
    assert data.split("calibration").tolist() == [*range(306, 310), *range(311, 400)]
    assert data.split("test").tolist() == list(range(409, 500))
    assert (data.copies["excluded_calibration"], data.copies["excluded_test"]) == (7, 9)


def test_a_test_split_that_repeats_training_is_carved_anew(root, load, originals):
    images, labels = originals[0][:200, 0], originals[1][:200]
    np.savez(root / "train.npz", images=images, labels=labels)
    np.savez(root / "test.npz", images=images[:50], labels=labels[:50])
    data = load()
    assert data.copies["excluded_test"] == 50
    assert len(data.split("test")) == 40
    assert data.split("test").max() < 200


def test_independent_images_form_no_scenes(digits):
    assert np.bincount(digits.groups).max() <= 2


@pytest.mark.parametrize(("name", "whole"), [("clip{0}_{1}", 1), ("{2}", 0.8), ("{3}", 0.8)])
def test_frames_of_one_scene_stay_together(root, noise, load, name, whole):
    scenes = np.repeat(np.arange(60), 8)
    frames = noise(60, 8, 8, 3)[scenes] // 2 + noise(480, 8, 8, 3) // 4
    for number, (scene, frame) in enumerate(zip(scenes, frames, strict=True)):
        (folder := root / str(scene // 30)).mkdir(exist_ok=True)
        Image.fromarray(frame).save(
            folder / f"{name.format(scene, number % 8, number, number * 77 % 480)}.png"
        )
    data = load()
    lookup = {frame.tobytes(): scene for frame, scene in zip(frames, scenes, strict=True)}
    splits = data.rows["split"].groupby(
        [lookup[image.transpose(1, 2, 0).tobytes()] for image in data.images]
    )
    assert (splits.nunique() == 1).mean() >= whole
    assert len(data.split("test")) == pytest.approx(96, abs=np.bincount(data.groups).max() / 2)
