"""Which folder holds the data that a study trains on, and which audits it has been through."""

import os
from pathlib import Path
from typing import NamedTuple

from trapvine.config.catalogue import BUILT_IN
from trapvine.config.data import DataSource
from trapvine.config.study import Study
from trapvine.core.errors import TrapvineError
from trapvine.workflow import paths


class Origin(NamedTuple):
    """A folder of data that the study builds from `dataset`, by the audit `case` if any."""

    folder: str
    dataset: str
    case: str | None = None


class Lineage:
    def __init__(self, study: Study) -> None:
        self._study, self._root = study, paths.root_of(study.name)
        names = dict.fromkeys([*study.datasets, *BUILT_IN])
        self._buildable = [Origin(self.prepared(name), name) for name in names] + [
            Origin(self._cleaned(name), case.suspect, name)
            for name, case in study.audit.cases.items()
            if case.suspect and case.suspect in names
        ]
        by_location = {location(origin.folder): origin for origin in self._buildable}
        # The data sets whose `path` the study itself builds, such as an audit's `cleaned`.
        self.fed_back = {
            name: origin
            for name, source in study.datasets.items()
            if source.path and (origin := by_location.get(location(source.path)))
        }
        for name in list(self.fed_back):
            self._break_cycle(name)

    def prepared(self, dataset: str) -> str:
        return f"{self._root}/{paths.DATASET.format(dataset=dataset)}"

    def rankings(self, dataset: str) -> list[str]:
        """What each of the data set's own audits found."""
        cases = self._own_cases(dataset)
        return [f"{self._root}/{paths.RANKING.format(case=case)}" for case in cases]

    def audited_sources(self, case_name: str) -> dict[str, DataSource]:
        """Those of a case's `suspect` and `trusted` sets that it reads from the user's own files.

        Preparing shrinks images, which can hide a trigger. But a drill's poison, and the splits of
        a set that plays both parts, exist only in prepared data.
        """
        case = self._study.audit.cases[case_name]
        if case.poison or case.suspect == case.trusted:
            return {}
        return {
            role: source
            for role, name in (("suspect", case.suspect), ("trusted", case.trusted))
            if name and name not in self.fed_back and (source := self._study.source(name)).path
        }

    def kept(self, dataset: str) -> str:
        """The folder to train on: the images that no audit of the data set removed."""
        if len(cases := self._own_cases(dataset)) > 1:
            return f"{self._root}/{paths.KEPT.format(dataset=dataset)}"
        return self._cleaned(cases[0]) if cases else self.prepared(dataset)

    def cases(self, dataset: str) -> list[str]:
        """Every audit between a user's files and `kept`."""
        earlier = [origin.case for origin in self._ancestors(dataset) if origin.case]
        return [*self._own_cases(dataset), *earlier]

    def unaudited(self, dataset: str) -> str:
        """The folder of the same images before any audit."""
        return self.prepared([dataset, *(each.dataset for each in self._ancestors(dataset))][-1])

    def rebuilt(self) -> list[str]:
        """The prepared and cleaned folders that a run may write."""
        cases = [None, *self._study.audit.run, *(each.case for each in self.fed_back.values())]
        return [origin.folder for origin in self._buildable if origin.case in cases]

    def _cleaned(self, case: str) -> str:
        return f"{self._root}/{paths.CLEANED.format(case=case)}"

    def _own_cases(self, dataset: str) -> list[str]:
        # A drill audits a poisoned copy, and so says nothing about the data set itself.
        cases = {name: self._study.audit.cases[name] for name in sorted(self._study.audit.run)}
        return [name for name, case in cases.items() if case.suspect == dataset and not case.poison]

    def _ancestors(self, dataset: str) -> list[Origin]:
        origins: list[Origin] = []
        while (origin := self.fed_back.get(dataset)) and origin not in origins:
            origins.append(origin)
            dataset = origin.dataset
        return origins

    def _break_cycle(self, name: str) -> None:
        """A folder that was built from this very name is stored data, and must not be rebuilt."""
        if name not in [origin.dataset for origin in self._ancestors(name)]:
            return
        origin = self.fed_back.pop(name)
        if origin.case in self._study.audit.run:
            raise TrapvineError(
                f"Configuration error in datasets.{name}.path: the audit {origin.case} would "
                "replace its own finding with one about what it had cleaned. Give the original "
                "images here: the study trains on what the audit keeps of them."
            )


def location(path: str | Path) -> Path:
    """One spelling for all the ways to write a path."""
    # Unlike pathlib, os.path leaves an unknown `~user` as it is.
    return Path(os.path.expanduser(path)).resolve()  # noqa: PTH111
