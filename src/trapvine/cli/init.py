"""`trapvine init`: a first configuration for a user's images."""

import argparse
import itertools
import json
import os
import re
import shlex
from pathlib import Path

from trapvine.config.catalogue import BUILT_IN
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.workflow import paths

_TEMPLATE = """\
# {count:,} images in {classes} classes. Run this study with:
#   {command}
{own_folder}
datasets:
  {name}:
    path: {path}
    # size: 64        # a side, or [height, width]
    # group: patient  # a column that keeps near-duplicates in one split
  {off}trusted: {{path: {trusted}}}

# Is it backdoored? Training uses the images that the audit keeps.
audit:
  run: [{name}]
  cases:
    {name}:
      suspect: {name}
      {off}trusted: trusted  # optional: images of the same classes that you know to be clean

# Train a classifier that flags attacks, attack it, and write its guard.
tmm:
  datasets: [{name}]
  eps: [4/255]  # how far an attacker may move each pixel
  fpr: 0.05     # the share of clean images that may be flagged
  # models:
  #   hardened: {{epochs: 40, width: 48}}

# List {name} here to see what a planted backdoor does to an autoencoder's latent space.
vcae:
  datasets: []
"""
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


def init(images: Path, trusted: Path | None, output: Path) -> int:
    if output.exists():
        raise TrapvineError(f"{output} exists already. Choose another name with --output.")
    count, classes = _survey(images)
    if trusted:
        _survey(trusted)
    name = re.sub(r"[^a-z0-9]+", "-", images.resolve().stem.lower()).strip("-")
    # Other names are taken, or YAML would read them as something other than text.
    if (
        name in (*BUILT_IN, "trusted", "yes", "no", "on", "off", "true", "false", "null")
        or not name[:1].isalpha()
    ):
        name = f"my-{name or 'images'}"
    study = _free_name(name, {name: images, "trusted": trusted})
    command = f"trapvine run --cores 2 --configfile {shlex.quote(str(output))}"
    text = _TEMPLATE.format(
        count=count,
        classes=classes,
        command=command,
        own_folder=_OWN_FOLDER.format(study=study) if study else "",
        name=name,
        path=_quoted(images),
        trusted=_quoted(trusted) if trusted else "a/folder",
        off="" if trusted else "# ",
    )
    with artifacts.atomic(output) as temporary:
        temporary.write_text(text, "utf-8")
    print(f"Wrote {output} for {count:,} images in {classes} classes.")
    print(f"Its results will be in {paths.root_of(study)}/. Next:\n  {command}")
    return 0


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


def _survey(path: Path) -> tuple[int, int]:
    from trapvine.data.delivered import Delivered  # too slow to import for --help

    if not path.exists():
        raise TrapvineError(f"{path} does not exist.")
    delivered = Delivered.open(path)
    delivered.require_labels()
    return int((delivered.rows["label"] >= 0).sum()), len(delivered.classes)


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
