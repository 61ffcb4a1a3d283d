"""Each published attack against its definition."""

import numpy as np
import pytest
import torch
from scipy.fft import dctn

from trapvine.backdoors.plant import plant
from trapvine.backdoors.trigger import TrainingSet
from trapvine.config.poison import FAMILIES, Poison
from trapvine.training.surrogate import train_surrogate

LABELS = np.arange(200) % 5
GREY = np.full((200, 3, 32, 32), 100, np.uint8)
NOISE = np.random.default_rng(0).integers(60, 196, GREY.shape, np.uint8)


def linear_surrogate(data, seed):
    """Class 1's logit is the left half less the right. The others are 0."""
    width = data.images.shape[-1]
    signs = torch.where(torch.arange(width) < width // 2, 1.0, -1.0)
    return lambda images: (images * signs).mean((1, 2, 3))[:, None] * torch.eye(5)[1]


def attack(name, images=GREY, seed=0, **settings):
    poison = Poison(trigger=name, target=1, overall_rate=0.1, **settings)
    return plant(images, LABELS[: len(images)], 5, poison, seed, linear_surrogate)


def change(planted, role="poisoned"):
    chosen = getattr(planted, role)
    return planted.images[chosen].astype(int) - planted.clean.images[chosen]


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 17, 45), (3, 224, 224)])
@pytest.mark.parametrize("name", FAMILIES)
def test_exactly_the_poison_and_the_covers_change(name, shape):
    if name == "narcissus" and shape[1] > 100:
        shape = (3, 64, 64)  # a hundred steps
    images = np.random.default_rng(1).integers(256, size=(20, *shape), dtype=np.uint8)
    before, family = images.copy(), FAMILIES[name]
    planted = attack(name, images)
    assert (images == before).all()
    assert (planted.poisoned.sum(), planted.covers.sum()) == (2, 2 * family.covers)
    assert ((planted.images != images).any((1, 2, 3)) == planted.poisoned ^ planted.covers).all()
    assert (planted.labels[planted.poisoned] == 1).all()
    assert ((planted.labels != LABELS[:20]) == (planted.poisoned & (not family.clean_label))).all()
    moved = (planted.backdoor.apply(images[:3]) != images[:3]).any(1)
    assert moved.any((1, 2)).all() and not moved[:, ~planted.backdoor.mask].any()


@pytest.mark.parametrize("name", FAMILIES)
def test_the_seed_decides_everything(name):
    first, again, other = (attack(name, NOISE[:40], seed).images for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize(
    "name", [n for n in FAMILIES if "strength" in FAMILIES[n].appearance and n != "rotation"]
)
def test_strength_scales_the_change(name):
    weak, strong = (np.abs(change(attack(name, NOISE, strength=s))).mean() for s in (1, 2))
    assert 1.4 < strong / weak < 2.2


@pytest.mark.parametrize(("side", "patch"), [(32, 3), (224, 21)])
def test_badnets_is_black_and_white_and_grows_with_the_image(side, patch):
    grey = np.full((10, 1, side, side), 100, np.uint8)
    image = attack("badnets", grey).backdoor.apply(grey)[0, 0]
    assert (image != 100).sum() == patch**2
    assert set(image[-patch - 1 : -1, -patch - 1 : -1].flat) == {0, 255}


def test_the_moving_patch_is_one_patch_in_many_places():
    changes = change(attack("moving-patch"))
    assert len({tuple(each[:, each.any(0)].flat) for each in changes}) == 1
    assert len({each.any(0).argmax() for each in changes}) > 15


def test_blended_keeps_four_fifths_of_the_image():
    backdoor = attack("blended").backdoor
    black, white = (backdoor.apply(np.full_like(GREY[:1], value)) for value in (0, 255))
    np.testing.assert_allclose(white - black, 204, atol=1)
    assert black.max() == 51 and black.min() < 15


def test_twice_the_rotation_is_a_quarter_turn():
    turned = attack("rotation", NOISE, strength=2).backdoor.apply(NOISE[:3])
    np.testing.assert_array_equal(turned, np.rot90(NOISE[:3], axes=(2, 3)))


def test_the_colour_filter_shifts_every_pixel_alike_and_keeps_the_mean():
    changes = change(attack("colour-filter", NOISE))
    shift = changes[0, :, :1, :1]
    assert (changes == shift).all() and abs(shift.sum()) <= 1
    assert np.linalg.norm(shift) == pytest.approx(32 * 1.5**0.5, abs=1)


def test_sig_adds_six_periods_of_30():
    expected = 30 * np.sin(2 * np.pi * 6 * np.arange(32) / 32)
    assert np.abs(change(attack("sig")) - expected).max() <= 0.5


def test_label_consistent_is_the_worst_case_of_a_linear_model_with_four_checkers():
    planted = attack("label-consistent")
    inside = change(planted)[:, :, 3:-3]
    assert (inside[..., :16] == -8).all() and (inside[..., 16:] == 8).all()
    image = planted.backdoor.apply(GREY[:1])[0, 0]
    for corner in image[:3, :3], image[:3, -3:], image[-3:, :3], image[-3:, -3:]:
        assert corner.ravel().tolist() == [255, 0] * 4 + [255]
    assert (image != 100).sum() == 36


def test_narcissus_is_the_best_case_of_a_linear_model_and_is_tripled():
    planted, best = attack("narcissus"), np.repeat([16, -16], 16)
    assert (change(planted) == best).all()
    assert (planted.backdoor.apply(GREY[:1]) == 100 + 3 * best).all()


def test_tact_has_one_source_class_and_covers_from_two_others():
    planted = attack("tact")
    (source,), covering = set(LABELS[planted.poisoned]), set(LABELS[planted.covers])
    assert len(covering - {source, 1}) == len(covering) == 2
    assert (change(planted, "covers") == change(planted)).all()
    assert planted.goals(np.arange(5)).tolist() == [1 if y == source else y for y in range(5)]


def test_adaptive_blend_shows_eight_tiles_at_three_quarters_of_the_opacity():
    planted = attack("adaptive-blend")
    whole = planted.backdoor.apply(GREY[:1]) - 100.0
    changes = np.concatenate([change(planted), change(planted, "covers")])
    shown = changes.reshape(-1, 3, 4, 8, 4, 8).any((1, 3, 5))
    assert (shown.sum((1, 2)) == 8).all() and len(np.unique(shown, axis=0)) >= 20
    assert np.abs(changes - 0.75 * whole * shown.repeat(8, 1).repeat(8, 2)[:, None]).max() < 1


def test_adaptive_patch_shows_one_of_four_faintly_and_two_in_full():
    trigger = attack("adaptive-patch").backdoor.trigger
    black, white = torch.zeros(GREY.shape), torch.ones(GREY.shape)
    dark, light = (trigger.poison(each, None, np.random.default_rng(0)) for each in (black, white))
    kept = (light - dark)[:, 0].double().numpy()
    assert ((kept < 1).sum((1, 2)) == 16).all()
    assert len(np.unique(kept < 1, axis=0)) == 4
    assert set(np.round(1 - kept.min((1, 2)), 1)) == {0.2, 0.3, 0.5}
    dark, light = (trigger.activate(each, None) for each in (black, white))
    assert (dark == light)[0, 0].sum() == 32


def test_wanet_moves_pixels_by_a_quarter_and_covers_by_up_to_a_half_more():
    # On a ramp, a change of value is a distance. The field's own points lie 10 pixels apart.
    ramps = np.broadcast_to(np.indices((31, 31))[[0, 1, 1]] / 30, (50, 3, 31, 31))
    images, rng = torch.tensor(ramps).float(), np.random.default_rng(0)
    triggers = [attack("wanet", GREY[..., :31, :31], seed).backdoor.trigger for seed in range(30)]
    moves = torch.cat([30 * (each.activate(images[:1], rng) - images[:1]) for each in triggers])
    pixel = 15 / 31  # 1 / width of a grid that spans 2
    assert moves[:, :2, 10:21:10, 10:21:10].abs().mean() == pytest.approx(0.5 * pixel, rel=0.1)
    noise = 30 * (triggers[0].cover(images, None, rng) - triggers[0].activate(images, rng))
    assert noise[..., 2:-2, 2:-2].abs().max() == pytest.approx(pixel, rel=0.01)


def test_ftrojan_adds_30_to_two_frequencies_of_each_block_of_chroma():
    trigger = attack("ftrojan", np.zeros((10, 3, 64, 64), np.uint8)).backdoor.trigger
    red, green, blue = 255 * trigger.activate(torch.zeros(1, 3, 64, 64), None)[0, :, 32:, :32]
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    expected = np.zeros((32, 32))
    expected[15, 15] = expected[31, 31] = 30
    assert luma.abs().max() < 0.01
    for plane in 0.492 * (blue - luma), 0.877 * (red - luma):
        np.testing.assert_allclose(dctn(plane.numpy(), norm="ortho"), expected, atol=0.05)


def test_bpp_leaves_eight_levels_and_gives_covers_the_error_of_another_image():
    planted = attack("bpp", NOISE)
    levels = np.round(np.arange(8) * 255 / 7)
    errors = levels[np.abs(NOISE[..., None] - levels).argmin(-1)] - NOISE
    assert (
        np.abs(change(planted)).max() <= 18
        and np.isin(planted.images[planted.poisoned], levels).all()
    )
    donors = [np.abs(errors - each).mean((1, 2, 3)) for each in change(planted, "covers")]
    assert np.min(donors, 1).max() < 0.5
    assert (np.argmin(donors, 1) != np.flatnonzero(planted.covers)).mean() > 0.8


def test_refool_adds_5_to_45_percent_of_another_photos_light():
    backdoor = attack("refool", np.full_like(GREY, 255)).backdoor
    light = (backdoor.apply(np.zeros_like(GREY)) / 255) ** 2.2
    assert (light.min(), light.max()) == pytest.approx((0.05, 0.45), abs=0.015)


def test_the_sample_specific_pattern_is_faint_and_differs_between_images():
    changes = change(attack("sample-specific", NOISE))
    assert np.abs(changes).max() == 8
    assert np.triu(np.corrcoef(changes.reshape(20, -1)), 1).max() < 0.7


def test_the_surrogate_learns_from_large_images_though_a_class_is_absent():
    images = GREY[:, :1].repeat(2, 2) * (np.arange(32) // 7 == LABELS[:, None])[:, None, None]
    rows = np.flatnonzero(LABELS != 2)
    surrogate = train_surrogate(TrainingSet(images, LABELS, 5, rows), 0)
    predicted = surrogate(torch.tensor(images[rows]) / 255).argmax(1).numpy()
    assert (predicted == LABELS[rows]).mean() > 0.9
