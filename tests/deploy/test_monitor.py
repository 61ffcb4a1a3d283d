import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.fft import dctn
from scipy.stats import binom

from trapvine import Guard, Monitor, TrapvineError
from trapvine.deploy.monitor import calibrate_monitor
from trapvine.deploy.stream import Stream
from trapvine.detectors.near_queries import LEVEL, NearTest, rate_bound, sketches


@pytest.fixture(scope="module")
def guard(stored, small_data):
    guard = Guard.load(stored / "guard")
    guard.about["monitor"] = calibrate_monitor(small_data, 0.05, 20)
    return guard


@pytest.fixture
def monitor(guard):
    return Monitor(guard)


@pytest.fixture(scope="module")
def probes(guard, test_images):
    """A score-based attack's queries around one image. None of them is flagged."""
    image = test_images[guard.check(test_images).scores.argmin()]
    noise = torch.randn(50, *image.shape, generator=torch.Generator().manual_seed(0))
    probes = (image + 0.01 * noise).clamp(0, 1)
    assert not guard.check(probes).flagged.any()
    return probes


def rings_at(monitor, images, client="one"):
    alarms = (monitor.observe(client, image)[1] for image in images)
    return next((number for number, alarm in enumerate(alarms, 1) if alarm), None)


def test_near_queries_ring_within_ten_but_a_short_burst_does_not(monitor, probes, small_guard):
    assert 5 < rings_at(monitor, probes) <= 10
    assert 5 < rings_at(Monitor(small_guard), probes) <= 10  # as 0.2.1 stored it


def test_batching_changes_nothing(monitor, probes, test_images):
    stream = torch.cat([test_images[:150], probes])
    number = rings_at(monitor, stream)
    assert not monitor.observe("fewer", stream[: number - 1])[1]
    assert monitor.observe("enough", stream[:number])[1]


def test_neither_decoys_nor_changes_of_contrast_hide_an_attack(monitor, probes, test_images):
    mixed = torch.cat([probes[:40, None], test_images[:160].unflatten(0, (40, 4))], 1)
    assert monitor.observe("decoys", mixed.flatten(0, 1))[1]
    contrast = 0.5 + 0.5 * torch.rand(50, 1, 1, 1, generator=torch.Generator().manual_seed(0))
    assert rings_at(monitor, probes * contrast + (1 - contrast) / 2) <= 10


def test_exact_retries_count_once_in_any_form(monitor, guard, small_data):
    flagged = small_data.images[guard.check(small_data.images).flagged.numpy()]
    assert rings_at(monitor, [flagged[0], flagged[0] / np.float32(255)] * 20) is None
    assert not monitor.observe("burst", [flagged[0] / (255 + step) for step in range(5)])[1]
    assert monitor.observe("distinct", flagged[:10])[1]


def test_a_change_too_small_for_8_bits_is_no_retry(monitor, probes):
    assert rings_at(monitor, [probes[0] * (1 - 1e-6 * step) for step in range(10)])


def test_honest_clients_do_not_ring_even_if_they_send_each_image_twice(monitor, test_images):
    rng = np.random.default_rng(0)
    assert not monitor.observe("random", test_images[rng.integers(160, size=3000)])[1]
    unflagged = test_images[~monitor.guard.check(test_images).flagged]
    assert not monitor.observe(
        "twice", torch.stack([unflagged, unflagged * 0.99], 1).flatten(0, 1)
    )[1]


@pytest.mark.parametrize(("excess", "bounded"), [(1, True), (8, False)])
@pytest.mark.parametrize("source", ["near", "flags"])
def test_false_alarms_keep_to_the_level_where_the_rates_are_at_their_bounds(
    source, excess, bounded
):
    # The worst case for the bound: all of the images lie in tight clusters of the largest mass.
    rng, test, alarms = np.random.default_rng(0), NearTest(0.5, 1 / 64, 20), 0
    unique = [number.to_bytes(4) + b"\xff" * 4 for number in range(64)]
    for _ in range(2000):
        clusters = rng.integers(64 // excess, size=64) if source == "near" else np.arange(64)
        flags = rng.random(64) < (0.05 * excess if source == "flags" else 0)
        (stream := Stream()).add(unique, np.eye(64)[clusters], flags.tolist(), test, 0.05)
        alarms += stream.rang
    assert (alarms <= binom.isf(0.01, 2000, LEVEL)) == bounded


def test_the_rate_bound_is_clopper_and_pearsons():
    assert binom.cdf(7, 500, rate_bound(7, 500)) == pytest.approx(LEVEL)


def test_sketches_match_scipys_cosine_transform():
    images = np.random.default_rng(0).random((2, 3, 20, 9), np.float32)
    spectra = dctn(images.mean(1), axes=(1, 2), norm="ortho")[:, :12] / np.sqrt(20 * 9)
    expected = (spectra * np.hypot(*np.ogrid[:12, :9]) / 4).reshape(2, -1)
    expected[:, 0] = 0.02
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(sketches(images), expected, atol=1e-5)


def test_images_that_are_all_alike_get_a_radius_to_match(guard, small_data, stored):
    alike = replace(small_data, images=small_data.images // 16 + small_data.images[0] // 2)
    tuned = Guard.load(stored / "guard")
    tuned.about["monitor"] = calibrate_monitor(alike, 1, 20)
    honest = alike.images[alike.split("test")]
    assert not Monitor(tuned).observe("one", honest)[1]
    assert Monitor(guard).observe("one", honest)[1]


def test_the_alarm_stays_on_until_a_reset(monitor, probes, test_images):
    assert monitor.observe("one", probes)[1]
    assert monitor.observe("one", test_images)[1]
    assert not monitor.observe("another", [])[1]
    monitor.reset("one")
    assert not monitor.observe("one", probes[:2])[1]


def test_a_restored_monitor_goes_on_where_it_was_saved(monitor, guard, probes, tmp_path):
    number, path = rings_at(monitor, probes, "rang"), tmp_path / "state.safetensors"
    monitor.observe(("key", 7), probes[:4])
    monitor.observe(3, [])
    monitor.save(path)
    (restored := Monitor(guard)).restore(path)
    assert rings_at(restored, probes, ("key", 7)) == number  # its first four are retries
    assert [restored.observe(client, [])[1] for client in ("rang", 3, "3")] == [True, False, False]
    monitor.observe(uuid.uuid4(), probes[0])
    with pytest.raises(TrapvineError, match="Cannot save the client UUID"):
        monitor.save(path)
    restored.restore(path)


def test_memory_is_bounded(guard, probes, small_data, tmp_path):
    monitor = Monitor(guard, max_clients=2)
    for client, images in ("a", probes), ("b", probes), ("a", []), ("c", []):
        monitor.observe(client, images)
    assert [monitor.observe(client, [])[1] for client in "ab"] == [True, False]
    assert not monitor.observe("a long stream", small_data.images[::-1])[1]
    monitor.save(tmp_path / "state.safetensors")
    assert (tmp_path / "state.safetensors").stat().st_size < 16_000


def test_threads_lose_no_query(monitor, probes):
    number = rings_at(monitor, probes, "alone")
    with ThreadPoolExecutor(8) as pool:
        alarms = list(pool.map(lambda image: monitor.observe("shared", image)[1], probes))
    assert alarms.count(False) == number - 1
