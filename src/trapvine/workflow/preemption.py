"""Have Snakemake resubmit a job that Slurm preempted and did not requeue.

Its Slurm plugin waits for every PREEMPTED job to start again, which under `PreemptMode=CANCEL`
never happens.
"""

import subprocess
from typing import Any


def retry_cancelled_preemptions() -> None:
    import snakemake_executor_plugin_slurm as plugin

    query = plugin.query_job_status

    async def query_with_cancellations(*arguments: Any) -> tuple[dict[str, str] | None, Any]:
        states, seconds = await query(*arguments)
        for job, state in (states or {}).items():
            if state == "PREEMPTED" and _has_left_the_queue(job):
                states[job] = "CANCELLED"
        return states, seconds

    plugin.query_job_status = query_with_cancellations


def _has_left_the_queue(job: str) -> bool:
    """A requeued job may be listed as PREEMPTED for a moment, but it stays in the queue."""
    answer = subprocess.run(
        ["squeue", "--noheader", "--format=%T", "--states=all", "--jobs", job],
        capture_output=True,
        text=True,
    )
    return answer.stdout.strip() == "PREEMPTED" or "Invalid job id" in answer.stderr
