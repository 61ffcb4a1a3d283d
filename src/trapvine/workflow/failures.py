"""Say why jobs failed, in the last lines of the terminal."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trapvine.workflow import job_log

_SLURM_LOGS = Path(".snakemake/slurm_logs")
_SHOWN_CAUSES = 5
_UNKNOWN = (
    "It left no cause in its log. It may have been refused, killed, or out of memory or disk "
    "space: see above, or Snakemake's full log."
)


def explain(failed: Iterable[Any]) -> str:
    """One entry for each distinct cause among Snakemake's `failed` jobs."""
    logs: dict[tuple[str, str], list[str]] = {}
    for job in failed:
        log = str(job.log[0]) if job.log else ""
        cause = job_log.error(Path(log)) or _from_slurm(job.name, log) or _UNKNOWN
        logs.setdefault((job.name, cause), []).append(log)
    entries = [
        f"{rule} failed{f' {len(paths)} times' if paths[1:] else ''}: {cause}\n  Log: {min(paths)}"
        for (rule, cause), paths in sorted(logs.items())
    ]
    if hidden := len(entries[_SHOWN_CAUSES:]):
        entries[_SHOWN_CAUSES:] = [f"{hidden} more causes are in the logs."]
    return "\n".join(entries)


def _from_slurm(rule: str, log: str) -> str | None:
    """What ended a job that could not say so itself: a limit, or an import that failed."""
    outputs = (_SLURM_LOGS / f"rule_{rule}").rglob("*.log")
    for output in sorted(outputs, key=lambda path: -path.stat().st_mtime):
        if log in (text := output.read_text("utf-8", "replace")):
            pattern = r"^(slurmstepd\S* error: .*|\w*(?:Import|NotFound)Error: .*)"
            return next(iter(re.findall(pattern, text, re.MULTILINE)), None)
    return None
