rule audit_dataset:
    input:
        paths.RECORDS_STAMP,
        suspect=lambda w: prepared_for_audit(w.case, "suspect"),
        trusted=lambda w: prepared_for_audit(w.case, "trusted"),
    output:
        out=at(paths.FINDING),
        ranking_out=at(paths.RANKING),
        removed_out=at(paths.REMOVED_LIST),
        kept_out=at(paths.KEPT_LIST),
    log:
        log_for("audit/{case}"),
    wildcard_constraints:
        case=cases_with("suspect"),
    priority: 1  # the longest chain of jobs starts here
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(lambda w: resources.for_data_audit(size_of(study.audit.cases[w.case].suspect))),
    params:
        **job(
            "audit_dataset",
            lambda w: {
                "name": w.case,
                "case": study.audit.cases[w.case],
                "sources": (sources := lineage.audited_sources(w.case)),
                "files": [contents_of(source.path) for source in sources.values()],
                "level": study.audit.level,
                "seed": study.seed,
            },
        ),
    shell:
        JOB


rule clean:
    """Copy a prepared data set without the images that its audit removed."""
    input:
        data=lambda w: suspect_of(w.case),
        rankings=[at(paths.RANKING)],
    output:
        out=directory(at(paths.CLEANED)),
    log:
        log_for(paths.CLEANED),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_images(size_of(study.audit.cases[w.case].suspect))),
    params:
        **job("clean"),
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


rule audit_classifier:
    input:
        paths.RECORDS_STAMP,
        trusted=lambda w: prepared_for_audit(w.case, "trusted"),
    output:
        out=at(paths.FINDING),
        repaired_out=directory(at(paths.REPAIRED)),
    log:
        log_for("audit/{case}"),
    wildcard_constraints:
        case=cases_with("classifier"),
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(
            lambda w: resources.for_classifier_audit(size_of(study.audit.cases[w.case].trusted))
        ),
    params:
        **job(
            "audit_classifier",
            lambda w: {
                "name": w.case,
                "case": (case := study.audit.cases[w.case]),
                "sources": (sources := lineage.audited_sources(w.case)),
                "files": [
                    contents_of(path)
                    for path in (case.model_path, *(source.path for source in sources.values()))
                ],
                "level": study.audit.level,
                "seed": study.seed,
                "code": [case.architecture, None if case.model_path else case.classifier],
            },
        ),
    shell:
        JOB


rule audit_table:
    input:
        findings=expand(at(paths.FINDING), case=study.audit.run),
        cleaned=[
            at(paths.CLEANED, case=name)
            for name in study.audit.run
            if study.audit.clean and study.audit.cases[name].suspect
        ],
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
