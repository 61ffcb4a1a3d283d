"""`trapvine init`: a first configuration for a user's images."""

import argparse
import itertools
import json
import math
import os
import re
import shlex
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from trapvine.config.catalogue import BUILT_IN
from trapvine.config.validation import load_study, over_defaults
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.training.length import epochs_for
from trapvine.workflow import home, paths

if TYPE_CHECKING:
    from trapvine.data.delivered import Delivered
    from trapvine.first_study.choices import Framing, Recipes, Survey

_TEMPLATE = """\
# {count:,} images in {classes} classes. Run this study with:
#   {command}
{own_folder}
datasets:
  {name}:
    path: {path}
    size: [{height}, {width}]  # height and width
    fit: {fit}  # crop or stretch
    # group: patient  # a column that keeps near-duplicates in one split
  {off}trusted: {{path: {trusted}}}

# Is it backdoored? Training uses the images that the audit keeps.
audit:
  run: [{name}]
  cases:
    {name}:
      suspect: {name}
      {off}trusted: trusted  # optional: images of the same classes that you know to be clean

# Train a plain classifier and one that flags attacks, attack both, and write the guard.
# To compare it with TMM's detectors, add presets/tmm.yaml to the end of the command above.
tmm:
  datasets: [{name}]
  eps: [4/255, 1/255, 2/255, 8/255]  # how far a pixel may be moved; training is for the first
  fpr: 0.05  # the share of clean images that may be flagged
  detectors: [hardened]
  attacks: [margin]
  images: 256  # test images to attack
  checks: {{scales: [2]}}
{models}
# List {name} here to see what a planted backdoor does to an autoencoder's latent space.
vcae:
  datasets: []
"""
_USUAL_MODELS = """\
  # models:
  #   hardened: {epochs: 40, width: 48}
"""
_FEW_PLAIN_IMAGES = "  model_images: {clean: 32}  # it is slow to attack, and loses nearly all\n"
_REMARKS = {
    "flip: true": "false if a mirror image can be of another class",
    "eps_share: 0.9": "more is more robust, and less accurate",
}
_OWN_FOLDER = """
name: {study}  # another study has results/, so this one writes to results/{study}/
"""
# Every file that `init` wrote has this in its first line.
_MARK = "classes. Run this study with:"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", type=Path, metavar="FOLDER_OF_IMAGES")
    parser.add_argument(
        "--trusted", type=Path, metavar="FOLDER", help="clean images for the audit, if any"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("study.yaml"), help="default: %(default)s"
    )
    parser.add_argument(
        "--from-scratch",
        action="store_true",
        help="use no pretrained weights, and download nothing",
    )


def init(images: Path, trusted: Path | None, output: Path, from_scratch: bool = False) -> int:
    # These are too slow to import for --help.
    from trapvine.first_study.choices import BACKBONE, Survey, choose_framing, photo_recipes

    if output.exists():
        raise TrapvineError(f"{output} exists already. Choose another name with --output.")
    survey = Survey.of(_open(images))
    if trusted:
        _open(trusted)
    framing, count = choose_framing(survey), sum(survey.splits.values())
    name = re.sub(r"[^a-z0-9]+", "-", images.resolve().stem.lower()).strip("-")
    # Other names are taken, or YAML would read them as something other than text.
    if (
        name in (*BUILT_IN, "trusted", "yes", "no", "on", "off", "true", "false", "null")
        or not name[:1].isalpha()
    ):
        name = f"my-{name or 'images'}"
    study = _free_name(name, {name: images, "trusted": trusted})
    command = f"trapvine run --cores 2 --configfile {shlex.quote(str(output))}"
    _, height, width = framing.shape

    def draft(pretrained: bool) -> tuple[str, list[str]]:
        models = (
            _models_text(photo_recipes(survey, pretrained)) if framing.photos else _USUAL_MODELS
        )
        text = _TEMPLATE.format(
            count=count,
            classes=len(survey.classes),
            command=command,
            own_folder=_OWN_FOLDER.format(study=study) if study else "",
            name=name,
            path=_quoted(images),
            height=height,
            width=width,
            fit=framing.fit,
            trusted=_quoted(trusted) if trusted else "a/folder",
            off="" if trusted else "# ",
            models=_FEW_PLAIN_IMAGES * pretrained + models,
        )
        return text, _choices(text, name, survey, framing)

    pretrained = framing.photos and not from_scratch
    try:
        text, choices = draft(pretrained)
    except TrapvineError as error:
        if not pretrained:
            raise
        print(
            f"The weights of {BACKBONE} cannot be had, so the study trains the built-in network "
            f"from scratch, which is far less accurate. To use them, mend this and run init "
            f"again: {error.__cause__ or error}",
            file=sys.stderr,
        )
        text, choices = draft(False)
    with artifacts.atomic(output) as temporary:
        temporary.write_text(text, "utf-8")
    print(f"Wrote {output} for {count:,} images in {len(survey.classes)} classes.")
    print(*(f"  {line}" for line in choices), sep="\n")
    print(f"Its results will be in {paths.root_of(study)}/. Next:\n  {command}")
    return 0


def _models_text(recipes: "Recipes") -> str:
    text = textwrap.indent(yaml.safe_dump({"models": recipes}, sort_keys=False), "  ")
    for setting, remark in _REMARKS.items():
        text = text.replace(setting, f"{setting}  # {remark}")
    return text


def _choices(text: str, name: str, survey: "Survey", framing: "Framing") -> list[str]:
    """What the study in `text` will do, and how long that takes."""
    from trapvine.first_study.forecast import forecast

    study = load_study(over_defaults(home() / "config.yaml", yaml.safe_load(text)))
    time = forecast(study, name, framing.shape, survey.classes, survey.splits)
    lines = ["Size: {} x {}, {}.".format(*framing.shape[1:], framing.reason)]
    for title, model in ("Plain model", "clean"), ("Guard", "hardened"):
        recipe = study.recipe(model, name)
        how = "pretrained and frozen, with a new output layer"
        if not recipe.frozen:
            how = f"trained for {epochs_for(recipe, survey.splits['train'])} epochs"
            how += " against attacks" * recipe.adversarial + ", also on mirror images" * bool(
                recipe.flip
            )
            how += ", and taught by the plain model" * bool(recipe.teacher)
        lines.append(f"{title}: {recipe.architecture}, {how}.")
    minutes, cpu_minutes = (
        math.ceil(each / 60) for each in (time.seconds_on_two_cores, time.cpu_seconds)
    )
    return [
        *lines,
        f"Time: about {minutes} min on two cores like this one ({cpu_minutes} CPU-minutes).",
    ]


def _free_name(wanted: str, data: dict[str, Path | None]) -> str | None:
    """None for the first study in this folder, and otherwise a name that no study has."""
    from trapvine.workflow.ownership import Owner

    # A study that has not run yet has no folder, only its file.
    others = "".join(file.read_text("utf-8", "replace") for file in Path().glob("*.yaml"))
    owner = Owner.of_folder(Path(paths.RESULTS))
    new = Owner(None, {name: os.path.normpath(path) for name, path in data.items() if path})
    if (not owner or owner.may_become(new)) and _MARK not in others:
        return None
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in itertools.count(1))
    return next(
        name
        for name in names
        if name not in paths.TOP_LEVEL_NAMES
        and not Path(paths.root_of(name)).exists()
        and not re.search(rf"(?m)^name: {name}(\s|$)", others)
    )


def _open(path: Path) -> "Delivered":
    from trapvine.data.delivered import Delivered

    if not path.exists():
        raise TrapvineError(f"{path} does not exist.")
    delivered = Delivered.open(path)
    delivered.require_labels()
    return delivered


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
