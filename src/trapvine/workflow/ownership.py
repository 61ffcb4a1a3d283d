"""Keep one study from replacing another's results.

A study's folder holds a record of its owner. A study is known by its configuration files, so that
editing them reruns it in place.
"""

import json
import os
import shutil
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from trapvine.config.study import Study
from trapvine.core.errors import TrapvineError
from trapvine.workflow import home, paths
from trapvine.workflow.lineage import location
from trapvine.workflow.settings import sources

# What a user takes away from a study. The rest is rebuilt on demand.
_PRODUCTS = (paths.REPORT, paths.SUMMARY, paths.EXPORT, "tables", "guards", "audit")
_DEFAULT_DATA = ("digits", None)


@dataclass(frozen=True)
class Owner:
    files: list[str] | None
    """What it gave to --configfile. None for a folder with no record, as 0.2.1 left them."""
    data: dict[str, str | None]
    """The path of each data set that it uses, but for the default study's digits."""
    reads: list[str] = field(default_factory=list)
    """All of its data sets, weights and models."""

    @classmethod
    def of_study(cls, study: Study, files: Iterable[Path]) -> Self:
        cases = [study.audit.cases[name] for name in study.audit.run]
        used = [*study.vcae.datasets, *study.tmm.datasets]
        used += [name for case in cases for name in (case.suspect, case.trusted) if name]
        data = _own_data((name, study.source(name).path) for name in used)
        return cls(sorted(map(_portable, files)), data, sorted(set(sources(study).values())))

    @classmethod
    def of_folder(cls, root: Path) -> Self | None:
        if (record := root / paths.OWNER).exists():
            try:
                about = json.loads(record.read_bytes())
                return cls(about["files"], about["data"], about["reads"])
            except (ValueError, KeyError, TypeError):
                raise TrapvineError(f"{record} is damaged. Delete it and run again.") from None
        prepared = list(filter(None, map(_prepared_from, root.glob("data/*/dataset.json"))))
        return cls(None, _own_data(prepared)) if prepared else None

    def is_same(self, new: Self) -> bool:
        """Whether `new` is this study, edited, or with a file laid over it or taken off."""
        if self.files and new.files:
            return set(self.files) <= set(new.files) or set(new.files) <= set(self.files)
        return self.files == new.files and self._data_used_by(new)

    def may_become(self, new: Self) -> bool:
        """Whether `new` may be this study, renamed or given its first file."""
        if self.files == new.files == []:  # config.yaml, with other data
            return True
        exists = any(Path(file).exists() or _is_preset(file) for file in self.files or [])
        return not exists and self._data_used_by(new)

    def _data_used_by(self, new: Self) -> bool:
        return self.data.items() <= new.data.items()


def require_free(root: Path, new: Owner) -> None:
    owner = Owner.of_folder(root)
    if not owner or owner.is_same(new) or owner.may_become(new):
        return
    if owner.files:
        whose = f"the study {' '.join(owner.files)}"
        resume = f"add --configfile {' '.join(owner.files)}"
    else:
        others = [name for name, path in owner.data.items() if (name, path) not in new.data.items()]
        whose = f"a study of {', '.join(owner.data[name] or name for name in others)}"
        stale = [root / paths.DATASET.format(dataset=name) for name in others]
        stale += [root / paths.OWNER] if owner.files == [] else []
        resume = f"give it that data, or else delete {' and '.join(map(str, stale))}"
    elsewhere = "write `name: second` in its file" if new.files else "add --config name=default"
    raise TrapvineError(
        f"{root}/ holds the results of {whose}, which this run would replace.\n"
        f"  To go on with that study, {resume}.\n"
        f"  To give this one a folder of its own, {elsewhere}."
    )


def claim(root: Path, new: Owner) -> Path | None:
    """Record `new` as the owner. If it may be another study, return a copy of the old results."""
    from trapvine.core import artifacts  # numpy is slow to import for a dry run

    owner, copy = Owner.of_folder(root), None
    if owner and not owner.is_same(new):
        copy = root / paths.REPLACED / time.strftime("%Y-%m-%dT%H%M%S")

        def left_out(folder: str, names: list[str]) -> set[str]:
            # Cleaned data is large, and the ranking beside it lists what was removed.
            return set(names) - set(_PRODUCTS) if Path(folder) == root else {"cleaned"}

        with artifacts.atomic(copy) as temporary:
            shutil.copytree(root, temporary, symlinks=True, ignore=left_out)
        if owner.files is None:  # with no list of their files, no job would clear these
            for suffix in "csv", "tex", "pdf":
                for exported in root.glob(f"{paths.EXPORT}/*/*.{suffix}"):
                    exported.unlink()
    if owner != new:
        artifacts.write_json(root / paths.OWNER, **asdict(new))
    return copy


def _own_data(datasets: Iterable[tuple[str, str | None]]) -> dict[str, str | None]:
    named = ((name, path and os.path.normpath(path)) for name, path in datasets)
    return dict(sorted(set(named) - {_DEFAULT_DATA}))


def _prepared_from(about: Path) -> tuple[str, str | None] | None:
    try:
        settings = json.loads(about.read_bytes())["provenance"]["settings"]
        return about.parent.name, settings["source"]["path"]
    except (ValueError, KeyError, TypeError):  # no study made it
        return None


def _is_preset(file: str) -> bool:
    return file.startswith("presets/") and (home() / file).exists()


def _portable(file: Path) -> str:
    """A name that survives moving the working directory, or reinstalling a preset."""
    file = location(file)
    if file.parent == home() / "presets":
        return f"presets/{file.name}"
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)
