"""The configuration of one run, the same in each of its cluster jobs."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trapvine.config.files import check_config_file
from trapvine.config.study import Study
from trapvine.config.validation import load_study, over_defaults
from trapvine.core.errors import TrapvineError
from trapvine.core.folders import recorded_contents
from trapvine.workflow import paths
from trapvine.workflow.lineage import Lineage, location

_VARIABLE = "TRAPVINE_STUDY"
# A data set from 0.2.1 has no list of its files.
_DATASET_FILES = {"dataset.json", "images.safetensors", "rows.parquet"}


def study_of_run(workflow: Any, defaults: Path, config: Mapping[str, Any]) -> Study:
    # A cluster job reads the Snakefile again, maybe days later: it gets the settings as they were.
    if workflow.is_main_process or _VARIABLE not in os.environ:
        for file in [defaults, *workflow.config_settings.configfiles]:
            check_config_file(Path(file))
        os.environ[_VARIABLE] = json.dumps(over_defaults(defaults, config), default=str)
    study = load_study(json.loads(os.environ[_VARIABLE]))
    if study.name and study.name.lower() in paths.TOP_LEVEL_NAMES:
        raise TrapvineError(
            f"Configuration error in name: {paths.root_of(study.name)} has another use. "
            "Choose another name."
        )
    if workflow.is_main_process:
        _require_sources(study)
        _protect_users_files(study)
    return study


def sources(study: Study) -> dict[str, str]:
    """The user's files and folders that a study reads, by the key that names each."""
    named = {f"datasets.{name}.path": source.path for name, source in study.datasets.items()}
    for name in study.audit.run:
        case = study.audit.cases[name]
        role = "classifier" if case.classifier else "autoencoder"
        named[f"audit.cases.{name}.{role}"] = case.model_path
    for model, dataset in (
        (name, each) for each in study.tmm.datasets for name in study.built(each)
    ):
        key = f"tmm.models.{model}.weights"
        weights = study.recipe(model, dataset).weights
        if named.setdefault(key, weights) != weights:
            named[f"tmm.models.{model}.per_dataset.{dataset}.weights"] = weights
    for name in Lineage(study).fed_back:
        del named[f"datasets.{name}.path"]
    return {key: path for key, path in named.items() if path and path != "pretrained"}


def _require_sources(study: Study) -> None:
    for key, path in sources(study).items():
        if not location(path).exists():
            raise TrapvineError(
                f"Configuration error in {key}: {path} does not exist. "
                f"Give a path that is absolute, or relative to {Path.cwd()}."
            )


def _protect_users_files(study: Study) -> None:
    """Snakemake erases a folder of data before it rebuilds it, so each must hold only our files."""
    root, read = Path(paths.root_of(study.name)), sources(study)
    folders = [Path(folder) for folder in Lineage(study).rebuilt()]
    folders += [root / paths.REPAIRED.format(case=name) for name in study.audit.run]
    for pattern in paths.POISONED, paths.KEPT:
        folders += root.glob(pattern.format(dataset="*", poison="*", seed="*"))
    for folder in filter(Path.is_dir, folders):
        for key, path in read.items():
            if location(path).is_relative_to(location(folder)):
                raise TrapvineError(
                    f"Configuration error in {key}: the study writes {folder} itself, and would "
                    f"erase it. Move that data out of {paths.RESULTS}/."
                )
        ours = {*recorded_contents(folder), *_DATASET_FILES}
        for entry in sorted(folder.glob("[!.]*")):
            if entry.name not in ours:
                raise TrapvineError(
                    f"The study writes {folder} itself, and would erase {entry}, which is not its "
                    f"own. Move that out of {paths.RESULTS}/."
                )
