from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/vcae.smk"
include: "rules/audit.smk"
include: "rules/classifiers.smk"
include: "rules/detection.smk"
include: "rules/report.smk"
include: "rules/data_trials.smk"
include: "rules/autoencoder_trials.smk"


rule all:
    default_target: True
    input:
        at(paths.REPORT),
        GUARDS,


rule vcae:
    input:
        TABLES["latent"],


rule audit:
    input:
        TABLES["audit"],


rule detection:
    input:
        TABLES["detection"],


rule guards:
    input:
        GUARDS,
