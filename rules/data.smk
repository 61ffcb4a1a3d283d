rule download:
    """Fetch and check a built-in data set. Compute nodes may have no network."""
    output:
        # Only this receipt is declared, so a failure never deletes files that a user put there.
        receipt=paths.RECEIPT,
    log:
        f"{paths.RESULTS}/logs/{paths.RECEIPT}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job("download", lambda w: {"name": w.dataset}),
    shell:
        JOB


rule prepare:
    input:
        paths.RECORDS_STAMP,
        fed_back=lambda w: (
            lineage.fed_back[w.dataset].folder if w.dataset in lineage.fed_back else []
        ),
        receipt=lambda w: (
            []
            if study.source(w.dataset).path or not BUILT_IN[w.dataset].downloads
            else paths.RECEIPT
        ),
    output:
        out=directory(at(paths.DATASET)),
    log:
        log_for(paths.DATASET),
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        # Its size is not known before it has run.
        **needs(lambda w: resources.for_images(resources.DatasetSize(), work_per_value=5e4)),
    params:
        **job(
            "prepare",
            lambda w: {
                "name": w.dataset,
                "source": study.source(w.dataset),
                "files": (
                    None
                    if w.dataset in lineage.fed_back
                    else contents_of(study.source(w.dataset).path)
                ),
                "seed": study.seed,
                **finished_models(w.dataset),
            },
        ),
    shell:
        JOB


rule poison:
    input:
        data=at(paths.DATASET),
    output:
        out=directory(at(paths.POISONED)),
    log:
        log_for(paths.POISONED),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_images(size_of(w.dataset))),
    params:
        **job(
            "poison",
            lambda w: {
                "poison": study.poisons[w.poison],
                "seed": int(w.seed),
                "code": [study.poisons[w.poison].surrogate],
            },
        ),
    shell:
        JOB


rule intersect_cleaned:
    """Keep the images that none of a data set's several audits removed."""
    input:
        data=at(paths.DATASET),
        rankings=lambda w: lineage.rankings(w.dataset),
    output:
        out=directory(at(paths.KEPT)),
    log:
        log_for(paths.KEPT),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_images(size_of(w.dataset))),
    params:
        **job("clean"),
    shell:
        JOB


rule check_classes:
    """Stop before training if an audit has emptied a class."""
    input:
        before=lambda w: lineage.unaudited(w.dataset),
        after=kept_data,
    output:
        out=at(paths.CLASSES_CHECKED),
    log:
        log_for(paths.CLASSES_CHECKED),
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job("check_classes", lambda w: {"cases": lineage.cases(w.dataset)}),
    shell:
        JOB
