"""`trapvine audit`: the workflow's audit of one suspect, with no configuration to write."""

import argparse
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import digest
from trapvine.workflow import paths

_EXIT_CODES = {"clear": 0, "flagged": 1, "inconclusive": 3}
_FAILED = 2
_RUN = "import sys; from trapvine.cli.main import main; sys.exit(main())"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if clear, 1 if flagged, 2 on an error and 3 if inconclusive."
    parser.add_argument("suspect", type=Path, metavar="SUSPECT", help="a folder or file of images")
    parser.add_argument("--trusted", type=Path, metavar="PATH", help="images known to be clean")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(),
        metavar="FOLDER",
        help="write results/ there, and not in this folder",
    )


def audit(suspect: Path, trusted: Path | None, format: str, output: Path) -> int:
    given = {"suspect": suspect, **({"trusted": trusted} if trusted else {})}
    for path in given.values():
        if not path.exists():
            raise TrapvineError(f"{path} does not exist.")
        if output.resolve().is_relative_to(path.resolve()):
            raise TrapvineError(
                f"The results would be written inside {path.resolve()}, which must not change. "
                "Give another folder with --output."
            )
    sources = {role: str(path.resolve()) for role, path in given.items()}
    case = re.sub(r"[^a-z0-9]+", "-", suspect.resolve().stem.lower()).strip("-")[:40] or "suspect"
    # A study of its own for each pair of paths, so that no audit replaces another's results.
    name = f"audit-{case}-{digest(sources)[:6]}"
    study = {
        "name": name,
        "datasets": {role: {"path": path} for role, path in sources.items()},
        "audit": {"run": [case], "cases": {case: {role: role for role in sources}}, "clean": False},
        "compute": {"threads": os.cpu_count()},
        "vcae": {"datasets": []},
        "tmm": {"datasets": []},
    }
    root = output.resolve() / paths.root_of(name)
    with artifacts.atomic(root / "study.yaml") as temporary:
        temporary.write_text(yaml.safe_dump(study, sort_keys=False), "utf-8")
    # In a process of its own, since the workflow prints its summary at exit.
    command = [sys.executable, "-P", "-c", _RUN, "run", "--cores", "all", "--configfile"]
    done = subprocess.run([*command, root / "study.yaml"], cwd=output, stdout=subprocess.DEVNULL)
    if done.returncode:
        return _FAILED

    finding = root / paths.FINDING.format(case=case)
    row = artifacts.read_header(finding)["finding"]
    files = {file.name: str(file) for file in sorted(finding.parent.glob("[!.]*"))}
    if format == "json":
        about = row | {"report": str(root / paths.REPORT), "files": files}
        print(json.dumps({key: _or_null(value) for key, value in about.items()}, indent=1))
    else:
        print((root / paths.SUMMARY).read_text("utf-8"), end="")
        print(f"Report: {root / paths.REPORT}\nIn {finding.parent}: {', '.join(files)}")
    return _EXIT_CODES[row["verdict"]]


def _or_null(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value
