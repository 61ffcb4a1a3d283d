"""The command line of every workflow script: arguments, log, provenance, checkpoints and errors."""

import argparse
import functools
import inspect
import json
import logging
import os
import resource
import shutil
import subprocess
import sys
import time
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from trapvine import artifacts
from trapvine.errors import TrapvineError
from trapvine.runtime.checkpoints import Checkpoint, OutOfTime
from trapvine.runtime.progress import log
from trapvine.runtime.provenance import describe_job
from trapvine.workflow.paths import CHECKPOINTS, TRAINED
from trapvine.workflow.resources import NUMPY_MB

if TYPE_CHECKING:
    import torch

_STARTED = time.time()
# A cluster job stops this long before its limit, or after 60% of a limit that is short.
_SPARE_SECONDS = 600


@dataclass(frozen=True)
class Job:
    """What a script may ask of the machine that it runs on."""

    # The hash of the job's settings, code and inputs.
    key: str
    arguments: argparse.Namespace

    @functools.cached_property
    def device(self) -> "torch.device":
        from trapvine.runtime.device import choose_device

        device = choose_device(os.environ.get("TRAPVINE_DEVICE", self.arguments.device))
        log.info("Running on %s", device)
        return device

    @property
    def spare_memory_mb(self) -> int:
        """The rule's `mem_mb`, less what a job without torch takes for its imports."""
        return self.arguments.memory_mb - NUMPY_MB

    @contextmanager
    def resumable(self) -> Iterator[Checkpoint]:
        """A checkpoint that only a job with the same key resumes. It goes when the work is done."""
        checkpoint = Checkpoint(
            Path(CHECKPOINTS, f"{self.key}.safetensors"), self.arguments.checkpoint_seconds
        )
        if minutes := self.arguments.minutes:
            checkpoint.deadline = _STARTED + max(60 * minutes - _SPARE_SECONDS, 0.6 * 60 * minutes)
        with checkpoint.catching_signals():
            yield checkpoint
        checkpoint.path.unlink(missing_ok=True)

    def train_once(self, out: Path, train: Callable[[Checkpoint], Any]) -> None:
        """Copy the model with this job's key to `out`, after training it if there is none."""
        kept = Path(TRAINED, f"{self.key}.safetensors")
        if kept.exists():
            artifacts.read_header(kept)
            log.info("Already trained: %s", kept)
        else:
            with self.resumable() as checkpoint:
                train(checkpoint).save(kept)
        with artifacts.atomic(out) as temporary:
            shutil.copyfile(kept, temporary)


def run(main: Callable[..., None]) -> None:
    """Call `main` with the files and settings that it names, converted to its annotations."""
    arguments = _parse_arguments()
    _start_log(arguments.log)
    try:
        _call(main, arguments)
    except OutOfTime as error:
        log.info("%s Continuing in a further job.", error)
        # Snakemake only waits for a requeued job, so this uses up none of its retries.
        subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
        time.sleep(_SPARE_SECONDS)  # until Slurm ends this process
        sys.exit(1)
    except TrapvineError as error:
        log.error("Error: %s", error)
        sys.exit(1)
    except Exception:
        log.exception("Unexpected error")
        sys.exit(1)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (
        20 if sys.platform == "darwin" else 10
    )
    log.info("Done: %.1f s of CPU, %d MB at the peak", time.process_time(), peak_mb)


def _call(main: Callable[..., None], arguments: argparse.Namespace) -> None:
    spec = json.loads(arguments.spec)
    inputs, outputs = (
        {name: [Path(path) for path in paths] for name, *paths in group}
        for group in (arguments.input, arguments.output)
    )
    record = describe_job(Path(sys.argv[0]).stem, spec, inputs)
    artifacts.provenance.set(record)
    values: dict[str, Any] = {"job": Job(record["key"], arguments)}
    files = inputs | outputs
    for name, annotation in inspect.get_annotations(main).items():
        if name in files:
            many = typing.get_origin(annotation) is list
            values[name] = files[name] if many else next(iter(files[name]), None)
        elif name in spec:
            values[name] = TypeAdapter(annotation).validate_python(spec[name])
    wanted = inspect.signature(main).parameters
    main(**{name: value for name, value in values.items() if name in wanted})


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="One job of the trapvine workflow.")
    parser.add_argument("--spec", required=True, help="its settings, as JSON")
    parser.add_argument("--log", required=True, type=Path)
    for flag in "--input", "--output":
        parser.add_argument(flag, nargs="+", action="append", default=[], help="NAME PATH...")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--checkpoint-seconds", type=float, default=60)
    parser.add_argument("--minutes", type=float, help="the run-time limit of its Slurm job")
    parser.add_argument("--memory-mb", type=int)
    return parser.parse_args()


def _start_log(path: Path) -> None:
    in_file, on_terminal = logging.FileHandler(path, encoding="utf-8"), logging.StreamHandler()
    in_file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    on_terminal.setLevel(logging.WARNING)
    log.handlers, log.propagate = [in_file, on_terminal], False
    log.setLevel(logging.INFO)
