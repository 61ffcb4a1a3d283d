"""Decode delivered images to one shape, and stream them to disk."""

import itertools
import math
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from trapvine.config.data import DataSource, ModelInput
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log, progress
from trapvine.data.copies import SIGNATURE, signatures
from trapvine.data.dataset import write_images
from trapvine.data.delivered import Delivered, Named
from trapvine.data.images import Decoding, Shape, convert, decode, needs_decoding
from trapvine.data.scenes import THUMBNAIL_VALUES, thumbnails

LARGEST_KEPT_SIDE = 128
DEFAULT_SIDE = 64
_BATCH_BYTES, _BATCH_IMAGES = 2**20, 256
# On smaller images, threads lose more to the interpreter lock than they gain.
_THREADED_FROM_PIXELS = 200 * 200
_ALIKE_WITHIN_LEVELS = 3


class _FormatChanged(Exception):
    """An image needs another shape or decoding than those before it were given."""


class Converter:
    """Reads the images in one pass, and starts again if one of them changes the format.

    That is quicker than a first pass over their headers: opening a small file costs as much as
    decoding it.
    """

    def __init__(
        self,
        delivered: Delivered,
        positions: np.ndarray,
        source: DataSource,
        model_input: ModelInput | None,
    ) -> None:
        self.delivered, self.positions, self.source = delivered, positions, source
        self.model_input = None if source.size else model_input
        self.signatures = np.empty(len(positions), SIGNATURE)
        self.thumbnails = np.empty((len(positions), THUMBNAIL_VALUES), np.float16)
        first = decode(*next(delivered.pictures(positions[:1])))
        self._size: tuple[int, int] = first.shape[:2]
        self._resized = max(self._size) > LARGEST_KEPT_SIDE
        self._colour = False
        self._needs_decoding = delivered.prepared is not None  # its decoding is passed on
        self._note(first)
        large = math.prod(self._size) >= _THREADED_FROM_PIXELS
        self._threads = int(os.environ.get("OMP_NUM_THREADS") or 1) if large else 1

    @property
    def format(self) -> tuple[Shape, Decoding]:
        """The shape and the decoding that suit the images read so far."""
        channels = self.source.channels or (3 if self._colour else 1)
        decoding = dict(self.delivered.decoding if self._needs_decoding else {})
        size, model = self._size, self.model_input
        if model and (self._resized or size[0] > model.size[0] or size[1] > model.size[1]):
            resizing = {"short_side": model.short_side, "resample": model.resample}
            return (channels, *model.size), decoding | resizing
        if self.source.size and self.source.fit == "crop":
            decoding["short_side"] = self.source.size[0]
        size = (DEFAULT_SIDE, DEFAULT_SIDE) if self._resized else size
        return (channels, *(self.source.size or size)), decoding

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
            if self._resized and not (self.source.size or self.model_input):
                log.warning(
                    "The images are large or differ in size, so they are resized to %d x %d. "
                    "`size` changes that.",
                    *shape[1:],
                )
            return pixels_hash

    def _note(self, pixels: np.ndarray) -> None:
        """Any thread may call this, since it only ever sets flags."""
        if pixels.shape[:2] != self._size:
            self._resized = True
        if pixels.shape[2] > 2:
            self._colour = True
        if needs_decoding(pixels):
            self._needs_decoding = True

    def _batches(self) -> Iterator[np.ndarray]:
        shape, decoding = self.format

        def read(named: Named) -> np.ndarray:
            self._note(pixels := decode(*named))
            return convert(pixels, shape, decoding)

        pictures = self.delivered.pictures(self.positions)
        steps = progress("Reading images", len(self.positions))
        counted = (named for named, _ in zip(pictures, steps, strict=True))
        size = max(min(_BATCH_BYTES // math.prod(shape), _BATCH_IMAGES), 4 * self._threads)
        darkest, lightest = np.full(shape, 255, np.uint8), np.zeros(shape, np.uint8)
        done, alike = 0, True
        with ThreadPoolExecutor(self._threads) as pool:
            each = pool.map if self._threads > 1 else map
            while images := list(each(read, itertools.islice(counted, size))):
                if self.format != (shape, decoding):
                    raise _FormatChanged
                batch = np.array(images, order="C")
                if alike:
                    darkest = np.minimum(darkest, batch.min(axis=0))
                    lightest = np.maximum(lightest, batch.max(axis=0))
                    alike = (lightest - darkest).max() <= _ALIKE_WITHIN_LEVELS
                self.signatures[done : done + len(batch)] = signatures(batch)
                self.thumbnails[done : done + len(batch)] = thumbnails(batch)
                done += len(batch)
                yield batch
        if alike:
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
