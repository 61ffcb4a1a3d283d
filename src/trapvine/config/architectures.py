"""The families of classifier that a recipe can name. `models/builders.py` builds them."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from trapvine.core.errors import TrapvineError
from trapvine.core.plugins import find_source


@dataclass(frozen=True)
class Family:
    name: str
    # How messages spell it, and the pattern whose groups are its fields.
    form: str
    pattern: str
    # Multiply-adds for each pixel, from the recipe's width and the fields. The default is about
    # a ResNet-50's.
    cost: Callable[..., float] = lambda *_: 1e5
    # A built-in network is known to be safe to fold, to compile and to run in low precision.
    built_in: bool = False
    # Whether `weights: pretrained` downloads something.
    has_pretrained: bool = False
    # An optional package that it needs.
    package: str | None = None


def _compact_cost(width: int) -> float:
    return 54 * width + 14 * width**2


def _coarse_cost(width: int, factor: str) -> float:
    return _compact_cost(width) / int(factor) ** 2


def _wide_resnet_cost(_: int, depth: str, widening: str) -> float:
    return 9 * (int(depth) - 4) * (16 * int(widening)) ** 2


FAMILIES = (
    Family("small", "small", "small", _compact_cost, built_in=True),
    Family("smooth", "smooth", "smooth", _compact_cost, built_in=True),
    Family("coarse", "coarse-2", r"coarse-([1-9])", _coarse_cost, built_in=True),
    Family("wrn", "wrn-28-8", r"wrn-(\d+)-([1-9]\d*)", _wide_resnet_cost, built_in=True),
    Family("torchvision", "torchvision/NAME", r"torchvision/([\w.-]+)", has_pretrained=True),
    Family("timm", "timm/NAME", r"timm/([\w.-]+)", has_pretrained=True, package="timm"),
    Family(
        "huggingface",
        "huggingface/OWNER/NAME",
        r"huggingface(?:/([\w.-]+/[\w.-]+))?",
        has_pretrained=True,
        package="transformers",
    ),
    Family("onnx", "onnx", "onnx"),
    Family("own", "module:function", r"([\w.]+:\w+)"),
)


def parse_architecture(architecture: str) -> tuple[Family, tuple[str, ...]]:
    """The family and the fields of an architecture that can be built here."""
    for family in FAMILIES:
        if not (match := re.fullmatch(family.pattern, architecture)):
            continue
        if family.name == "wrn" and (int(match[1]) < 10 or int(match[1]) % 6 != 4):
            raise TrapvineError(f"a WideResNet's depth is 10, 16, 22, 28 and so on, not {match[1]}")
        if family.package and not find_source(family.package):
            raise TrapvineError(
                f"{family.package} is not installed. Run: pip install {family.package}"
            )
        return family, match.groups()
    forms = ", ".join(family.form for family in FAMILIES)
    raise TrapvineError(f"{architecture} is not an architecture. Give one of {forms}")


def multiply_adds(architecture: str, width: int, pixels: int) -> float:
    """The approximate cost of one image's forward pass."""
    family, fields = parse_architecture(architecture)
    return pixels * family.cost(width, *fields)
