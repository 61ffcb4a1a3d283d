"""Which of the trials that measure the audits are run."""

from typing import Literal

from trapvine.config.base import Choices, Count, Name, Settings


class Trials(Settings):
    suites: Choices[Name] | None = None
    """The suites that [trials.md](trials.md) lists. Empty means all."""
    datasets: Choices[Name] | None = None
    """Empty is `cifar10` and `gtsrb` (for autoencoders, `mnist` and `cifar10`)."""
    variants: Choices[Name] | None = None
    """Attack families, or kinds of clean case. Empty means all."""
    count: Count | None = None
    """Trials of each variant. Empty is the suite's own number."""
    images: Count | None = None
    """At most this many training images in a data or classifier trial, for a quick look."""
    stages: Choices[Literal["audit", "victim", "retrain", "peers", "vine"]] = ["audit"]
    """Of `audit`, `victim`, `retrain`, `peers` and `vine`; see [trials.md](trials.md)."""
