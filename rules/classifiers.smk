rule train_classifier:
    input:
        # An input with no name is waited for, and is no part of a kept model's hash.
        lambda w: at(paths.CLASSES_CHECKED) if lineage.cases(w.dataset) else [],
        data=kept_data,
        teacher=lambda w: expand(
            at(paths.TEACHER_OUTPUTS), **{**w, "model": recipe_of(w).teacher or []}
        ),
    output:
        out=at(paths.CLASSIFIER),
    log:
        log_for(paths.CLASSIFIER),
    priority: 1  # the longest chain of jobs starts here
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(lambda w: resources.for_training(size_of(w.dataset), recipe_of(w))),
    params:
        **job(
            "train_classifier",
            lambda w: {
                "recipe": recipe_of(w),
                "files": contents_of(recipe_of(w).weights),
                "seed": int(w.seed),
                "code": code_behind(w, []),
            },
        ),
    shell:
        JOB


rule teach:
    """Store a teacher's outputs, so that no student has to run it."""
    input:
        data=kept_data,
        model=at(paths.CLASSIFIER),
    output:
        out=at(paths.TEACHER_OUTPUTS),
    log:
        log_for(paths.TEACHER_OUTPUTS),
    priority: 1
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(lambda w: resources.for_one_pass(size_of(w.dataset), recipe_of(w))),
    params:
        **job("teach", lambda w: {"recipe": recipe_of(w), "code": code_behind(w, [])}),
    shell:
        JOB


rule calibrate:
    input:
        data=kept_data,
        model=at(paths.CLASSIFIER),
    output:
        out=at(paths.DETECTOR),
    log:
        log_for(paths.DETECTOR),
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(
            lambda w: resources.for_calibration(
                size_of(w.dataset), recipe_of(w), study.detector(w.detector)
            )
        ),
    params:
        **job(
            "calibrate",
            lambda w: {
                "name": w.detector,
                "entry": study.detector(w.detector),
                "eps": study.fitting_eps(w.detector, w.dataset),
                "fpr": study.tmm.fpr,
                "seed": int(w.seed),
                "code": code_behind(w, [w.detector]),
            },
        ),
    shell:
        JOB


rule export_guard:
    input:
        unpack(lambda w: score_files([matrix.guards[w.dataset, w.detector]])),
        data=kept_data,
        finding=lambda w: expand(at(paths.FINDING), case=lineage.cases(w.dataset)),
        model=lambda w: at(paths.CLASSIFIER, **matrix.guards[w.dataset, w.detector]._asdict()),
        detector=lambda w: detector_files(matrix.guards[w.dataset, w.detector], [w.detector]),
        sweep=lambda w: sweep_files([(matrix.guards[w.dataset, w.detector], w.detector)]),
    output:
        # With `update`, Snakemake leaves the folder, and so the files that a user put in it.
        out=update(directory(at(paths.GUARD))),
    log:
        log_for(paths.GUARD),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job(
            "export_guard",
            lambda w: {
                "budgets": study.budgets(w.dataset),
                "code": code_behind(matrix.guards[w.dataset, w.detector], [w.detector]),
                "window": study.tmm.window,
                "seeds": study.seeds(study.tmm),
                "adaptive": sorted(study.white_box_attacks),
            },
        ),
    shell:
        JOB
