"""The command line of every workflow script: arguments, log, provenance, checkpoints and errors."""

import argparse
import functools
import gc
import inspect
import json
import os
import resource
import shutil
import sys
import time
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from trapvine.compute.checkpoints import Checkpoint, OutOfTime, made_by_this_job
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log
from trapvine.workflow import job_log, slurm
from trapvine.workflow.job_log import ERROR_MARK
from trapvine.workflow.paths import CHECKPOINTS, TRAINED
from trapvine.workflow.provenance import describe_job

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Job:
    """What a script may ask of the machine that it runs on."""

    # The hash of the job's settings, code and inputs.
    key: str
    arguments: argparse.Namespace

    @functools.cached_property
    def device(self) -> "torch.device":
        from trapvine.compute.device import choose_device, reuse_freed_memory

        reuse_freed_memory()
        device = choose_device(os.environ.get("TRAPVINE_DEVICE", self.arguments.device))
        log.info("Running on %s", device)
        return device

    @property
    def spare_memory_mb(self) -> int:
        """The rule's `mem_mb`, less what a job without torch takes for its imports."""
        return self.arguments.spare_memory_mb

    @contextmanager
    def resumable(self) -> Iterator[Checkpoint]:
        """A checkpoint that only a job with the same key resumes. It goes when the work is done."""
        checkpoint = Checkpoint(
            Path(CHECKPOINTS, f"{self.key}.safetensors"), self.arguments.checkpoint_seconds
        )
        artifacts.remove_leftovers(checkpoint.path)
        if self.arguments.on_slurm:
            checkpoint.deadline = slurm.deadline()
        with checkpoint.catching_signals():
            yield checkpoint
        checkpoint.remove()

    def train_once(self, out: Path, train: Callable[[Checkpoint], Any]) -> None:
        """Copy the model with this job's key to `out`, after training it if there is none."""
        kept = Path(TRAINED, f"{self.key}.safetensors")
        if made_by_this_job(kept):
            log.info("Already trained: %s", kept)
        else:
            artifacts.remove_leftovers(kept)
            with self.resumable() as checkpoint:
                train(checkpoint).save(kept)
        with artifacts.atomic(out) as temporary:
            shutil.copyfile(kept, temporary)


def run(main: Callable[..., None]) -> None:
    """Call `main` with the files and settings that it names, converted to its annotations."""
    gc.freeze()  # going over torch's objects again, if only at exit, takes a fifth of a second
    arguments = _parse_arguments()
    job_log.start(log, arguments.log)
    try:
        _call(main, arguments)
    except OutOfTime as error:
        log.info("%s Continuing in a further job.", error)
        slurm.requeue()
        sys.exit(1)
    except TrapvineError as error:
        log.error("%s%s", ERROR_MARK, error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(1)
    except Exception as error:
        log.exception("Unexpected error")
        log.error("%s%s: %s", ERROR_MARK, type(error).__name__, error)
        sys.exit(1)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (
        20 if sys.platform == "darwin" else 10
    )
    rule, seconds = Path(sys.argv[0]).stem, time.process_time()
    log.info("Done with %s: %.1f s of CPU, %d MB at the peak", rule, seconds, peak_mb)


def _call(main: Callable[..., None], arguments: argparse.Namespace) -> None:
    spec = json.loads(arguments.spec)
    inputs, outputs = (
        {name: [Path(path) for path in paths] for name, *paths in group}
        for group in (arguments.input, arguments.output)
    )
    record = describe_job(Path(sys.argv[0]).stem, spec, inputs, outputs)
    artifacts.provenance.set(record)
    for output in record["outputs"]:
        artifacts.remove_leftovers(Path(output))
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
    parser.add_argument("--on-slurm", action="store_true", help="requeue before time runs out")
    parser.add_argument("--spare-memory-mb", type=int)
    return parser.parse_args()
