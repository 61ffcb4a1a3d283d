"""A forked job behaves as one that started by itself."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from trapvine.workflow import fork_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its jobs")
HOST = """
import json, os, sys
from trapvine.workflow import fork_server
fork_server.start()
print(os.environ["TRAPVINE_FORK_SERVER"], flush=True)
sys.stdin.read()
"""
IS_FORKED = "import sys; print('torch' in sys.modules)"


@pytest.fixture(scope="module")
def server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOST], **pipes) as host:
        path = host.stdout.readline().strip()
        yield path
    assert host.returncode == 0
    assert not Path(path).parent.exists()


@pytest.fixture
def start(server, tmp_path):
    def started(code, *arguments, **variables):
        (tmp_path / "script.py").write_text(code)
        env = os.environ | fork_server._ONE_THREAD | {"TRAPVINE_FORK_SERVER": server} | variables
        command = [sys.executable, "-P", fork_server.__file__, "script.py", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=tmp_path, env=env, **pipes)

    return started


def test_a_job_gets_its_arguments_environment_and_streams(start):
    code = f"{IS_FORKED}; import os; print(sys.argv[1:], os.environ['MINE']); sys.exit('é')"
    job = start(code, "two words", "x" * 100_000, MINE="yes")
    assert job.communicate() == (f"True\n{['two words', 'x' * 100_000]} yes\n", "é\n")
    assert job.returncode == 1


@pytest.mark.parametrize("change", [{"OMP_NUM_THREADS": "2"}, {"TRAPVINE_FORK_SERVER": "gone"}])
def test_with_more_threads_or_no_server_it_starts_by_itself(start, change):
    assert start(IS_FORKED, **change).communicate() == ("False\n", "")


def test_a_killed_job_fails_its_command(start):
    job = start("import os; os.kill(os.getpid(), 9)")
    job.communicate()
    assert job.returncode == 128 + 9


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_command_stops_the_job(start, stop):
    job = start("import time; print('began', flush=True); time.sleep(60)")
    assert job.stdout.readline() == "began\n"
    time.sleep(0.3)
    job.send_signal(stop)
    job.communicate(timeout=20)  # the job holds these pipes open for as long as it lives
    assert job.returncode != 0
