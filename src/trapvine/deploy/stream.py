"""What a monitor remembers of one client, and when that rings the alarm."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trapvine.detectors.near_queries import (
    DIGEST_BYTES,
    LEVEL,
    NearTest,
    evidence_needed,
    start_weight,
)

_RETRIES_REMEMBERED = 256
# A batch's queries are compared in pairs, so a long one goes in parts.
_QUERIES_AT_ONCE = 64


@dataclass(slots=True)
class Stream:
    rang: bool = False
    # The number of distinct queries so far. An exact retry changes nothing here.
    count: int = 0
    # The e-value against the hypothesis that flags come at the honest rate.
    flag_evidence: float = 0.0
    # For the latest distinct queries, oldest first.
    chain_evidence: list[float] = field(default_factory=list)
    sketches: np.ndarray | None = None
    digests: bytes = b""

    def add(
        self,
        digests: Sequence[bytes],
        sketches: np.ndarray,
        flags: Sequence[bool],
        test: NearTest,
        flag_rate: float,
    ) -> None:
        """Take in the client's next queries. `flag_rate` bounds the honest share of flags."""
        new = []
        for row, digest in enumerate(digests):
            if digest not in self.digests:
                self.digests = (self.digests + digest)[-_RETRIES_REMEMBERED * DIGEST_BYTES :]
                new.append(row)
        if len(new) < len(digests):
            sketches, flags = sketches[new], [flags[row] for row in new]
        for start in range(0, len(new), _QUERIES_AT_ONCE):
            part = slice(start, start + _QUERIES_AT_ONCE)
            for lags, flagged in zip(self._lags(sketches[part], test), flags[part], strict=True):
                self.count += 1
                chain = test.evidence(self.chain_evidence, lags) if lags else 0.0
                self.chain_evidence.append(chain)
                # Half of the evidence so far is bet on a flag, at the honest odds. The flag of a
                # near copy is no news, so it does not win.
                stake = (self.flag_evidence + start_weight(self.count)) / 2
                self.flag_evidence = stake + stake / flag_rate * (flagged and not lags)
                long_chain = chain > 0 and chain >= evidence_needed(self.count)
                if long_chain or self.flag_evidence * LEVEL >= 1:
                    self.rang = True
                    return
            del self.chain_evidence[: -test.window]

    def _lags(self, sketches: np.ndarray, test: NearTest) -> list[list[int]]:
        """Remember these queries, and say how many queries back each one's near ones are."""
        known = sketches if self.sketches is None else np.concatenate([self.sketches, sketches])
        self.sketches = known[-test.window :].copy()
        lags: list[list[int]] = [[] for _ in range(len(sketches))]
        before = len(known) - len(sketches)
        for pair in (sketches @ known.T > 1 - test.radius**2 / 2).ravel().nonzero()[0].tolist():
            row, column = divmod(pair, len(known))
            if 0 < (lag := before + row - column) <= test.window:
                lags[row].append(lag)
        return lags
