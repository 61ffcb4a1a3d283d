"""Where each artifact lives, as patterns below a study's folder."""

from pathlib import Path

RESULTS = "results"
# The files themselves are in the folder of the same name.
RECEIPT = "downloads/{dataset}.json"
# Shared by all studies, and keyed by hash. No rule declares them, so Snakemake never deletes them.
TRAINED = f"{RESULTS}/trained"
CHECKPOINTS = f"{RESULTS}/checkpoints"

DATASET = "data/{dataset}"
POISONED = "poisoned/{dataset}/{poison}/seed{seed}"

VCAE = "vcae/{dataset}/seed{seed}"
AUTOENCODER = VCAE + "/autoencoders/{autoencoder}.safetensors"
LATENTS = VCAE + "/{condition}/latents.safetensors"
VINE = VCAE + "/{condition}/vine.json"
ALIGNED_VINE = VCAE + "/{condition}/aligned_vine.json"
GRID = VCAE + "/{condition}/grid.safetensors"
SAMPLES = VCAE + "/{condition}/samples.safetensors"
COMPARED_AUTOENCODER = VCAE + "/compared/{poison}/autoencoder.safetensors"
SHIFT = VCAE + "/compared/{poison}/shift.json"

FINDING = "audit/{case}/finding.safetensors"
RANKING = "audit/{case}/images.parquet"
REMOVED_LIST = "audit/{case}/removed.csv"
KEPT_LIST = "audit/{case}/kept.csv"
CLEANED = "audit/{case}/cleaned"
REPAIRED = "audit/{case}/repaired"
KEPT = "audited/{dataset}/kept"
CLASSES_CHECKED = "audited/{dataset}/classes_checked.json"

_CLASSIFIER = "{dataset}/{model}/seed{seed}"
CLASSIFIER = f"classifiers/{_CLASSIFIER}/model.safetensors"
TEACHER_OUTPUTS = f"classifiers/{_CLASSIFIER}/outputs.safetensors"
DETECTOR = f"classifiers/{_CLASSIFIER}/detectors/{{detector}}.safetensors"
ATTACK = f"attacks/{_CLASSIFIER}/{{cell}}/shard{{shard}}.safetensors"
CLEAN_SCORES = f"scores/{_CLASSIFIER}/clean.parquet"
HARMLESS_SCORES = f"scores/{_CLASSIFIER}/harmless.parquet"
ATTACK_SCORES = f"scores/{_CLASSIFIER}/{{cell}}.parquet"
SWEEP = f"scores/{_CLASSIFIER}/sweep-{{detector}}.parquet"
GUARD = "guards/{dataset}/{detector}"

TABLE = "tables/{table}.parquet"
DETECTION_TABLES = (
    *("detection", "roc", "classifiers", "detectors", "harmless", "paired", "curves", "checks"),
    *(f"tmm_table{number}" for number in range(1, 7)),
    *("tmm_transfer", "tmm_figure5"),
)
REPORT = "report.html"
SUMMARY = "summary.txt"
EXPORT = "export"
OWNER = "study.json"
REPLACED = "replaced"
# It is new whenever Snakemake's records of each job's settings are, and then makes every job stale.
RECORDS_STAMP = ".snakemake/records_began"

# What an unnamed study puts directly under results/, which no study can be named after.
TOP_LEVEL_NAMES = {
    *("attacks", "audit", "checkpoints", "classifiers", "data", "guards", "logs", "poisoned"),
    *("audited", "scores", "tables", "trained", "trials", "vcae", "readme.md"),
    *(EXPORT, OWNER, REPLACED, REPORT, SUMMARY),
}


def root_of(name: str | None) -> str:
    return f"{RESULTS}/{name}" if name else RESULTS


def study_folder(artifact: Path) -> Path:
    """The folder of the study that a path below results/ belongs to."""
    first = artifact.parts[1]
    return Path(RESULTS) if first in TOP_LEVEL_NAMES else Path(RESULTS, first)
