"""Watch each client's stream of queries for an attack in progress."""

import ast
import json
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from copy import copy
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.deploy.guard import Guard, Verdict
from trapvine.deploy.inputs import Images
from trapvine.deploy.stream import Stream
from trapvine.detectors.near_queries import NearTest, digests, rate_bound, sketches

if TYPE_CHECKING:
    from trapvine.data.dataset import Dataset

# For a guard from 0.2.1 or before, which has no calibrated radius. This one is half of what
# handwritten digits get, whose images are unusually alike.
_UNCALIBRATED = NearTest(radius=0.15, near_rate=0.005, window=20)
_STORED_FIELDS = ("rang", "count", "flag_evidence", "chain_evidence")


class Monitor:
    """Rings for a client whose queries form a chain of near copies, or are flagged too often.

    It remembers at most `max_clients` clients, and forgets the one silent for longest. Several
    threads may share it.
    """

    def __init__(self, guard: Guard, max_clients: int = 100_000) -> None:
        self.guard, self.max_clients = guard, max_clients
        self.near_test, self.flag_rate = _settings(guard.about)
        self._streams: OrderedDict[Hashable, Stream] = OrderedDict()
        self._lock = threading.Lock()

    def observe(self, client: Hashable, images: Images) -> tuple[Verdict, bool]:
        """Check the client's next queries. Returns their verdict, and whether its alarm has rung.

        The alarm stays on until the client is `reset`.
        """
        batch = self.guard.preprocess(images)
        verdict = self.guard.check_preprocessed(batch)
        pixels = batch.numpy(force=True)
        queries = digests(pixels), sketches(pixels), verdict.flagged.tolist()
        with self._lock:
            self._streams[client] = stream = self._streams.pop(client, None) or Stream()
            if not stream.rang:
                stream.add(*queries, self.near_test, self.flag_rate)
            while len(self._streams) > self.max_clients:
                self._streams.popitem(last=False)
            return verdict, stream.rang

    def reset(self, client: Hashable) -> None:
        """Forget a client's queries and its alarm."""
        with self._lock:
            self._streams.pop(client, None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every client's state to a `.safetensors` file."""
        if Path(path).suffix != ".safetensors":
            raise TrapvineError(f"A monitor's state goes in a .safetensors file, not in {path}.")
        clients, arrays = [], {}
        with self._lock:
            for number, (client, stream) in enumerate(self._streams.items()):
                fields = {name: copy(getattr(stream, name)) for name in _STORED_FIELDS}
                clients.append((_as_literal(client), fields))
                if stream.sketches is not None:
                    arrays[f"{number}/sketches"] = stream.sketches
                arrays[f"{number}/digests"] = np.frombuffer(stream.digests, np.uint8)
        # An array, since a header holds at most 100 MB.
        arrays["clients"] = np.frombuffer(json.dumps(clients).encode(), np.uint8)
        artifacts.write_arrays(Path(path), arrays)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Replace every client's state by what `save` wrote."""
        arrays, streams = artifacts.read_arrays(Path(path)), OrderedDict[Hashable, Stream]()
        if "clients" not in arrays:
            raise TrapvineError(f"{path} does not hold a monitor's state.")
        for number, (client, fields) in enumerate(json.loads(arrays["clients"].tobytes())):
            streams[ast.literal_eval(client)] = Stream(
                **fields,
                sketches=arrays.get(f"{number}/sketches"),
                digests=arrays[f"{number}/digests"].tobytes(),
            )
        with self._lock:
            self._streams = streams


def calibrate_monitor(data: "Dataset", calibration_rate: float, window: int) -> dict[str, Any]:
    """The settings for guard.json. `calibration_rate` is the detector's."""
    test, count = NearTest.calibrated(data, window), len(data.split("calibration"))
    flagged = max(calibration_rate * (count + 1) - 1, 0)
    return {**asdict(test), "flag_rate": rate_bound(flagged, count)}


def _settings(about: dict[str, Any]) -> tuple[NearTest, float]:
    stored = about.get("monitor", {})
    if "radius" in stored:
        test = NearTest(stored["radius"], stored["near_rate"], stored["window"])
        return test, stored["flag_rate"]
    measured = about.get("measured", {"fpr": 1, "n_clean": 0})
    return _UNCALIBRATED, rate_bound(measured["fpr"] * measured["n_clean"], measured["n_clean"])


def _as_literal(client: Hashable) -> str:
    with suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(client)) == client:
            return repr(client)
    raise TrapvineError(
        f"Cannot save the client {client!r}. Name clients by strings, bytes, numbers or tuples."
    )
