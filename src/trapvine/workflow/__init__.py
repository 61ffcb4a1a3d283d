"""Plan a study: its artifacts, and each job's settings and resources. Nothing heavy is imported."""

from pathlib import Path


def home() -> Path:
    """The folder of the Snakefile: inside an installed package, or the root of a clone."""
    package = Path(__file__).resolve().parents[1]
    return package / "_home" if (package / "_home").exists() else package.parents[1]
