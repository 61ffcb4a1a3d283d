"""Turn a rule's script, settings and needs into Snakemake's `params` and `resources`."""

import json
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from trapvine.config.study import Compute
from trapvine.workflow.code_hash import code_hash
from trapvine.workflow.resources import Need

Wildcards = Any


@dataclass(frozen=True)
class Launcher:
    scripts: Path
    compute: Compute
    # Whether this process is a cluster job, rather than the one that the user started.
    remote: bool
    in_conda: bool
    # The Slurm profile's `site_*` entries.
    site: Mapping[str, str]

    @classmethod
    def for_workflow(cls, workflow: Any, scripts: Path, compute: Compute) -> "Launcher":
        # The site's values ride on default resources, which --config and --configfile leave alone.
        defaults = workflow.resource_settings.default_resources
        pairs = [argument.split("=", 1) for argument in (defaults.args if defaults else [])]
        site = {name: value.strip("'\"") for name, value in pairs if name.startswith("site_")}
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
            words = [*self._python(), str(path), "--device", self._device(resources)]
            words += ["--checkpoint-seconds", str(self.compute.checkpoint_seconds)]
            if self.remote:
                words += ["--minutes", str(resources.get("runtime"))]
            if memory := resources.get("mem_mb"):
                words += ["--memory-mb", str(memory)]
            for flag, files in ("--input", input), ("--output", output):
                for name, paths in files.items():
                    words += [flag, name, *([paths] if isinstance(paths, str) else paths)]
            return shlex.join(words)

        return {"spec": spec, "command": command}

    def resources(self, need: Callable[[Wildcards], Need]) -> dict[str, Callable[..., Any]]:
        def on_gpu(wildcards: Wildcards) -> bool:
            return need(wildcards).gains_from_gpu and self.compute.device != "cpu"

        def for_gpu_jobs(name: str, otherwise: str | None) -> Callable[..., Any]:
            return lambda wildcards: (on_gpu(wildcards) and self.site.get(name)) or otherwise

        limit = int(self.site.get("site_max_minutes", 0))
        return {
            "mem_mb": lambda wildcards, attempt: need(wildcards).megabytes(attempt),
            "runtime": lambda wildcards, attempt: need(wildcards).minutes(
                attempt, on_gpu(wildcards), limit
            ),
            "gpu": lambda wildcards: int(on_gpu(wildcards)),
            "gpu_model": for_gpu_jobs("site_gpu_type", None),
            "slurm_partition": for_gpu_jobs("site_gpu_partition", self.site.get("site_partition")),
        }

    def _device(self, resources: Any) -> str:
        if not resources.get("gpu"):
            return "cpu"
        return "cuda" if self.remote else self.compute.device

    def _python(self) -> list[str]:
        if not self.in_conda:
            return [sys.executable]
        # The environment has the dependencies; this link lends it trapvine and nothing else.
        link = Path(".snakemake/library/trapvine")
        package = Path(__file__).resolve().parents[1]
        if link.resolve() != package:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(package)
        return ["env", f"PYTHONPATH={link.parent}", "python"]
