"""The `trapvine` command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from trapvine.core.errors import TrapvineError

ERROR = 2


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    argv = sys.argv[1:] if argv is None else argv
    # What follows `run` is for Snakemake to read.
    arguments = (
        {"command": "run", "arguments": argv[1:]}
        if argv[:1] == ["run"]
        else vars(parser.parse_args(argv))
    )
    name = str(arguments.pop("command"))
    try:
        return getattr(import_module(f"trapvine.cli.{name}"), name)(**arguments)
    except TrapvineError as error:
        print(f"trapvine: {error}", file=sys.stderr)
    except Exception:
        # Python's own exit code, 1, would read as "flagged".
        sys.excepthook(*sys.exc_info())
    return ERROR


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trapvine",
        description="Find backdoors in image data, and catch adversarial inputs to a classifier.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, details: str = "") -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}. {details}"
        return commands.add_parser(name, help=summary, description=description)

    command("run", "run the workflow in this folder, with Snakemake's arguments")

    init = command("init", "write a short configuration for a folder of images")
    init.add_argument("images", type=Path, metavar="FOLDER_OF_IMAGES")
    init.add_argument(
        "--trusted", type=Path, metavar="FOLDER", help="clean images, to audit against"
    )
    init.add_argument(
        "--output", type=Path, default=Path("study.yaml"), help="default: %(default)s"
    )

    check = command(
        "check",
        "classify and flag image files with a guard",
        "Exits with 0 if all are clean, 1 if any is flagged, and 2 on an error.",
    )
    check.add_argument("guard", type=Path, metavar="GUARD", help="results/guards/DATASET/DETECTOR")
    check.add_argument("images", type=Path, nargs="+", metavar="IMAGES", help="files or folders")
    check.add_argument("--format", choices=["table", "csv", "json"], default="table")
    check.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="code that it may import",
    )

    trace = command("trace", "show the settings, data and versions behind a result")
    trace.add_argument("artifact", type=Path, metavar="RESULT", help="a file or folder in results/")

    prune = command("prune", "list the kept models and checkpoints that no study here uses")
    prune.add_argument("--delete", action="store_true", help="delete them too")
    return parser
