"""A stand-in for a GPU: the CPU's arithmetic, with CUDA's rules on where tensors must be.

    @on_stand_in_device
    def test_something(device, digits):
        ...

The test fails if it mixes devices, or waits for the device inside a step of `training.loop.train`.
torch cannot unregister a device, so the body runs in one worker process that all such tests
share. Its fixtures and parameters travel there as pickles: patch with `unittest.mock` in the body.
"""

import atexit
import functools
import inspect
import multiprocessing
import pickle
import runpy
from concurrent.futures import ProcessPoolExecutor


def on_stand_in_device(test):
    """Run `test` in the worker. Its first parameter is the device."""

    @functools.wraps(test)
    def sent(**fixtures):
        job = inspect.getfile(test), test.__name__, pickle.dumps(fixtures)
        _worker().submit(_run, *job).result()

    signature = inspect.signature(test)
    sent.__signature__ = signature.replace(parameters=[*signature.parameters.values()][1:])
    return sent


@functools.cache
def _worker():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    atexit.register(pool.shutdown)
    return pool


def _run(file, name, fixtures):
    import stand_in_backend

    test, fixtures = runpy.run_path(file)[name].__wrapped__, pickle.loads(fixtures)
    with stand_in_backend.active() as device:
        test(device, **fixtures)
