# What happens before the first job, and after the last.

import time

from trapvine.workflow import display, failures, fork_server, preemption

STARTED = time.time()
JOBS_THAT_REPAY_PRELOADING = 5


def say_last(text, stream=sys.stdout):
    """At exit, so that it follows Snakemake's own last lines."""
    atexit.register(print, f"\n{text}", file=stream)


onstart:
    if copy := ownership.claim(Path(ROOT), OWNER):
        logger.warning(f"The earlier results in {ROOT}/ were copied to {copy}.")
    # Snakemake fails on the backup of an `update` output that a killed run left.
    for folder in [*GUARDS, *EXPORTS.values()]:
        workflow.persistence.cleanup_backup(Path(folder))
    if workflow.executor_plugin.name == "slurm":
        preemption.retry_cancelled_preemptions()
    jobs = list(workflow.dag.needrun_jobs())
    if workflow.executor_plugin.name == "local" and not launcher.in_conda:
        if len(jobs) >= JOBS_THAT_REPAY_PRELOADING:
            fork_server.start()
    display.expect({each.jobid: (each.name, launcher.estimator(each)) for each in jobs})


onsuccess:
    from trapvine.deploy.folder import why_not_exported

    summary = Path(at(paths.SUMMARY))
    if summary.exists() and summary.stat().st_mtime >= STARTED:
        say_last(f"{summary.read_text('utf-8')}Report: {Path(at(paths.REPORT)).resolve()}")
    else:
        for folder in GUARDS:
            if reason := why_not_exported(folder):
                say_last(f"No guard at {folder}: {reason}")


onerror:
    if causes := failures.explain(workflow.scheduler.failed):
        say_last(causes, sys.stderr)
