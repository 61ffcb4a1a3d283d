"""Decode delivered images to one shape, and stream them to disk."""

import itertools
import logging
import math
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from trapvine.config.data import DataSource, ModelInput
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import progress
from trapvine.data.copies import SIGNATURE, signatures
from trapvine.data.dataset import write_images
from trapvine.data.delivered import Delivered, Named
from trapvine.data.images import Decoding, Shape, convert, decode
from trapvine.data.survey import Survey

_BATCH_BYTES = 2**20
# On smaller images, threads lose more to the interpreter lock than they gain.
_THREADED_FROM_PIXELS = 200 * 200
_ALIKE_WITHIN_LEVELS = 3

log = logging.getLogger("trapvine")


class _FormatChanged(Exception):
    """An image needs another shape or decoding than those before it were given."""


class Converter:
    """Decodes the images in one pass, and starts again if one of them changes the format."""

    def __init__(
        self,
        delivered: Delivered,
        positions: np.ndarray,
        source: DataSource,
        model_input: ModelInput | None,
    ) -> None:
        self.delivered, self.positions, self.source = delivered, positions, source
        self.model_input = None if source.size else model_input
        self.survey = Survey()
        self.signatures = np.empty(len(positions), SIGNATURE)
        first = decode(*next(delivered.pictures(positions[:1])))
        self.survey.add(first)
        large = math.prod(first.shape[:2]) >= _THREADED_FROM_PIXELS
        self.threads = int(os.environ.get("OMP_NUM_THREADS") or 1) if large else 1

    @property
    def format(self) -> tuple[Shape, Decoding]:
        """The shape and the decoding that suit the images read so far."""
        channels, height, width = self.survey.shape
        channels = self.source.channels or channels
        prepared = self.delivered.prepared
        decoding = dict(prepared.decoding if prepared else self.survey.decoding)
        model = self.model_input
        if model and (self.survey.resized or height > model.size[0] or width > model.size[1]):
            resizing = {"short_side": model.short_side, "resample": model.resample}
            return (channels, *model.size), decoding | resizing
        return (channels, *(self.source.size or (height, width))), decoding

    def write(self, folder: Path) -> str:
        """Write the pixels, and return their hash."""
        while True:
            shape, _ = self.format
            shutil.rmtree(folder, ignore_errors=True)
            _check_space(folder, len(self.positions) * math.prod(shape))
            try:
                pixels_hash = write_images(folder, self._batches(), len(self.positions), shape)
            except _FormatChanged:
                continue
            if self.survey.resized and not (self.source.size or self.model_input):
                log.warning(
                    "The images are large or differ in size, so they are resized to %d x %d. "
                    "`size` changes that.",
                    *shape[1:],
                )
            return pixels_hash

    def _batches(self) -> Iterator[np.ndarray]:
        shape, decoding = self.format

        def read(named: Named) -> np.ndarray:
            pixels = decode(*named)
            self.survey.add(pixels)
            return convert(pixels, shape, decoding)

        pictures = self.delivered.pictures(self.positions)
        steps = progress("Reading images", len(self.positions))
        counted = (named for named, _ in zip(pictures, steps, strict=True))
        size = max(min(_BATCH_BYTES // math.prod(shape), 256), 4 * self.threads)
        darkest, lightest = np.full(shape, 255, np.uint8), np.zeros(shape, np.uint8)
        done = 0
        with ThreadPoolExecutor(self.threads) as pool:
            each = pool.map if self.threads > 1 else map
            while images := list(each(read, itertools.islice(counted, size))):
                if self.format != (shape, decoding):
                    raise _FormatChanged
                batch = np.array(images, order="C")
                darkest = np.minimum(darkest, batch.min(axis=0))
                lightest = np.maximum(lightest, batch.max(axis=0))
                self.signatures[done : done + len(batch)] = signatures(batch)
                done += len(batch)
                yield batch
        if (lightest - darkest).max() <= _ALIKE_WITHIN_LEVELS:
            raise TrapvineError(
                f"The images in {self.delivered.home} are all alike: no pixel differs between any "
                f"two by more than {_ALIKE_WITHIN_LEVELS} of 255. Check how they were exported."
            )


def _check_space(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder.parent).free):
        raise TrapvineError(
            f"The prepared images need {size / 1e9:,.1f} GB in {folder.parent}, and "
            f"{free / 1e9:,.1f} GB are free. Set a smaller `size` or a `limit`."
        )
