"""`trapvine trace`: the provenance of a result and of all that it was made from."""

import argparse
import json
from pathlib import Path

from trapvine.workflow.provenance import read_provenance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "artifact", type=Path, metavar="RESULT", help="a file or folder in results/"
    )


def trace(artifact: Path) -> int:
    records = {artifact.as_posix(): read_provenance(artifact)}
    waiting = list(records[artifact.as_posix()].get("inputs", []))
    while waiting:
        name = waiting.pop(0)
        if name not in records and Path(name).exists():
            records[name] = read_provenance(Path(name))
            waiting += records[name].get("inputs", [])
    print(json.dumps(records, indent=1))
    return 0
