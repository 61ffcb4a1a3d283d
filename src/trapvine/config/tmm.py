"""Settings of the classifiers, the attacks on them and their detectors."""

from typing import Annotated, Any, Literal

from pydantic import Field

from trapvine.config.base import Choices, Count, Index, Name, Positive, Settings, Share
from trapvine.config.cells import CHUNK
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.entries import AttackEntry, DetectorEntry, Mode, Options


class Model(ClassifierRecipe):
    per_dataset: dict[Name, dict[str, Any]] = {}
    """Settings of this recipe to change for single data sets: `{cifar10: {epochs: 40}}`."""


class Harmless(Settings):
    images: Count = 1000
    """Test images to change."""
    brightness: Choices[Positive] = [0.8, 0.6]
    """Factors to multiply the pixels by."""
    blur: Choices[Annotated[Positive, Field(le=16)]] = [0.3, 0.6]
    """Standard deviations of a Gaussian blur, in pixels."""
    noise: Choices[Annotated[Share, Field(gt=0)]] = [1 / 255, 2 / 255, 4 / 255]
    """Standard deviations of Gaussian noise."""
    jpeg: Choices[Annotated[Count, Field(le=100)]] = [90, 75]
    """JPEG qualities."""


class Checks(Settings):
    images: Index = 64
    """Test images for the curve against `eps` and the checks of the adaptive attacks; 0 is none."""
    scales: Choices[Positive] = [0.5, 2, 4]
    """The curve's other budgets, as multiples of the first `eps`."""


class Tmm(Settings):
    datasets: Choices[Name] = []
    """Data sets to study."""
    seeds: Choices[Index] | None = None
    """One repeat of training and attacks for each. Empty means the top-level `seed`."""
    models: dict[Name, Model] = {}
    """A catalogue of named recipes."""
    train: Choices[Name] | None = None
    """The recipes to train. Empty means the first plain one, and the first for each detector."""
    attacks: Choices[Name] = ["pgd", "fgsm", "margin", "low-frequency"]
    """Built-in attacks, or entries of `own_attacks`."""
    modes: Annotated[Choices[Mode], Field(min_length=1)] = ["untargeted", "targeted"]
    """Each attack runs in those of the modes that it has."""
    eps: Annotated[Choices[Annotated[Share, Field(gt=0)]], Field(min_length=1)] | None = None
    """L-infinity budgets; the first is the headline's. Empty means 4/255, but 0.2 on MNIST."""
    images: Count = 256
    """Test images to attack in each cell."""
    model_images: dict[Name, Count] = {}
    """The same for single recipes: `{hardened: 1000}`. It also bounds `harmless` and `checks`."""
    precision: Literal["auto", "float32"] = "auto"
    """Of an attack's search. `auto` is as in training; verdicts are always float32."""
    shard_images: Annotated[Count, Field(multiple_of=CHUNK)] = 2048
    """Images in one attack job, a multiple of 64. Results do not depend on it."""
    detectors: Choices[Name] | None = None
    """Built in, or from `own_detectors`. Empty is `hardened`, `tmm-o`, `tmm-l` and `tmm-la`."""
    only_on: dict[Name, Choices[Name]] = {}
    """The recipes to limit a detector to, of all that it suits: `{lid: [clean]}`."""
    fpr: Annotated[Share, Field(gt=0, lt=1)] = 0.05
    """The share of clean images that a detector may flag."""
    harmless: Harmless = Harmless()
    checks: Checks = Checks()
    window: Count = 20
    """The number of a client's latest queries that a live monitor looks at."""
    options: dict[Name, Options] = {}
    """Options of attacks and detectors to change: `{pgd: {steps: 100}}`."""
    own_attacks: dict[Name, AttackEntry] = {}
    """A catalogue of your own attacks."""
    own_detectors: dict[Name, DetectorEntry] = {}
    """A catalogue of your own detectors."""
