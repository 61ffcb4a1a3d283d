"""`trapvine evaluate`: the clean and robust accuracy of a classifier or a guard."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from fractions import Fraction
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a file, folder, guard, timm/NAME, torchvision/NAME, OWNER/NAME or module:function",
    )
    parser.add_argument("data", type=Path, metavar="DATA", help="labelled images, in any layout")
    parser.add_argument(
        "--eps", type=fraction, required=True, help="the budget for pixels in [0, 1], such as 8/255"
    )
    parser.add_argument("--norm", type=str.lower, choices=["linf", "l2"], default="linf")
    parser.add_argument(
        "--images", type=int, metavar="N", help="a random choice of the test images (default: all)"
    )
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument("--architecture", metavar="NAME", help="for a file that holds only weights")
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="code that a guard may import",
    )
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--seed", type=int, default=0)


def fraction(text: str) -> float:
    try:
        return float(Fraction(text))
    except ZeroDivisionError:
        raise ValueError(text) from None


def evaluate(format: str, device: str, **arguments: Any) -> int:
    # Imported here, so that --help does not wait for torch.
    from trapvine.compute.device import choose_device, reuse_freed_memory
    from trapvine.evaluation import robustness

    reuse_freed_memory()
    # A model may print, and the output must stay valid JSON.
    with redirect_stdout(sys.stderr):
        found = robustness.evaluate(**arguments, device=choose_device(device)).summary()
    print(json.dumps(found, indent=1) if format == "json" else _table(found))
    return 0


def _table(found: dict[str, Any]) -> str:
    def line(title: str, name: str) -> str:
        share, low, high = (found[name + end] for end in ("", "_lo", "_hi"))
        return f"{title:<16}{share:7.1%}  (95% interval {low:.1%} to {high:.1%})"

    heading = f"{found['n']:,} images, attacked within {found['eps']:.4g} in {found['norm']}"
    rates = line("Accuracy", "accuracy"), line("Robust accuracy", "robust_accuracy")
    return "\n".join([*found["notes"], heading, *rates])
