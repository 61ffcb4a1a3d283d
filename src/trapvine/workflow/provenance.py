"""Record what a job was given, so that any result can be traced."""

import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from trapvine.core import artifacts
from trapvine.core.folders import recorded_contents
from trapvine.core.seeds import digest, file_hash

_PACKAGES = [
    *("trapvine", "torch", "torchvision", "torchattacks", "pyvinecopulib"),
    *("numpy", "scipy", "scikit-learn", "pillow", "onnxruntime"),
]

Files = Mapping[str, Sequence[Path]]


def describe_job(
    script: str, spec: Mapping[str, Any], inputs: Files, outputs: Files
) -> artifacts.Header:
    """`key` identifies the work; `data` holds the hash of every data set that it descends from."""
    contents: dict[str, list[str]] = {}
    data: dict[str, str] = {}
    for name, paths in inputs.items():
        for path in paths:
            header = artifacts.read_header(header_file(path))
            data |= (header["provenance"] or {}).get("data", {})
            if content := header.get("content_hash"):
                data[path.as_posix()] = content
            contents.setdefault(name, []).append(content or file_hash(header_file(path)))
    return {
        "job": script,
        "key": digest(script, spec, contents),
        "settings": spec,
        "inputs": [path.as_posix() for paths in inputs.values() for path in paths],
        "outputs": [path.as_posix() for paths in outputs.values() for path in paths],
        "data": data,
        "versions": {
            "python": platform.python_version(),
            **{
                name: package.version
                for name in _PACKAGES
                for package in metadata.distributions(name=name)
            },
        },
    }


def read_provenance(artifact: Path) -> artifacts.Header:
    return artifacts.read_header(header_file(artifact))["provenance"] or {}


def header_file(path: Path) -> Path:
    """The file that holds an artifact's header: for a data set or a guard, its JSON."""
    if not path.is_dir():
        return path
    names = recorded_contents(path) or ["guard.json", "dataset.json"]
    found = (name for name in names if name.endswith(".json") and (path / name).exists())
    return path / min(found, default="dataset.json")
