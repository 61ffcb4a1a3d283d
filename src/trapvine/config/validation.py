"""Check a configuration, and explain its first fault in one line."""

import difflib
import re
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from trapvine.config.architectures import parse_architecture
from trapvine.config.catalogue import BUILT_IN
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.entries import AttackEntry
from trapvine.config.options import LowFrequency
from trapvine.config.registry import ATTACKS, DETECTORS
from trapvine.config.study import Study, merged
from trapvine.config.vcae import AUTOENCODERS
from trapvine.core.errors import TrapvineError
from trapvine.core.plugins import find_source

# Settings of earlier releases, and what to do about each.
_RETIRED: dict[tuple[type[BaseModel], str], str] = {
    (AttackEntry, "rough"): "It is now called low_precision",
    (LowFrequency, "berth"): "It is no longer an option. Remove it",
}


def over_defaults(defaults: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    return merged(yaml.safe_load(defaults.read_bytes()), dict(config))


def load_study(config: Mapping[str, Any]) -> Study:
    with _explaining(Study, ()):
        study = Study.model_validate(config)
    _check_vcae_and_audit(study)
    _check_options(study)
    _check_tmm(study)
    return study


def _fault(key: str, problem: str) -> TrapvineError:
    stop = "" if problem.endswith((".", "?")) else "."
    return TrapvineError(f"Configuration error in {key}: {problem}{stop}")


def _hint(name: object, known: Iterable[str]) -> str:
    known = list(known)
    if close := difflib.get_close_matches(str(name), known, 1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(known)}" if known else "There is none to choose from"


def _require_known(key: str, names: Iterable[str | None], known: Iterable[str], what: str) -> None:
    for name in names:
        if name is not None and name not in known:
            raise _fault(key, f"{name} is not {what}. {_hint(name, known)}")


def nested_settings(annotation: Any) -> type[BaseModel] | None:
    """The section that a field holds, if any: directly, optionally or as a catalogue."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(nested_settings, typing.get_args(annotation))), None)


@contextmanager
def _explaining(root: type[BaseModel], prefix: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except ValidationError as errors:
        # A misspelt key also makes its right spelling go missing, so it comes first.
        error = min(errors.errors(), key=lambda each: each["type"] != "extra_forbidden")
        keys, section = _locate(root, error["loc"])
        problem = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            keys.append(str(error["loc"][-1]))
            hint = _RETIRED.get((section, keys[-1])) or _hint(keys[-1], _fields(section))
            problem = f"unknown key. {hint}"
        elif error["type"] == "literal_error":
            choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
            problem = f"{error['input']} is not a choice. {_hint(error['input'], choices)}"
        elif error["type"] == "missing":
            problem = "a value is missing. Add it"
        elif error["type"] in ("model_type", "dict_type"):
            problem = f"expected keys and values, as in {{key: value}}, not {error['input']!r}"
        elif error["type"] == "list_type":
            problem = f"expected a list, as in [{error['input'] or ''}]"
        elif error["type"] == "string_pattern_mismatch":
            named = ":" not in error["ctx"]["pattern"]
            form = "letters, digits, '.', '_' and '-'" if named else "the form module:name"
            problem = f"use {form}, not {error['input']!r}"
        elif error["type"] == "less_than_equal" and keys[-1] == "eps":
            problem = f"pixels lie in [0, 1], so write {error['input']}/255"
        elif error["type"] != "value_error":
            problem = f"{problem.replace('Input should', 'should')}, not {error['input']!r}"
        raise _fault(".".join([*prefix, *keys]), problem) from None


def _fields(section: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in section.model_fields.items()}


def _locate(
    root: type[BaseModel], location: Sequence[int | str]
) -> tuple[list[str], type[BaseModel]]:
    """The keys in an error's location, without pydantic's additions, and the last section."""
    keys, section, parts = [], root, list(location)
    while parts and (field := _fields(section).get(str(parts[0]))):
        keys.append(str(parts.pop(0)))
        if typing.get_origin(field.annotation) is dict and parts:
            keys.append(str(parts.pop(0)))
        if not (inner := nested_settings(field.annotation)):
            break
        section = inner
    return keys, section


def _require_datasets(study: Study, key: str, names: Iterable[str | None]) -> None:
    known = [*study.datasets, *BUILT_IN]
    _require_known(key, names, dict.fromkeys(known), "built in or listed under datasets")


def _require_module(key: str, reference: str | None) -> None:
    module = (reference or "").partition(":")[0]
    if ":" in (reference or "") and not find_source(module):
        raise _fault(key, f"there is no module {module}. Put {module}.py in the working directory")


def _check_vcae_and_audit(study: Study) -> None:
    for name, source in study.datasets.items():
        if not source.path and name not in BUILT_IN:
            raise _fault(f"datasets.{name}.path", "a data set that is not built in needs a path")
    _require_datasets(study, "vcae.datasets", study.vcae.datasets)
    if study.vcae.datasets:
        _require_known("vcae.poison", [study.vcae.poison], study.poisons, "listed under poisons")
        _require_known("vcae.compare", study.vcae.compare, study.poisons, "listed under poisons")
    _require_known("audit.run", study.audit.run, study.audit.cases, "listed under audit.cases")
    for name in study.audit.run:
        case, key = study.audit.cases[name], f"audit.cases.{name}"
        _require_datasets(study, f"{key}.suspect", [case.suspect])
        _require_datasets(study, f"{key}.trusted", [case.trusted])
        _require_known(f"{key}.poison", [case.poison], study.poisons, "listed under poisons")
        _require_module(f"{key}.architecture", case.architecture)
        if case.autoencoder and ":" not in (case.architecture or ":"):
            _require_known(
                f"{key}.architecture", [case.architecture], AUTOENCODERS, "an architecture"
            )


def _check_tmm(study: Study) -> None:
    tmm = study.tmm
    _require_datasets(study, "tmm.datasets", tmm.datasets)
    _require_known("tmm.train", tmm.train or [], tmm.models, "listed under tmm.models")
    _require_known("tmm.model_images", tmm.model_images, tmm.models, "listed under tmm.models")
    _require_known("tmm.attacks", tmm.attacks, study.attack_catalogue, "an attack")
    _require_known("tmm.detectors", tmm.detectors or [], study.detector_catalogue, "a detector")
    for key, own in ("own_attacks", tmm.own_attacks), ("own_detectors", tmm.own_detectors):
        for name, entry in own.items():
            if name in (*ATTACKS, *DETECTORS, "worst_case"):
                raise _fault(f"tmm.{key}.{name}", "that name is built in. Choose another")
            _require_module(f"tmm.{key}.{name}.code", entry.code)
    if tmm.datasets and not study.trained:
        raise _fault("tmm.train", "name at least one recipe, or set tmm.datasets to []")
    if tmm.datasets and not tmm.attacks:
        raise _fault("tmm.attacks", "name at least one attack, or set tmm.datasets to []")
    for name in tmm.attacks:
        if not set(modes := study.attack(name).modes) & set(tmm.modes):
            raise _fault("tmm.modes", f"{name} runs only as {modes[0]}. Add that, or drop {name}")
    for name in study.trained:
        _check_recipe(study, name)
    for dataset in tmm.datasets:
        _check_pairings(study, dataset)


def _check_recipe(study: Study, name: str, teaches: bool = False) -> None:
    models = study.tmm.models
    key, per_dataset = f"tmm.models.{name}", models[name].per_dataset
    _require_datasets(study, f"{key}.per_dataset", per_dataset)
    for dataset in [*per_dataset, *study.tmm.datasets]:
        with _explaining(ClassifierRecipe, [key, "per_dataset", dataset]):
            recipe = study.recipe(name, dataset)
        _check_architecture(f"{key}.architecture", recipe.architecture)
        if recipe.teacher and teaches:
            raise _fault(f"{key}.teacher", f"{name} is a teacher, and so cannot have one")
        if recipe.teacher:
            _require_known(f"{key}.teacher", [recipe.teacher], models, "listed under tmm.models")
            _check_recipe(study, recipe.teacher, teaches=True)


def _check_pairings(study: Study, dataset: str) -> None:
    """Nothing that the study names may be left without a classifier to work on."""
    kinds = {name: study.kind(name, dataset) for name in study.trained}

    def suited(key: str, name: str, wanted: Sequence[str]) -> list[str]:
        if models := [model for model, kind in kinds.items() if kind in wanted]:
            return models
        needed = " or ".join(wanted)
        raise _fault(key, f"{name} needs a {needed} model. Add one to tmm.train, or drop {name}")

    for name in study.tmm.attacks:
        attack = study.attack(name)
        models = suited("tmm.attacks", name, attack.models)
        if attack.surrogate and not all(study.surrogate(model, dataset) for model in models):
            raise _fault("tmm.attacks", f"{name} is made on a second model. Add one to tmm.train")
    _require_known("tmm.only_on", study.tmm.only_on, study.detectors, "one of tmm.detectors")
    guarded = {model for model, kind in kinds.items() if kind != "plain"}
    for name in study.detectors:
        models = suited("tmm.detectors", name, study.detector(name).models)
        chosen = study.tmm.only_on.get(name, models)
        _require_known(f"tmm.only_on.{name}", chosen, models, "a trained model that it suits")
        guarded.update(chosen)
    attacks = list(map(study.attack, study.tmm.attacks))
    for model, kind in kinds.items():
        if model in guarded and not any(kind in attack.models for attack in attacks):
            raise _fault("tmm.attacks", f"none of them attacks the {model} model. Add pgd")
    if not guarded and all(attack.adaptive and not attack.undefended for attack in attacks):
        raise _fault("tmm.detectors", "an adaptive attack needs a detector. Add one, or add pgd")


def _check_architecture(key: str, architecture: str) -> None:
    try:
        parse_architecture(architecture)
    except TrapvineError as error:
        raise _fault(key, str(error)) from None
    _require_module(key, architecture)


def _check_options(study: Study) -> None:
    entries = study.attack_catalogue | study.detector_catalogue
    _require_known("tmm.options", study.tmm.options, entries, "an attack or a detector")
    for name, changes in study.tmm.options.items():
        with _explaining(entries[name].options_type, ["tmm", "options", name]):
            entries[name].with_options(changes)
