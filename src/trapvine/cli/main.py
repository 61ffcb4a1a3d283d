"""The `trapvine` command.

Each subcommand NAME is a module beside this one, with the functions `add_arguments(parser)` and
`NAME(**arguments)`. Only the chosen one is imported.
"""

import argparse
import os
import sys
from importlib import import_module, metadata

from trapvine.core.errors import TrapvineError

COMMANDS = {
    "audit": "look for a backdoor in a data set or a model",
    "init": "write a short configuration for a folder of images",
    "run": "run the workflow in this folder",
    "evaluate": "measure the clean and robust accuracy of a classifier or a guard",
    "check": "classify and flag image files with a guard",
    "trace": "show the settings, data and versions behind a result",
    "prune": "list the kept models and checkpoints that no study here uses",
}
ERROR = 2


def main(argv: list[str] | None = None) -> int:
    try:
        code = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except TrapvineError as error:
        print(f"trapvine: {error}", file=sys.stderr)
    except Exception:
        # Python's own exit code, 1, would read as "flagged".
        sys.excepthook(*sys.exc_info())
    return ERROR


def _dispatch(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="trapvine",
        description="Find backdoors in image data, and catch adversarial inputs to a classifier.",
    )
    version = f"trapvine {metadata.version('trapvine')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {
        name: commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        for name, summary in COMMANDS.items()
    }
    name = parser.parse_args(argv[:1]).command if not argv or argv[0] not in parsers else argv[0]
    module = import_module(f"trapvine.cli.{name}")
    if name == "run":  # its arguments are for Snakemake to read
        return module.run(argv[1:])
    module.add_arguments(parsers[name])
    return getattr(module, name)(**vars(parsers[name].parse_args(argv[1:])))
