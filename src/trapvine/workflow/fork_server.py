"""Import torch once for a whole run, and fork each local job from that process.

Most jobs work for less time than importing takes. A job's command is
`python fork_server.py SCRIPT ARGUMENTS...`: it hands its arguments, environment and streams to the
server, and exits as the forked job does. With no server, it becomes `python SCRIPT ARGUMENTS...`.
"""

# Every job starts here, so the modules that only the server needs are imported where it needs them.
import contextlib
import json
import os
import signal
import socket
import sys
import time
from typing import NoReturn

_SOCKET_VARIABLE = "TRAPVINE_FORK_SERVER"
# Snakemake sets these to a job's threads, and libraries read them on import. Only jobs with one
# thread are forked, since a thread pool does not survive a fork.
_ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")
}
_PRELOADED = ("numpy", "pandas", "pyarrow.parquet", "pydantic", "scipy.stats", "torch")
# These may ask for the GPUs on import, after which a forked process cannot use them.
_PRELOADED_WITHOUT_GPU = ("torch._dynamo", "torchattacks")
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
_STREAMS = (0, 1, 2)
_STOPS = (signal.SIGINT, signal.SIGTERM)


def start() -> None:
    """Serve this process's jobs until it exits."""
    import atexit
    import subprocess
    import tempfile

    if sys.platform != "linux":  # macOS's own libraries are not safe to fork
        return
    folder = tempfile.TemporaryDirectory(prefix="trapvine-")  # which only this user can enter
    path = f"{folder.name}/jobs"
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(path)
        except OSError:  # the path is too long, say
            return folder.cleanup()
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, "--serve", str(listener.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | _ONE_THREAD,
        )
    os.environ[_SOCKET_VARIABLE] = path
    atexit.register(server.communicate)  # the end of its input stops it
    atexit.register(folder.cleanup)


def _request(arguments: list[str]) -> NoReturn:
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("r") as answers:
        job = ""
        if _SOCKET_VARIABLE in os.environ and _ONE_THREAD.items() <= os.environ.items():
            with contextlib.suppress(OSError):
                connection.connect(os.environ[_SOCKET_VARIABLE])
                socket.send_fds(connection, [b" "], _STREAMS)
                request = [arguments, dict(os.environ), os.getcwd()]  # noqa: PTH109
                connection.sendall(f"{json.dumps(request)}\n".encode())
                job = answers.readline()
        if not job:
            os.execv(sys.executable, [sys.executable, "-P", *arguments])

        def pass_on(stop: int, _: object) -> None:
            time.sleep(1)  # if the job got the signal too, it has saved its state by then
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(job), stop)

        for stop in _STOPS:
            signal.signal(stop, pass_on)
        code = int(answers.readline() or 1)
    sys.exit(code if code >= 0 else 128 - code)


def _serve(listener: socket.socket) -> None:
    """Return when the run ends, or, in a forked job, when its script does."""
    import gc
    import importlib
    import select
    import warnings

    for stop in _STOPS:  # they are meant for the jobs
        signal.signal(stop, signal.SIG_IGN)
    has_gpu = any(map(os.path.exists, _GPU_DRIVERS))
    for module in _PRELOADED + (() if has_gpu else _PRELOADED_WITHOUT_GPU):
        with contextlib.suppress(ImportError):  # the job that needs it will say so
            importlib.import_module(module)
    gc.freeze()
    # The one other thread is that of Arrow's allocator, which handles forks.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            return _run_watched(connection)
        connection.close()
        _reap(os.WNOHANG)
    listener.close()
    _reap(0)  # only then does the jobs' CPU time count as the run's


def _reap(options: int) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _run_watched(connection: socket.socket) -> None:
    """Fork the job, and stay to report its process id and then its exit code."""
    import runpy

    _, streams, _, _ = socket.recv_fds(connection, 1, len(_STREAMS))
    with connection.makefile("r") as request:
        arguments, environment, folder = json.loads(request.readline())
    if job := os.fork():
        _watch(job, connection)
    connection.close()
    for stream, number in zip(streams, _STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def _watch(job: int, connection: socket.socket) -> NoReturn:
    import threading

    def end_with_the_command() -> None:
        with contextlib.suppress(OSError):
            connection.recv(1)
        os.kill(job, signal.SIGKILL)

    watcher = threading.Thread(target=end_with_the_command)
    with contextlib.suppress(OSError):
        watcher.start()
        connection.sendall(f"{job}\n".encode())
        # Until the job is reaped, its id cannot pass to another process.
        status = os.waitid(os.P_PID, job, os.WEXITED | os.WNOWAIT)
        assert status
        code = status.si_status if status.si_code == os.CLD_EXITED else -status.si_status
        connection.sendall(f"{code}\n".encode())
    watcher.join()
    _reap(0)
    os._exit(0)


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        _serve(socket.socket(fileno=int(sys.argv[2])))
    else:
        _request(sys.argv[1:])
