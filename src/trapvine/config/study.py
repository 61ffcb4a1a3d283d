"""The whole configuration, and what its names stand for."""

from typing import Any, Literal

from trapvine.config.audit import Audit
from trapvine.config.base import Count, Index, Name, Positive, Settings, number_or_text
from trapvine.config.catalogue import BUILT_IN
from trapvine.config.classifier import ClassifierRecipe, Kind
from trapvine.config.data import DataSource
from trapvine.config.entries import AttackEntry, DetectorEntry
from trapvine.config.poison import Poison
from trapvine.config.registry import ATTACKS, DETECTORS, UNDEFENDED
from trapvine.config.tmm import Tmm
from trapvine.config.trials import Trials
from trapvine.config.vcae import Vcae

USUAL_EPS = 4 / 255
# Without whitening, a short run cannot see a fainter trigger, and so traps clean images instead.
VISIBLE_OPACITY = (0.2, 0.99)


class Compute(Settings):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if there is one. With `cpu`, cluster jobs ask for none."""
    threads: Count = 1
    """CPU threads for each long job. On a CPU, the last digits of results depend on it."""
    checkpoint_seconds: Positive = 60
    """How often training saves its state."""


class Study(Settings):
    name: Name | None = None
    """A named study writes to `results/<name>/`."""
    seed: Index = 0
    """Seeds the splits, the audits, and all else unless `seeds` is given."""
    datasets: dict[Name, DataSource] = {}
    """A catalogue of data sets. A built-in one needs no entry."""
    poisons: dict[Name, Poison] = {}
    """A catalogue of backdoors to plant."""
    vcae: Vcae = Vcae()
    audit: Audit = Audit()
    tmm: Tmm = Tmm()
    trials: Trials = Trials()
    """Which trials the targets `data_trials`, `classifier_trials` and `autoencoder_trials` run."""
    compute: Compute = Compute()

    def source(self, dataset: str) -> DataSource:
        return self.datasets.get(dataset, DataSource())

    def seeds(self, section: Vcae | Tmm) -> list[int]:
        return section.seeds or [self.seed]

    def budgets(self, dataset: str) -> list[float]:
        return self.tmm.eps or [BUILT_IN[dataset].eps if dataset in BUILT_IN else USUAL_EPS]

    def fitting_eps(self, detector: str, dataset: str) -> float:
        """The first budget, for a detector with an `eps` option. Others need no rerun for it."""
        return self.budgets(dataset)[0] if "eps" in self.detector(detector).options else 0.0

    def recipe(self, model: str, dataset: str) -> ClassifierRecipe:
        settings = self.tmm.models[model].model_dump(exclude_unset=True)
        changes = settings.pop("per_dataset", {}).get(dataset, {})
        settings = merged(settings, changes)
        known = BUILT_IN.get(dataset)
        if settings.get("flip") is None:
            settings["flip"] = bool(known and known.flip)
        if settings.get("architecture", "small") != "small" and settings.get("trap") is not None:
            settings["trap"] = merged({"opacity": VISIBLE_OPACITY}, settings["trap"])
        if (
            isinstance(robust := settings.get("robust"), dict)
            and robust.get("noise") == "adversarial"
        ):
            # A share that is no number is left for the recipe to refuse.
            share = number_or_text(robust.get("eps_share", 1))
            radius = self.budgets(dataset)[0] * (share if isinstance(share, int | float) else 1)
            settings["robust"] = {"radius": radius} | robust
        return ClassifierRecipe(**(known.recipe if known else {}) | settings)

    def kind(self, model: str, dataset: str) -> Kind:
        return self.recipe(model, dataset).kind

    @property
    def detectors(self) -> list[str]:
        """By default TMM's, after `hardened` unless the study's own lists leave its model out."""
        if self.tmm.detectors is not None:
            return self.tmm.detectors
        models = self.tmm.models
        trains = any(models[name].kind == "hardened" for name in self.tmm.train or models)
        attacks = any("hardened" in self.attack(name).models for name in self.tmm.attacks)
        return [*(["hardened"] if trains and attacks else []), "tmm-o", "tmm-l", "tmm-la"]

    @property
    def white_box_attacks(self) -> dict[str, AttackEntry]:
        """The study's attacks that know the detector and follow its gradients."""
        attacks = {name: self.attack(name) for name in self.tmm.attacks}
        return {
            name: entry for name, entry in attacks.items() if entry.adaptive and entry.gradients
        }

    @property
    def trained(self) -> list[str]:
        """The names of the recipes to train."""
        if self.tmm.train is not None:
            return self.tmm.train
        chosen: list[str] = []
        for detector in UNDEFENDED, *self.detectors:
            kinds = self.detector(detector).models
            suitable = [name for name, model in self.tmm.models.items() if model.kind in kinds]
            if not set(suitable) & set(chosen):
                chosen += suitable[:1]
        return chosen

    def built(self, dataset: str) -> list[str]:
        """`trained`, and the recipes that only teach those."""
        teachers = (self.recipe(name, dataset).teacher for name in self.trained)
        return list(dict.fromkeys([*self.trained, *filter(None, teachers)]))

    def surrogate(self, model: str, dataset: str) -> str | None:
        """The recipe that a transfer attack on `model` is made on.

        Attacks carry over best between models trained alike, and from one with no trap.
        """
        own = self.recipe(model, dataset)

        def unlikeness(name: str) -> tuple[bool, bool]:
            other = self.recipe(name, dataset)
            return other.adversarial != own.adversarial, bool(other.trap or other.trapdoor)

        others = (name for name in self.trained if self.recipe(name, dataset) != own)
        return min(others, key=unlikeness, default=None)

    @property
    def attack_catalogue(self) -> dict[str, AttackEntry]:
        return ATTACKS | self.tmm.own_attacks

    @property
    def detector_catalogue(self) -> dict[str, DetectorEntry]:
        return DETECTORS | self.tmm.own_detectors

    def attack(self, name: str) -> AttackEntry:
        entry = self.attack_catalogue[name].with_options(self.tmm.options.get(name, {}))
        allowed = entry.low_precision and self.tmm.precision == "auto"
        return entry.model_copy(update={"low_precision": allowed})

    def detector(self, name: str) -> DetectorEntry:
        return self.detector_catalogue[name].with_options(self.tmm.options.get(name, {}))


def merged(base: Any, changes: Any) -> Any:
    """Mappings merge, and everything else is replaced."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}
