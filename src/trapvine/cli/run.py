"""`trapvine run`: Snakemake on the installed workflow."""

import argparse
import contextlib
import io
from pathlib import Path

from trapvine.core.errors import TrapvineError
from trapvine.workflow import home

_SHIPPED = ("presets/", "profiles/")
# With any of these options, a user has asked for Snakemake's own output.
_OWN_OUTPUT = ("dryrun", "verbose", "printshellcmds", "debug_dag", "logger")
_HELP = """\
usage: trapvine run [TARGET ...] --cores N [--configfile FILE ...] [OPTION ...]

Run the workflow in this folder. Only what is stale is rebuilt.

targets (put them before --configfile):
  all                 the report and the guards (the default)
  audit, detection, vcae
                      that part's table
  guards              the guards

options:
  --cores N           use N cores, or all
  --configfile FILE   your study, laid over the default one; presets/cpu.yaml
                      and the other presets name the installed files
  --config KEY=VALUE  change one setting, as in name=second
  --dry-run           list the stale jobs with their reasons, and run none
  --printshellcmds    show each job and its command, not one line of progress
  --profile FOLDER    run on a cluster; profiles/slurm is installed
  --unlock            clear the lock that a killed run left

Every other option of Snakemake works too: see snakemake --help."""


def run(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(_HELP)
        return 0
    from snakemake.cli import args_to_api
    from snakemake_interface_common.exceptions import ApiError, WorkflowError

    from trapvine.config.files import check_config_file
    from trapvine.workflow import display

    parser, options = _parse(arguments)
    for file in options.configfile or []:
        check_config_file(Path(file))
    if not any(getattr(options, name) for name in _OWN_OUTPUT) and options.quiet is None:
        options.logger = [display.install()]
    try:
        return 0 if args_to_api(options, parser) else 1
    except (ApiError, WorkflowError) as error:
        raise TrapvineError(str(error)) from None


def _parse(arguments: list[str]) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    from snakemake.cli import parse_args

    words = ["--snakefile", str(home() / "Snakefile"), *map(_find_shipped, arguments)]
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        try:
            return parse_args(words)
        except SystemExit as stop:
            if not stop.code:
                raise
    # Snakemake prints 200 lines of usage before the fault.
    fault = printed.getvalue().strip().splitlines()[-1].rpartition("rror: ")[2].rstrip(".")
    raise TrapvineError(f"{fault}. See trapvine run --help.")


def _find_shipped(argument: str) -> str:
    """`presets/...` and `profiles/...` mean the installed ones, unless this folder has its own."""
    flag, equals, path = (
        argument.rpartition("=") if argument.startswith("--") else ("", "", argument)
    )
    if path.startswith(_SHIPPED) and not Path(path).exists() and (home() / path).exists():
        return f"{flag}{equals}{home() / path}"
    return argument
