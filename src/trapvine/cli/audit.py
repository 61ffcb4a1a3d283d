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

from trapvine.config.audit import is_model_name
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import digest
from trapvine.workflow import paths

_EXIT_CODES = {"clear": 0, "flagged": 1, "inconclusive": 3}
_FAILED = 2
_MODEL_SUFFIXES = {".onnx", ".safetensors", ".pt", ".pth", ".ckpt", ".bin"}
_RUN = "import sys; from trapvine.cli.main import main; sys.exit(main())"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if clear, 1 if flagged, 2 on an error and 3 if inconclusive."
    parser.add_argument(
        "suspect",
        type=Path,
        metavar="SUSPECT",
        help="a data set, a model's file or folder, timm/NAME, torchvision/NAME, "
        "huggingface/OWNER/NAME or module:function",
    )
    parser.add_argument("--trusted", type=Path, metavar="PATH", help="images known to be clean")
    parser.add_argument("--architecture", metavar="NAME", help="for a file that holds only weights")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(),
        metavar="FOLDER",
        help="write results/ there, and not in this folder",
    )


def audit(
    suspect: Path, trusted: Path | None, architecture: str | None, format: str, output: Path
) -> int:
    named = is_model_name(str(suspect))
    for path in filter(None, (None if named else suspect, trusted)):
        if not path.exists():
            raise TrapvineError(f"{path} does not exist.")
        if output.resolve().is_relative_to(path.resolve()):
            raise TrapvineError(
                f"The results would be written inside {path.resolve()}, which must not change. "
                "Give another folder with --output."
            )
    role = "classifier" if named else _role(suspect, architecture)
    if role != "suspect" and not trusted:
        raise TrapvineError(
            "To audit a model, give about 500 clean labelled images with --trusted."
        )
    sources = {role: str(suspect if named else suspect.resolve())}
    sources |= {"trusted": str(trusted.resolve())} if trusted else {}
    datasets = {key: {"path": sources[key]} for key in ("suspect", "trusted") if key in sources}
    settings = sources | {key: key for key in datasets}
    settings |= {"architecture": architecture} if architecture else {}
    case = re.sub(r"[^a-z0-9]+", "-", suspect.resolve().stem.lower()).strip("-")[:40] or "suspect"
    # A study of its own for each pair of paths, so that no audit replaces another's results.
    name = f"audit-{case}-{digest(sources)[:6]}"
    study = {
        "name": name,
        "datasets": datasets,
        "audit": {"run": [case], "cases": {case: settings}, "clean": False},
        "compute": {"threads": os.cpu_count()},
        "vcae": {"datasets": []},
        "tmm": {"datasets": []},
    }
    root = output.resolve() / paths.root_of(name)
    with artifacts.atomic(root / "study.yaml") as temporary:
        temporary.write_text(yaml.safe_dump(study, sort_keys=False), "utf-8")
    # In a process of its own, since the workflow prints its summary at exit.
    command = [sys.executable, "-P", "-c", _RUN, "run", "--cores", "all", "--configfile"]
    # The user's own modules are in this folder, which --output leaves.
    modules = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(Path.cwd()))))
    own = {"PYTHONPATH": modules} if ":" in (architecture or str(suspect) * named) else {}
    done = subprocess.run(
        [*command, root / "study.yaml"], cwd=output, stdout=subprocess.DEVNULL, env=os.environ | own
    )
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


def _role(path: Path, architecture: str | None) -> str:
    """`suspect` for a data set, or else `classifier` or `autoencoder`."""
    if path.is_dir():
        has_weights = any(file.suffix in _MODEL_SUFFIXES for file in path.iterdir())
        return "classifier" if has_weights and (path / "config.json").exists() else "suspect"
    if not (architecture or set(path.suffixes[-2:]) & _MODEL_SUFFIXES):
        return "suspect"
    # Imported here, so that the audit of a data set does not wait for torch.
    from trapvine.audit.autoencoder.loading import is_autoencoder

    return "autoencoder" if is_autoencoder(path, architecture) else "classifier"


def _or_null(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value
