"""Blacklight (Li et al. 2022), the monitor's peer, with one history for each client."""

from collections import Counter, defaultdict

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

_STEP, _KEPT, _SHARED = 50, 50, 25


class Blacklight:
    def __init__(self, shape: tuple[int, int, int]) -> None:
        channels, height, width = shape
        rng = np.random.default_rng(0)
        self._salt = rng.uniform(0, 255, (height, width, channels))
        # A keyed multilinear hash stands in for SHA. Short runs of a grey digit are often alike.
        self._key = rng.integers(2**64, size=50 if channels == 1 else 20, dtype=np.uint64)

    def rings(self, images: Tensor) -> bool:
        """Whether one of these queries shares over half of its hashes with an earlier one."""
        senders = defaultdict[int, list[int]](list)
        for number, image in enumerate(images.movedim(1, -1).numpy()):
            levels = ((255 * image + self._salt) % 255 // _STEP).astype(np.uint64).ravel()
            hashes = np.unique(sliding_window_view(levels, len(self._key)) @ self._key)
            earlier = [senders[value] for value in hashes[-_KEPT:].tolist()]
            shared = Counter(sender for each in earlier for sender in each)
            if max(shared.values(), default=0) > _SHARED:
                return True
            for each in earlier:
                each.append(number)
        return False
