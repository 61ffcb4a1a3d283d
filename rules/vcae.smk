POISONED_FOR_VCAE = at(paths.POISONED).replace("{poison}", study.vcae.poison)
ALL_AUTOENCODERS = expand(at(paths.AUTOENCODER), autoencoder=AUTOENCODERS, allow_missing=True)


rule train_autoencoder:
    input:
        data=lambda w: POISONED_FOR_VCAE if w.autoencoder == "backdoor" else at(paths.DATASET),
    output:
        out=at(paths.AUTOENCODER),
    log:
        log_for(paths.AUTOENCODER),
    conda:
        ENVIRONMENT
    threads: study.compute.threads
    resources:
        **needs(lambda w: resources.for_autoencoder(size_of(w.dataset), study.vcae.autoencoder)),
    params:
        **job(
            "train_autoencoder",
            lambda w: {
                "recipe": study.vcae.autoencoder,
                "seed": int(w.seed),
                "role": w.get("autoencoder", "backdoor"),
            },
        ),
    shell:
        JOB


rule encode:
    input:
        clean=at(paths.DATASET),
        poisoned=POISONED_FOR_VCAE,
        autoencoders=ALL_AUTOENCODERS,
    output:
        outs=for_conditions(paths.LATENTS),
    log:
        log_for(f"{paths.VCAE}/encode"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job("encode", lambda w: {"per_class": study.vcae.latents_per_class, "seed": int(w.seed)}),
    shell:
        JOB


rule fit_vine:
    input:
        latents=at(paths.LATENTS),
    output:
        out=at(paths.VINE),
        aligned_out=at(paths.ALIGNED_VINE),
    log:
        log_for(paths.VINE),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_vine(study.vcae)),
    params:
        **job("fit_vine", lambda w: {"families": study.vcae.families, "seed": int(w.seed)}),
    shell:
        JOB


rule evaluate_grid:
    input:
        latents=at(paths.LATENTS),
        vine=at(paths.VINE),
        aligned=at(paths.ALIGNED_VINE),
        baseline=at(paths.VINE).replace("{condition}", "baseline"),
    output:
        out=at(paths.GRID),
    log:
        log_for(paths.GRID),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_grid(study.vcae)),
    params:
        **job(
            "evaluate_grid",
            lambda w: {
                "dataset": w.dataset,
                "condition": w.condition,
                "seed": int(w.seed),
                "points": study.vcae.grid_points,
            },
        ),
    shell:
        JOB


rule sample:
    input:
        autoencoders=ALL_AUTOENCODERS,
        latents=for_conditions(paths.LATENTS),
        vines=for_conditions(paths.VINE),
        poisoned=POISONED_FOR_VCAE,
    output:
        outs=for_conditions(paths.SAMPLES),
    log:
        log_for(f"{paths.VCAE}/sample"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job("sample", lambda w: {"poison": study.poisons[study.vcae.poison], "seed": int(w.seed)}),
    shell:
        JOB


rule latent_table:
    input:
        grids=for_conditions(paths.GRID, dataset=study.vcae.datasets, seed=study.seeds(study.vcae)),
        samples=for_conditions(
            paths.SAMPLES, dataset=study.vcae.datasets, seed=study.seeds(study.vcae)
        ),
    output:
        out=at(paths.TABLE, table="latent"),
    log:
        log_for("tables/latent"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job("latent_table"),
    shell:
        JOB


use rule train_autoencoder as train_compared_autoencoder with:
    input:
        data=at(paths.POISONED),
    output:
        out=at(paths.COMPARED_AUTOENCODER),
    log:
        log_for(paths.COMPARED_AUTOENCODER),


rule latent_shift:
    input:
        clean=at(paths.DATASET),
        poisoned=at(paths.POISONED),
        autoencoders=[*ALL_AUTOENCODERS[:-1], at(paths.COMPARED_AUTOENCODER)],
        baseline=at(paths.VINE).replace("{condition}", "baseline"),
    output:
        out=at(paths.SHIFT),
    log:
        log_for(paths.SHIFT),
    conda:
        ENVIRONMENT
    resources:
        **needs(lambda w: resources.for_images(size_of(w.dataset))),
    params:
        **job(
            "latent_shift",
            lambda w: {
                "per_class": study.vcae.latents_per_class,
                "families": study.vcae.families,
                "dataset": w.dataset,
                "poison": w.poison,
                "seed": int(w.seed),
            },
        ),
    shell:
        JOB


rule latent_shift_table:
    input:
        shifts=expand(
            at(paths.SHIFT),
            dataset=study.vcae.datasets,
            poison=study.vcae.compare,
            seed=study.seeds(study.vcae),
        ),
        latent=at(paths.TABLE, table="latent"),
    output:
        out=at(paths.TABLE, table="latent_shift"),
    log:
        log_for("tables/latent_shift"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job("latent_shift_table"),
    shell:
        JOB
