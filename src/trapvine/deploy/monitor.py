"""Watch each client's stream of queries for an attack in progress."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trapvine.deploy.guard import Guard, Verdict
    from trapvine.deploy.inputs import Images


class Monitor:
    """Raises the alarm when too many of a client's latest queries were flagged.

    It remembers at most `max_clients` clients, and forgets the one silent for longest. Several
    threads may share it.
    """

    def __init__(self, guard: "Guard", max_clients: int = 100_000) -> None:
        self.guard, self.max_clients = guard, max_clients
        self.window: int = guard.about["monitor"]["window"]
        self.alarm_count: int = guard.about["monitor"]["alarm_count"]
        # One bit for each query in a client's window. A client with no flag takes no room.
        self._flags: OrderedDict[Hashable, int] = OrderedDict()
        self._lock = threading.Lock()

    def observe(self, client: Hashable, images: "Images") -> tuple["Verdict", bool]:
        """Check the client's next queries. Returns their verdict, and whether the alarm rang."""
        verdict = self.guard.check(images)
        alarm = False
        with self._lock:
            bits = self._flags.pop(client, 0)
            for flagged in verdict.flagged.tolist():
                bits = (bits << 1 | flagged) % (1 << self.window)
                alarm |= bits.bit_count() >= self.alarm_count
            if bits:
                self._flags[client] = bits
            if len(self._flags) > self.max_clients:
                self._flags.popitem(last=False)
        return verdict, alarm
