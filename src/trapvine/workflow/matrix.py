"""Expand the TMM settings into classifiers, their detectors and the cells of the attack matrix."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from trapvine.config.cells import Cell
from trapvine.config.entries import AttackEntry
from trapvine.config.registry import OWN_DETECTOR, UNDEFENDED
from trapvine.config.study import Study


class Subject(NamedTuple):
    """One trained classifier."""

    dataset: str
    model: str
    seed: int


class Matrix:
    def __init__(self, study: Study) -> None:
        tmm, self._study = study.tmm, study
        self.subjects = [
            Subject(*parts)
            for parts in itertools.product(tmm.datasets, study.trained, study.seeds(tmm))
        ]
        self.detectors = {subject: self._detectors(subject) for subject in self.subjects}
        # Each classifier's cells, by their folder names.
        self.cells = {
            subject: {cell_name(cell): cell for cell in self._cells(subject)}
            for subject in self.subjects
        }
        # The ranges of images that each recipe's attack jobs take.
        self.shards = {model: self._shards(model) for model in study.trained}
        # The classifier behind each (data set, detector) guard.
        self.guards: dict[tuple[str, str], Subject] = {}
        for subject in self.subjects:
            for detector in self.defences(subject):
                self.guards.setdefault((subject.dataset, detector), subject)

    def defences(self, subject: Subject) -> list[str]:
        return [name for name in self.detectors[subject] if name != UNDEFENDED]

    def suite(self, subject: Subject, detector: str) -> dict[str, AttackEntry]:
        """The white-box adaptive attacks that a detector is swept with."""
        kind = self._study.kind(subject.model, subject.dataset)
        return {
            name: entry
            for name, entry in self._study.white_box_attacks.items()
            if kind in entry.models
            and entry.bounded
            and not entry.surrogate
            and detector in self._aimed_at(subject, entry)
        }

    @cached_property
    def sweeps(self) -> list[tuple[Subject, str]]:
        """Each detector of the first seed, and `none`, if there is anything to check."""
        return [
            (subject, detector)
            for subject in self.subjects
            if subject.seed == self.subjects[0].seed and self._study.tmm.checks.images
            for detector in self.detectors[subject]
            if self.suite(subject, detector)
        ]

    def pictured_cells(self) -> list[tuple[Subject, str]]:
        """One cell for each attack on each classifier of the first seed."""
        chosen: dict[tuple[Subject, str], str] = {}
        for subject in self.subjects:
            if subject.seed == self.subjects[0].seed:
                for name, cell in self.cells[subject].items():
                    chosen.setdefault((subject, cell.attack), name)
        return [(subject, name) for (subject, _), name in chosen.items()]

    def _shards(self, model: str) -> list[range]:
        tmm = self._study.tmm
        images = range(tmm.model_images.get(model, tmm.images))
        return [images[start : start + tmm.shard_images] for start in images[:: tmm.shard_images]]

    def _detectors(self, subject: Subject) -> list[str]:
        kind = self._study.kind(subject.model, subject.dataset)
        names = dict.fromkeys([UNDEFENDED, *self._study.detectors])
        suitable = [
            name
            for name in names
            if kind in self._study.detector(name).models
            and subject.model in self._study.tmm.only_on.get(name, [subject.model])
        ]
        return suitable or [OWN_DETECTOR[kind]]

    def _aimed_at(self, subject: Subject, entry: AttackEntry) -> Sequence[str | None]:
        if not entry.adaptive:
            return [None]
        return self.detectors[subject] if entry.undefended else self.defences(subject)

    def _cells(self, subject: Subject) -> list[Cell]:
        cells, kind = [], self._study.kind(subject.model, subject.dataset)
        for attack in self._study.tmm.attacks:
            entry = self._study.attack(attack)
            cells += [
                Cell(**subject._asdict(), attack=attack, mode=mode, eps=eps, against=against)
                for mode in self._study.tmm.modes
                if mode in entry.modes and kind in entry.models
                for eps in (self._study.budgets(subject.dataset) if entry.bounded else [None])
                for against in self._aimed_at(subject, entry)
            ]
        return cells


def cell_name(cell: Cell) -> str:
    """For example `pgd/targeted-eps0.2`, or `margin/untargeted-eps0.2-vs-tmm-o`."""
    eps = "" if cell.eps is None else f"-eps{cell.eps:.10g}"
    against = f"-vs-{cell.against}" if cell.against else ""
    return f"{cell.attack}/{cell.mode}{eps}{against}"
