rule attack:
    input:
        data=kept_data,
        model=at(paths.CLASSIFIER),
        detector=lambda w: detector_files(subject_of(w), [cell_of(w).against]),
        surrogate=lambda w: [at(paths.CLASSIFIER, **other._asdict()) for other in surrogates(w)],
    output:
        out=at(paths.ATTACK),
    log:
        log_for(paths.ATTACK),
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(
            lambda w: resources.for_attack(
                size_of(w.dataset),
                recipe_of(w),
                study.attack(cell_of(w).attack),
                len(shard_of(w)),
            )
        ),
    params:
        **job(
            "attack",
            lambda w: {
                "cell": cell_of(w),
                "entry": study.attack(cell_of(w).attack),
                "start": shard_of(w).start,
                "stop": shard_of(w).stop,
                "code": [
                    study.attack(cell_of(w).attack).code,
                    *code_behind(w, [cell_of(w).against]),
                    *(recipe_of(other).architecture for other in surrogates(w)),
                ],
            },
        ),
    shell:
        JOB


rule sweep:
    input:
        data=kept_data,
        model=at(paths.CLASSIFIER),
        detector=at(paths.DETECTOR),
    output:
        out=at(paths.SWEEP),
    log:
        log_for(paths.SWEEP),
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(
            lambda w: resources.for_sweep(
                size_of(w.dataset),
                recipe_of(w),
                matrix.suite(subject_of(w), w.detector),
                on_its_images(w, study.tmm.checks),
            )
        ),
    params:
        **job(
            "sweep",
            lambda w: {
                "subject": subject_of(w)._asdict(),
                "suite": matrix.suite(subject_of(w), w.detector),
                "blind": study.attack("query"),
                "eps": study.budgets(w.dataset)[0],
                "settings": on_its_images(w, study.tmm.checks),
                "code": [
                    study.attack("query").code,
                    *(entry.code for entry in matrix.suite(subject_of(w), w.detector).values()),
                    *code_behind(w, [w.detector]),
                ],
            },
        ),
    shell:
        JOB


rule score_clean:
    input:
        data=kept_data,
        model=at(paths.CLASSIFIER),
        detectors=lambda w: detector_files(subject_of(w), scored_by(w)),
    output:
        out=at(paths.CLEAN_SCORES),
    log:
        log_for(paths.CLEAN_SCORES),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_scoring(size_of(w.dataset), recipe_of(w))),
    params:
        **job(
            "score_clean",
            lambda w: {
                "subject": subject_of(w)._asdict(),
                "kind": recipe_of(w).kind,
                "code": code_behind(w, scored_by(w)),
            },
        ),
    shell:
        JOB


rule score_harmless:
    input:
        data=kept_data,
        model=at(paths.CLASSIFIER),
        detectors=lambda w: detector_files(subject_of(w), scored_by(w)),
    output:
        out=at(paths.HARMLESS_SCORES),
    log:
        log_for(paths.HARMLESS_SCORES),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_scoring(size_of(w.dataset), recipe_of(w))),
    params:
        **job(
            "score_harmless",
            lambda w: {
                "subject": subject_of(w)._asdict(),
                "settings": on_its_images(w, study.tmm.harmless),
                "code": code_behind(w, scored_by(w)),
            },
        ),
    shell:
        JOB


rule score_attack:
    input:
        model=at(paths.CLASSIFIER),
        detectors=lambda w: detector_files(subject_of(w), scored_by(w)),
        shards=lambda w: expand(at(paths.ATTACK), shard=range(len(matrix.shards[w.model])), **w),
    output:
        out=at(paths.ATTACK_SCORES),
    log:
        log_for(paths.ATTACK_SCORES),
    conda:
        ENVIRONMENT
    resources:
        **needs(
            lambda w: resources.for_scoring(
                size_of(w.dataset), recipe_of(w), len(matrix.shards[w.model][0])
            )
        ),
    params:
        **job("score_attack", lambda w: {"cell": cell_of(w), "code": code_behind(w, scored_by(w))}),
    shell:
        JOB


rule detection_table:
    input:
        **score_files(matrix.subjects),
        harmless=[at(paths.HARMLESS_SCORES, **subject._asdict()) for subject in matrix.subjects],
        sweeps=sweep_files(matrix.sweeps),
    output:
        out=expand(at(paths.TABLE), table=paths.DETECTION_TABLES),
    log:
        log_for("tables/detection"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job(
            "detection_table",
            lambda w: {"budgets": {name: study.budgets(name) for name in study.tmm.datasets}},
        ),
    shell:
        JOB
