# Measure the audit of supplied autoencoders on ones with a known answer.

from trapvine.experiments.autoencoder_suites import SUITES as AUTOENCODER_SUITES

AUTOENCODER_SUITE = "trials/autoencoder/{suite}"


rule autoencoder_trials:
    input:
        at(paths.TABLE, table="autoencoder_trials"),


rule autoencoder_trials_suite:
    input:
        mnist=at(paths.DATASET, dataset="mnist"),
        cifar10=at(paths.DATASET, dataset="cifar10"),
    output:
        out=at(f"{AUTOENCODER_SUITE}.parquet"),
    log:
        log_for(AUTOENCODER_SUITE),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_images(size_of("mnist"), work_per_value=3e5)),
    params:
        **job("autoencoder_trials", lambda w: {"suite": w.suite}),
    shell:
        JOB


rule autoencoder_trials_table:
    input:
        suites=expand(at(f"{AUTOENCODER_SUITE}.parquet"), suite=AUTOENCODER_SUITES),
    output:
        out=at(paths.TABLE, table="autoencoder_trials"),
    log:
        log_for("tables/autoencoder_trials"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job("autoencoder_trials_table"),
    shell:
        JOB
