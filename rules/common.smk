# What all stages share: the checked configuration, paths, and how a job starts.

import atexit
import functools
import gc
import re
import sys
from pathlib import Path

from trapvine.config.base import NAME_PATTERN
from trapvine.core.errors import TrapvineError
from trapvine.config.catalogue import BUILT_IN
from trapvine.vcae.conditions import AUTOENCODERS, CONDITIONS
from trapvine.workflow import ownership, paths, resources
from trapvine.workflow.fingerprint import fingerprint
from trapvine.workflow.launch import Launcher
from trapvine.workflow.lineage import Lineage
from trapvine.workflow.matrix import Matrix, Subject
from trapvine.workflow.settings import study_of_run

# Planning makes many objects and little garbage: collecting less often saves a tenth of its time.
gc.freeze()
gc.set_threshold(100_000)

HOME = Path(str(workflow.current_basedir)).parent

try:
    study = study_of_run(workflow, HOME / "config.yaml", config)
except TrapvineError as error:
    sys.exit(str(error))

ROOT = paths.root_of(study.name)
OWNER = ownership.Owner.of_study(study, workflow.config_settings.configfiles)
if workflow.is_main_process:
    if not Path(paths.RECORDS_STAMP).exists():
        Path(paths.RECORDS_STAMP).parent.mkdir(exist_ok=True)
        Path(paths.RECORDS_STAMP).touch()
    try:
        # A workflow that uses this one as a module answers for its own folders.
        if workflow.modifier.is_main_snakefile():
            ownership.require_free(Path(ROOT), OWNER)
    except TrapvineError as error:
        if not workflow.output_settings.dryrun:
            sys.exit(str(error))
        atexit.register(print, f"\nA real run would stop: {error}", file=sys.stderr)

lineage, matrix = Lineage(study), Matrix(study)
launcher = Launcher.for_workflow(workflow, HOME / "workflow_scripts", study.compute)
job, needs = launcher.params, launcher.resources

ENVIRONMENT = str(HOME / "envs/trapvine.yaml")
JOB = "{params.command} --spec {params.spec:q} --log {log:q}"


wildcard_constraints:
    dataset=NAME_PATTERN,
    poison=NAME_PATTERN,
    case=NAME_PATTERN,
    model=NAME_PATTERN,
    detector=NAME_PATTERN,
    autoencoder=NAME_PATTERN,
    condition=NAME_PATTERN,
    cell=f"{NAME_PATTERN}/[^/]+",
    seed=r"\d+",
    shard=r"\d+",


def at(pattern, **wildcards):
    """A path in this study's folder. Without wildcards it stays a pattern."""
    return f"{ROOT}/{pattern.format(**wildcards) if wildcards else pattern}"


def log_for(pattern):
    return f"{ROOT}/logs/{pattern}.log"


def kept_data(wildcards):
    return lineage.kept(wildcards.dataset)


def size_of(dataset):
    return resources.DatasetSize.of(Path(at(paths.DATASET, dataset=dataset)))


def contents_of(path):
    """Stands in a job's settings for a user's file or folder."""
    if not path or path == "pretrained":
        return None
    try:
        return fingerprint(Path(path).expanduser(), workflow.is_main_process)
    except TrapvineError as error:
        sys.exit(str(error))


def table(name, wanted):
    """The table's path, in a list that is empty if the study leaves its part out."""
    return [at(paths.TABLE, table=name)] if wanted else []


TABLES = {
    "latent": table("latent", study.vcae.datasets),
    "latent_shift": table("latent_shift", study.vcae.datasets and study.vcae.compare),
    "audit": table("audit", study.audit.run),
    "detection": [path for name in paths.DETECTION_TABLES for path in table(name, matrix.subjects)],
}
GUARDS = [at(paths.GUARD, dataset=dataset, detector=name) for dataset, name in matrix.guards]


def unless_empty(files, reason):
    """The input of a named target. If it has none, asking for that target says why."""

    @functools.cache
    def say_why():
        logger.warning(f"This target has nothing to build: {reason}.")

    return lambda wildcards: files or say_why() or []


def subject_of(wildcards):
    return Subject(wildcards.dataset, wildcards.model, int(wildcards.seed))


cached_recipe = functools.cache(lambda model, dataset: study.recipe(model, dataset))


def recipe_of(wildcards):
    return cached_recipe(wildcards.model, wildcards.dataset)


def finished_models(dataset):
    """Settings that let a data set's large images be prepared at its finished models' size."""
    names = study.trained if dataset in study.tmm.datasets else []
    recipes = [recipe for name in names if (recipe := cached_recipe(name, dataset)).epochs == 0]
    if not recipes or study.source(dataset).size:
        return {}
    return {
        "models": recipes,
        "model_files": [contents_of(recipe.weights) for recipe in recipes],
        "code": ["trapvine.models.loading:prepared_for", *(each.architecture for each in recipes)],
    }


def cell_of(wildcards):
    return matrix.cells[subject_of(wildcards)][wildcards.cell]


def shard_of(wildcards):
    return matrix.shards[wildcards.model][int(wildcards.shard)]


def on_its_images(wildcards, settings):
    """`settings`, with no more `images` than the model has in `tmm.model_images`."""
    most = study.tmm.model_images.get(wildcards.model, settings.images)
    return settings.model_copy(update={"images": min(settings.images, most)})


def surrogates(wildcards):
    """The classifier that a cell's attack is made on, if that is not the one that it is sent to."""
    if not study.attack(cell_of(wildcards).attack).surrogate:
        return []
    name = study.surrogate(wildcards.model, wildcards.dataset)
    return [subject_of(wildcards)._replace(model=name)]


def scored_by(wildcards):
    """The detectors that judge a cell: all of its classifier's, or the one that it is aimed at."""
    against = "cell" in wildcards.keys() and cell_of(wildcards).against
    return [against] if against else sorted(matrix.detectors[subject_of(wildcards)])


def detector_files(subject, names):
    return [at(paths.DETECTOR, **subject._asdict(), detector=name) for name in names if name]


def code_behind(wildcards, detectors):
    """The classifier's and the detectors' code, which a job imports by name."""
    entries = [study.detector(name) for name in detectors if name]
    return [recipe_of(wildcards).architecture, *(entry.code for entry in entries)]


def score_files(subjects):
    return {
        "clean": [at(paths.CLEAN_SCORES, **subject._asdict()) for subject in subjects],
        "attacked": [
            at(paths.ATTACK_SCORES, **subject._asdict(), cell=cell)
            for subject in subjects
            for cell in matrix.cells[subject]
        ],
    }


def sweep_files(defences):
    swept = [pair for pair in defences if pair in matrix.sweeps]
    return [at(paths.SWEEP, **subject._asdict(), detector=name) for subject, name in swept]


def for_conditions(pattern, **wildcards):
    return expand(at(pattern), condition=CONDITIONS, allow_missing=True, **wildcards)


def suspect_of(case_name):
    case = study.audit.cases[case_name]
    pattern = paths.POISONED if case.poison else paths.DATASET
    return at(pattern, dataset=case.suspect, poison=case.poison, seed=study.seed)


def prepared_for_audit(case_name, role):
    """The folder of a case's `suspect` or `trusted` images, unless it reads the user's files."""
    dataset = getattr(study.audit.cases[case_name], role)
    if not dataset or role in lineage.audited_sources(case_name):
        return []
    return suspect_of(case_name) if role == "suspect" else at(paths.DATASET, dataset=dataset)


def cases_with(field):
    """A wildcard constraint for the audit cases that set `field`."""
    names = [name for name, case in study.audit.cases.items() if getattr(case, field)]
    return "|".join(map(re.escape, names)) or "(?!)"
