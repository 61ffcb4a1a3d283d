from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/vcae.smk"
include: "rules/audit.smk"
include: "rules/classifiers.smk"
include: "rules/detection.smk"
include: "rules/report.smk"
include: "rules/trials.smk"
include: "rules/hooks.smk"


rule all:
    default_target: True
    input:
        at(paths.REPORT),
        GUARDS,


rule vcae:
    input:
        unless_empty(TABLES["latent"], "vcae.datasets is empty"),
        TABLES["latent_shift"],


rule audit:
    input:
        unless_empty(TABLES["audit"], "audit.run is empty"),


rule detection:
    input:
        unless_empty(TABLES["detection"], "tmm.datasets is empty"),


rule guards:
    input:
        unless_empty(GUARDS, "no model of tmm.datasets has a detector"),
