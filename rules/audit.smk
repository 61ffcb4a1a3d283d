rule audit_dataset:
    input:
        suspect=lambda w: suspect_of(w.case),
        trusted=lambda w: at(paths.DATASET, dataset=study.audit.cases[w.case].trusted),
    output:
        out=at(paths.FINDING),
        ranking_out=at(paths.RANKING),
        cleaned_out=directory(at(paths.CLEANED)),
    log:
        log_for("audit/{case}"),
    wildcard_constraints:
        case=cases_with("suspect"),
    priority: 1  # the longest chain of jobs starts here
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(lambda w: resources.for_images(size_of(study.audit.cases[w.case].suspect), 1e4, 4)),
    params:
        **job(
            "audit_dataset",
            lambda w: {
                "name": w.case,
                "case": study.audit.cases[w.case],
                "level": study.audit.level,
                "seed": study.seed,
            },
        ),
    shell:
        JOB


rule audit_autoencoder:
    input:
        trusted=lambda w: at(paths.DATASET, dataset=study.audit.cases[w.case].trusted),
    output:
        out=at(paths.FINDING),
    log:
        log_for("audit/{case}"),
    wildcard_constraints:
        case=cases_with("autoencoder"),
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(lambda w: resources.for_images(size_of(study.audit.cases[w.case].trusted), 1e4, 4)),
    params:
        **job(
            "audit_autoencoder",
            lambda w: {
                "name": w.case,
                "case": study.audit.cases[w.case],
                "files": contents_of(study.audit.cases[w.case].autoencoder),
                "level": study.audit.level,
                "seed": study.seed,
                "code": [study.audit.cases[w.case].architecture],
            },
        ),
    shell:
        JOB


rule audit_table:
    input:
        findings=expand(at(paths.FINDING), case=study.audit.run),
    output:
        out=at(paths.TABLE, table="audit"),
    log:
        log_for("tables/audit"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job("audit_table"),
    shell:
        JOB
