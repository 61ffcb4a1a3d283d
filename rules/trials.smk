# Measure the audits on cases with a known answer. docs/trials.md explains them.


include: "trials_common.smk"


wildcard_constraints:
    audit="data|autoencoder|classifier",


rule data_trials:
    input:
        at(paths.TABLE, table="data_trials"),


rule autoencoder_trials:
    input:
        at(paths.TABLE, table="autoencoder_trials"),


rule classifier_trials:
    input:
        at(paths.TABLE, table="classifier_trials"),


rule trial_stage:
    input:
        data=lambda w: at(paths.DATASET, dataset=trial_of(w).dataset),
        earlier=lambda w: stage_folders(w.audit, w.trial, stage_of(w).after),
    output:
        out=directory(at(TRIAL)),
    log:
        log_for(TRIAL),
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(lambda w: resources.for_images(size_of(trial_of(w).dataset), 1e5, 4)),
    params:
        **job(
            "trial",
            lambda w: {
                "trial": trial_of(w),
                "stage": stage_of(w).code,
                "code": [stage_of(w).code],
            },
        ),
    shell:
        JOB


rule trials_table:
    input:
        stages=lambda w: [
            folder
            for name, trial in trials_of(w.audit).items()
            for folder in stage_folders(
                w.audit, name, trials().stages_of(w.audit, trial, study.trials)
            )
        ],
    output:
        out=at(paths.TABLE, table="{audit}_trials"),
        each_out=at(paths.TABLE, table="{audit}_trials_each"),
    log:
        log_for("tables/{audit}_trials"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job(
            "trials_table",
            lambda w: {
                "summary": trials().SUMMARIES[w.audit],
                "code": [trials().SUMMARIES[w.audit]],
                "chosen": study.trials,
            },
        ),
    shell:
        JOB
