# From a trial's wildcards to its settings and folders.

TRIAL = "trials/{audit}/{trial}/{stage}"


@functools.cache
def trials():
    """Imported on first use, so that other targets do not wait for it."""
    from trapvine.experiments import plan

    return plan


@functools.cache
def trials_of(audit):
    try:
        return trials().plan(audit, study.trials, study.seed)
    except TrapvineError as error:
        sys.exit(str(error))


def trial_of(wildcards):
    return trials_of(wildcards.audit)[wildcards.trial]


def stage_of(wildcards):
    return trials().STAGES[wildcards.audit][wildcards.stage]


def stage_folders(audit, trial, stages):
    return [at(TRIAL, audit=audit, trial=trial, stage=stage) for stage in sorted(stages)]
