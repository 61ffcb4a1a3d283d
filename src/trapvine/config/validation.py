"""Check a configuration, and explain its first fault in one line."""

import difflib
import os
import re
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from trapvine.config.catalogue import BUILT_IN
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.registry import ATTACKS, DETECTORS, OPTION_LIMITS, STANDARD_ATTACKS
from trapvine.config.study import Study, merged
from trapvine.core.errors import TrapvineError
from trapvine.core.plugins import find_source
from trapvine.workflow.paths import TOP_LEVEL_NAMES


def over_defaults(defaults: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    return merged(yaml.safe_load(defaults.read_bytes()), dict(config))


def load_study(config: Mapping[str, Any], check_paths: bool = True) -> Study:
    with _explaining(Study, ()):
        study = Study.model_validate(config)
    if study.name and study.name.lower() in TOP_LEVEL_NAMES:
        raise _fault("name", f"results/{study.name} has another use. Choose another name")
    _check_vcae_and_audit(study)
    _check_tmm(study)
    _check_options(study)
    if check_paths:
        _check_paths(study)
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
            problem = f"unknown key. {_hint(keys[-1], section.model_fields)}"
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


def _locate(
    root: type[BaseModel], location: Sequence[int | str]
) -> tuple[list[str], type[BaseModel]]:
    """The keys in an error's location, without pydantic's additions, and the last section."""
    keys, section, parts = [], root, list(location)
    while parts and (field := section.model_fields.get(str(parts[0]))):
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
    _require_known("audit.run", study.audit.run, study.audit.cases, "listed under audit.cases")
    for name in study.audit.run:
        case, key = study.audit.cases[name], f"audit.cases.{name}"
        _require_datasets(study, f"{key}.suspect", [case.suspect])
        _require_datasets(study, f"{key}.trusted", [case.trusted])
        _require_known(f"{key}.poison", [case.poison], study.poisons, "listed under poisons")
        _require_module(f"{key}.architecture", case.architecture)
        if ":" not in (case.architecture or ":"):
            known = ["linear", "mlp", "conv"]
            _require_known(f"{key}.architecture", [case.architecture], known, "an architecture")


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
        key, per_dataset = f"tmm.models.{name}", tmm.models[name].per_dataset
        _require_datasets(study, f"{key}.per_dataset", per_dataset)
        for dataset in [*per_dataset, *tmm.datasets]:
            with _explaining(ClassifierRecipe, [key, "per_dataset", dataset]):
                _check_architecture(f"{key}.architecture", study.recipe(name, dataset).architecture)
    for dataset in tmm.datasets:
        _check_pairings(study, dataset)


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
    if not guarded and all(attack.adaptive for attack in attacks):
        raise _fault("tmm.detectors", "an adaptive attack needs a detector. Add one, or add pgd")


def _check_architecture(key: str, architecture: str) -> None:
    wide = re.fullmatch(r"wrn-(\d+)-[1-9]\d*", architecture)
    if wide and (int(wide[1]) < 10 or int(wide[1]) % 6 != 4):
        raise _fault(key, f"a WideResNet's depth is 10, 16, 22, 28 and so on, not {wide[1]}")
    if not wide and not re.fullmatch(
        r"small|smooth|(torchvision|timm)/[\w.-]+|[\w.]+:\w+", architecture
    ):
        forms = "small, smooth, wrn-28-8, torchvision/NAME, timm/NAME or module:function"
        raise _fault(key, f"{architecture} is not an architecture. Give {forms}")
    if architecture.startswith("timm/") and not find_source("timm"):
        raise _fault(key, "timm is not installed. Run: pip install timm")
    _require_module(key, architecture)


def _check_options(study: Study) -> None:
    entries = study.attack_catalogue | study.detector_catalogue
    _require_known("tmm.options", study.tmm.options, entries, "an attack or a detector")
    for name, changes in study.tmm.options.items():
        defaults = entries[name].options
        _require_known(f"tmm.options.{name}", changes, defaults, "one of its options")
        for option, value in changes.items():
            key, default = f"tmm.options.{name}.{option}", defaults[option]
            alike = type(value) is type(default) or (type(value), type(default)) == (int, float)
            if not alike or _sign(value) < _sign(default):
                raise _fault(key, f"should be a value like its default, {default!r}, not {value!r}")
            if name in DETECTORS and option == "attack":
                _require_known(key, [str(value)], STANDARD_ATTACKS, "an attack to fit on")
            elif name in ATTACKS | DETECTORS and float(value) > (
                limit := OPTION_LIMITS.get(option, inf)
            ):
                raise _fault(key, f"should be at most {limit}, not {value!r}")


def _sign(value: object) -> int:
    return (value > 0) - (value < 0) if type(value) is int or type(value) is float else 0


def _check_paths(study: Study) -> None:
    cases = {name: study.audit.cases[name] for name in study.audit.run}
    paths = {f"datasets.{name}.path": source.path for name, source in study.datasets.items()}
    paths |= {f"audit.cases.{name}.autoencoder": case.autoencoder for name, case in cases.items()}
    files = [
        (f"tmm.models.{model}.weights", study.recipe(model, dataset).weights)
        for model in study.trained
        for dataset in study.tmm.datasets
    ]
    for key, path in [*paths.items(), *files]:
        # Unlike pathlib, os.path leaves an unknown `~user` as it is.
        if path and path != "pretrained" and not Path(os.path.expanduser(path)).exists():  # noqa: PTH111
            raise _fault(
                key,
                f"{path} does not exist. Give a path that is absolute, or relative to {Path.cwd()}",
            )
