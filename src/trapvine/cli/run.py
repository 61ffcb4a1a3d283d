"""`trapvine run`: Snakemake on the installed workflow."""

import itertools
import os
import sys
from pathlib import Path

from trapvine.core.errors import TrapvineError
from trapvine.workflow import home

_SHIPPED = ("presets/", "profiles/")


def run(arguments: list[str]) -> int:
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(home() / "Snakefile")]
    arguments = list(map(_find_shipped, arguments))
    for flag, file in itertools.pairwise(arguments):
        # Snakemake would end in a traceback.
        if flag == "--configfile" and not Path(file).exists():
            raise TrapvineError(f"The config file {file} does not exist.")
    os.execv(sys.executable, [*snakemake, *arguments])


def _find_shipped(argument: str) -> str:
    """`presets/...` and `profiles/...` mean the installed ones, unless this folder has its own."""
    flag, equals, path = (
        argument.rpartition("=") if argument.startswith("--") else ("", "", argument)
    )
    if path.startswith(_SHIPPED) and not Path(path).exists() and (home() / path).exists():
        return f"{flag}{equals}{home() / path}"
    return argument
