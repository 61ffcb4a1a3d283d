"""Turn a rule's script, settings and estimate into Snakemake's `params` and `resources`."""

import functools
import json
import os
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from trapvine.config.study import Compute
from trapvine.workflow import fork_server
from trapvine.workflow.code_hash import code_hash
from trapvine.workflow.resources import NUMPY_MB, Estimate

Wildcards = Any

_WORK, _START_UP_SECONDS = "estimated_seconds", 3
_LENT = Path(".snakemake/library")
# The Slurm plugin's resources, and the profile's entries that set them for GPU jobs alone.
_FOR_GPU_JOBS = {"gpu_model": "site_gpu_type", "slurm_partition": "site_gpu_partition"}


@dataclass(frozen=True)
class Launcher:
    scripts: Path
    compute: Compute
    # Whether this process is a cluster job, rather than the one that the user started.
    remote: bool
    in_conda: bool
    # The profile's default resources.
    site: Mapping[str, str]

    @classmethod
    def for_workflow(cls, workflow: Any, scripts: Path, compute: Compute) -> "Launcher":
        # The site's values ride on default resources, which --config and --configfile leave alone.
        defaults = workflow.resource_settings.default_resources
        pairs = [argument.split("=", 1) for argument in (defaults.args if defaults else [])]
        site = {name: value.strip("'\"") for name, value in pairs}
        methods = {method.name for method in workflow.deployment_settings.deployment_method}
        return cls(scripts, compute, workflow.remote_exec, "CONDA" in methods, site)

    def params(
        self, script: str, settings: Callable[[Wildcards], dict[str, Any]] = lambda _: {}
    ) -> dict[str, Callable[..., str]]:
        """`spec` decides whether a job is stale; `command` only says how to start it.

        Among the settings, `code` lists the `module:name` references that the job will import.
        """
        path = self.scripts / f"{script}.py"

        def spec(wildcards: Wildcards) -> str:
            values = to_jsonable_python(settings(wildcards))
            references = [name for name in values.pop("code", []) if ":" in (name or "")]
            # One string with sorted keys: Snakemake misses some changes in richer values.
            return json.dumps({**values, "code": code_hash(path, references)}, sort_keys=True)

        # Snakemake does not track a parameter that reads `input`, `output` or `resources`.
        def command(wildcards: Wildcards, input: Any, output: Any, resources: Any) -> str:
            words = [*self._python, str(path), "--device", self._device(resources)]
            words += ["--checkpoint-seconds", str(self.compute.checkpoint_seconds)]
            if self.remote and "SLURM_JOB_ID" in os.environ:
                words.append("--on-slurm")
            if memory := resources.get("mem_mb"):
                words += ["--spare-memory-mb", str(memory - NUMPY_MB)]
            for flag, files in ("--input", input), ("--output", output):
                for name, paths in files.items():
                    words += [flag, name, *([paths] if isinstance(paths, str) else paths)]
            return shlex.join(words)

        return {"spec": spec, "command": command}

    def resources(self, estimate: Callable[[Wildcards], Estimate]) -> dict[str, Callable[..., Any]]:
        def seconds(wildcards: Wildcards) -> int:
            work = estimate(wildcards)
            return round(work.usual_share * work.seconds(self.compute.device == "cuda"))

        def on_gpu(wildcards: Wildcards) -> bool:
            return estimate(wildcards).uses_gpu and self.compute.device != "cpu"

        def for_gpu_jobs(name: str, otherwise: str | None) -> Callable[..., str | None]:
            return lambda wildcards: self.site[name] if on_gpu(wildcards) else otherwise

        minutes, megabytes = self._limit("site_max_minutes"), self._limit("site_max_mem_mb")
        resources: dict[str, Callable[..., Any]] = {
            "mem_mb": lambda wildcards, attempt: estimate(wildcards).megabytes(attempt, megabytes),
            "runtime": lambda wildcards, attempt: estimate(wildcards).minutes(
                attempt, self.compute.device != "cpu", minutes
            ),
            "gpu": lambda wildcards: int(on_gpu(wildcards)),
            _WORK: seconds,
        }
        for resource, name in _FOR_GPU_JOBS.items():
            if name in self.site:
                resources[resource] = for_gpu_jobs(name, self.site.get(resource))
        return resources

    @staticmethod
    def estimator(job: Any) -> Callable[[], float]:
        """A job's seconds. Its `resources` would fix them before the data's size is known."""
        work = dict(job.rule.resources.items()).get(_WORK)
        return lambda: _START_UP_SECONDS + (work.evaluate(job.wildcards).value if work else 0)

    def _limit(self, name: str) -> int | None:
        value = self.site.get(name)
        if value is not None and not value.isdecimal():
            sys.exit(f"Profile error in {name}: should be a whole number, not {value}.")
        return int(value) if value else None

    def _device(self, resources: Any) -> str:
        if not resources.get("gpu"):
            return "cpu"
        return "cuda" if self.remote else self.compute.device

    @functools.cached_property
    def _python(self) -> list[str]:
        # Without -P, the script `attack.py` would hide a user's module of that name.
        if not self.in_conda:
            return [sys.executable, "-P", *([] if self.remote else [fork_server.__file__])]
        if not self.remote:
            _lend_trapvine()
        return ["env", f"PYTHONPATH={_LENT}", "python", "-P"]


def _lend_trapvine() -> None:
    """A conda environment has the dependencies; this lends it trapvine and nothing else."""
    (about := _LENT / "trapvine.dist-info").mkdir(parents=True, exist_ok=True)
    (about / "METADATA").write_text(f"Name: trapvine\nVersion: {metadata.version('trapvine')}\n")
    link, package = _LENT / "trapvine", Path(__file__).resolve().parents[1]
    if link.resolve() != package:
        link.unlink(missing_ok=True)
        link.symlink_to(package)
