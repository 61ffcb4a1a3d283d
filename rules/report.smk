report: "captions/workflow.rst"


# Pictures show the first seed.
PICTURED = {"dataset": study.vcae.datasets, "seed": study.seeds(study.vcae)[0]}
EXPORTS = {kind: at(f"{paths.EXPORT}/{kind}") for kind in ("tables", "figures")}


rule write_report:
    input:
        **TABLES,
        grids=for_conditions(paths.GRID, **PICTURED),
        samples=for_conditions(paths.SAMPLES, **PICTURED),
        findings=expand(at(paths.FINDING), case=study.audit.run),
        training_findings=[
            at(paths.FINDING, case=case)
            for name in study.tmm.datasets
            for case in lineage.cases(name)
        ],
        datasets=list(map(lineage.kept, study.tmm.datasets)),
        attacks=[
            at(paths.ATTACK, **subject._asdict(), cell=cell, shard=0)
            for subject, cell in matrix.pictured_cells()
        ],
    output:
        out=report(at(paths.REPORT), caption="captions/report.rst", category="Report"),
        summary_out=at(paths.SUMMARY),
        tables_out=report(
            update(directory(EXPORTS["tables"])),
            patterns=["{name}.csv"],
            caption="captions/table.rst",
            category="Tables",
        ),
        figures_out=report(
            update(directory(EXPORTS["figures"])),
            patterns=["{name}.pdf"],
            caption="captions/figure.rst",
            category="Figures",
        ),
    log:
        log_for("report"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **job(
            "write_report",
            lambda w: {
                "name": study.name,
                "adaptive": sorted(study.white_box_attacks),
                "fpr": study.tmm.fpr,
                "guard_subjects": [
                    {**subject._asdict(), "detector": detector}
                    for (_, detector), subject in matrix.guards.items()
                ],
                "audited_by": {name: lineage.cases(name) for name in study.tmm.datasets},
            },
        ),
    shell:
        JOB
