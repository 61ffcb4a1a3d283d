# Trials of the data set audit. docs/audit-data.md explains them.

from trapvine.experiments import data_suites

DATA_TRIAL = "trials/data/{dataset}/{suite}"
ART_TRIAL = "trials/data_art/{dataset}"


rule data_trials:
    input:
        at(paths.TABLE, table="data_trials"),


rule data_trial_suite:
    input:
        data=at(paths.DATASET),
    output:
        out=at(f"{DATA_TRIAL}.parquet"),
        exhibits_out=at(f"{DATA_TRIAL}.safetensors"),
    log:
        log_for(DATA_TRIAL),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_images(size_of(w.dataset), 2e5, 2)),
    params:
        **job(
            "data_trials",
            lambda w: {
                "dataset": w.dataset,
                "suite": w.suite,
                "variants": data_suites.suites(w.dataset)[w.suite],
                "seed": study.seed,
            },
        ),
    shell:
        JOB


rule data_trial_art:
    input:
        exhibits=at(f"{DATA_TRIAL}.safetensors", dataset="{dataset}", suite="flipped"),
    output:
        out=at(f"{ART_TRIAL}.parquet"),
    log:
        log_for(ART_TRIAL),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_images(size_of(w.dataset))),
    params:
        **job("../benchmarks/art_defences", lambda w: {"dataset": w.dataset}),
    shell:
        JOB


rule data_trials_table:
    input:
        suites=[
            at(f"{DATA_TRIAL}.parquet", dataset=dataset, suite=suite)
            for dataset in data_suites.DATASETS
            for suite in data_suites.suites(dataset)
        ],
        rivals=expand(at(f"{ART_TRIAL}.parquet"), dataset=data_suites.DATASETS),
    output:
        out=at(paths.TABLE, table="data_trials"),
    log:
        log_for("tables/data_trials"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job("data_trials_table"),
    shell:
        JOB
