from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom

from trapvine import Monitor
from trapvine.evaluation.export import alarm_count


def monitor(window, count, **options):
    """A monitor whose guard takes flags in place of images."""
    guard = SimpleNamespace(
        about={"monitor": {"window": window, "alarm_count": count}},
        check=lambda flags: SimpleNamespace(flagged=np.array(flags, bool)),
    )
    return Monitor(guard, **options)


def test_it_rings_on_each_clients_own_window():
    flags, watcher = np.random.default_rng(0).random((300, 2)) < 0.3, monitor(5, 3)
    for step, pair in enumerate(flags):
        for client, flag in enumerate(pair):
            expected = flags[max(step - 4, 0) : step + 1, client].sum() >= 3
            assert watcher.observe(client, [flag])[1] == expected


def test_it_forgets_the_client_silent_for_longest():
    watcher = monitor(10, 2, max_clients=2)
    for client, flag in ("a", 1), ("b", 1), ("a", 0), ("honest", 0), ("c", 1):
        watcher.observe(client, [flag])
    assert watcher.observe("a", [1])[1]
    assert not watcher.observe("b", [1])[1]


def test_threads_lose_no_query():
    watcher = monitor(4000, 4000)
    with ThreadPoolExecutor(8) as pool:
        alarms = list(pool.map(lambda _: watcher.observe("one", [1] * 20)[1], range(200)))
    assert sum(alarms) == 1


@pytest.mark.parametrize("flag_rate", [0.001, 0.01, 0.05])
def test_the_count_is_the_lowest_that_meets_the_target(flag_rate):
    count = alarm_count(flag_rate, 20, 0.05)
    assert binom.sf(count - 1, 20, flag_rate) <= 0.05 < binom.sf(count - 2, 20, flag_rate)
