from pathlib import Path

from trapvine.core import artifacts
from trapvine.vcae.measures import measure
from trapvine.vcae.vine import load_copula
from trapvine.workflow.job import Job, run


def main(
    job: Job,
    latents: Path,
    vine: Path,
    aligned: Path,
    baseline: Path,
    dataset: str,
    condition: str,
    seed: int,
    points: int | None,
    out: Path,
) -> None:
    measures, marginals = measure(
        artifacts.read_arrays(latents)["latents"],
        load_copula(vine),
        load_copula(aligned),
        load_copula(baseline),
        points,
        job.spare_memory_mb,
        seed,
    )
    row = {"dataset": dataset, "condition": condition, "seed": seed, **measures}
    artifacts.write_arrays(out, marginals, measures=row)


if __name__ == "__main__":
    run(main)
