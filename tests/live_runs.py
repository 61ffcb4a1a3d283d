"""Watch and disturb a workflow while it runs."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

from workflow_support import HOME, command

# Added to the tiny study: one classifier and nothing else, which `slow_down` can hold up.
ONE_CLASSIFIER = {
    "vcae": {"datasets": []},
    "audit": {"run": []},
    "tmm": {
        "train": ["tmm"],
        "models": {"tmm": {"architecture": "slow_network:build"}},
        "detectors": ["tmm-o"],
        "images": 256,
    },
    "compute": {"checkpoint_seconds": 0.5},
}
MODEL = "results/classifiers/digits/tmm/seed0/model.safetensors"
TRAINING_LOG = "results/logs/classifiers/digits/tmm/seed0/model.safetensors.log"
SLOW_NETWORK = """
import contextlib, pathlib, time
from trapvine.models.networks import small_network

def wait(*_):
    with contextlib.suppress(OSError, ValueError):
        time.sleep(float(pathlib.Path("delay").read_text()))

def build(outputs):
    network = small_network(1, outputs, 8)
    network.register_forward_pre_hook(wait)
    return network
"""


def slow_down(folder, seconds):
    """Delay each forward pass, so that a job lasts as long on any machine."""
    (folder / "delay").write_text(str(seconds))


def checkpoints(folder):
    return list(folder.glob("results/checkpoints/[!.]*"))


def site_profile(folder, **site):
    """The shipped Slurm profile, with the lines for `site` switched on and filled in."""
    text = (HOME / "profiles/slurm/config.yaml").read_text()
    for name, value in site.items():
        text, found = re.subn(rf"(?m)^  (# )?{name}: .*", f"  {name}: {value}", text)
        assert found == 1
    (folder / "site").mkdir(exist_ok=True)
    (folder / "site/config.yaml").write_text(text)
    return folder / "site"


class Run(subprocess.Popen):
    """Snakemake in a process group of its own."""

    def __init__(self, folder, *arguments, **options):
        self.output = folder / "terminal.txt"
        with self.output.open("w") as file:
            options |= {"stdout": file, "stderr": file, "start_new_session": True}
            super().__init__(command(*arguments), cwd=folder, **options)

    def wait_until(self, condition, pause=0.02, seconds=600):
        give_up = time.monotonic() + seconds
        while not condition():
            assert self.poll() is None and time.monotonic() < give_up, self.output.read_text()
            time.sleep(pause)

    def ends(self, succeeds=True):
        assert (self.wait(900) == 0) == succeeds, self.output.read_text()


@contextmanager
def started(folder, *arguments, **options):
    """On leaving, whatever still runs gets SIGKILL."""
    with Run(folder, *arguments, **options) as run:
        try:
            yield run
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)


def last_lines(terminal):
    return "\n".join(terminal.splitlines()[-3:])
