"""Guards that earlier releases wrote, with the verdicts that those releases gave."""

from pathlib import Path

import pytest

from trapvine import Guard


def test_a_guard_from_0_1_0_gives_the_same_verdicts(digits):
    guard = Guard.load(Path(__file__).parent / "guard-0.1.0")
    verdict = guard.check(digits.floats(digits.split("test")[::100]))
    assert verdict.labels.tolist() == [6, 6, 3, 10, 6, 10]
    expected = [-0.4478, -0.243, -0.1238, 0.6059, -0.6611, 0.07]
    assert verdict.scores.tolist() == pytest.approx(expected, abs=1e-3)
