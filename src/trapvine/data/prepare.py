"""Turn any source into the one data set format."""

import itertools
import logging
import math
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from trapvine.config.catalogue import BUILT_IN
from trapvine.config.data import DataSource
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import progress
from trapvine.data.dataset import SPLITS, write_description, write_images
from trapvine.data.delivered import Delivered, Named
from trapvine.data.images import Decoding, Shape, convert, decode
from trapvine.data.splits import apply_limit, assign_splits
from trapvine.data.survey import Survey

_BATCH_BYTES = 2**20
# On smaller images, threads lose more to the interpreter lock than they gain.
_THREADED_FROM_PIXELS = 200 * 200
_ALIKE_WITHIN_LEVELS = 3

log = logging.getLogger("trapvine")


def prepare(name: str, source: DataSource, root: Path | None, seed: int, folder: Path) -> None:
    """Write the data at `root` (None for the digits) as a data set in `folder`."""
    delivered = Delivered.open(root, _with_defaults(name, source))
    delivered.require_labels()
    for part in delivered.parts:
        if source.group and part.split == "train" and part.groups is None and not part.unlisted:
            raise TrapvineError(
                f"{part.origin} has no column or key `{source.group}`. Correct or remove `group`."
            )
    rows = delivered.rows[delivered.rows["label"] >= 0].drop(columns="file").assign(poisoned=False)
    if unlabelled := len(delivered) - len(rows):
        log.warning("Left out %s images that have no label.", f"{unlabelled:,}")
    rows = apply_limit(rows, source.limit, seed)

    with artifacts.atomic(folder) as temporary:
        reader = _Reader(delivered, rows.index.to_numpy(), _with_defaults(name, source))
        pixels_hash = reader.write(temporary)
        rows.insert(1, "split", assign_splits(rows, source, seed))
        shape, decoding = reader.format
        decoding = delivered.parts[0].decoding or decoding
        write_description(temporary, pixels_hash, shape, rows, delivered.classes, decoding, None)
    counts = ", ".join(f"{(rows['split'] == split).sum():,} {split}" for split in SPLITS)
    log.info("%s: %d classes, %s, at %d x %d x %d", name, len(delivered.classes), counts, *shape)


def _with_defaults(name: str, source: DataSource) -> DataSource:
    if name not in BUILT_IN:
        return source
    usual = BUILT_IN[name]
    defaults = {"channels": usual.shape[0], "size": usual.shape[1:], "group": usual.group}
    return source.model_copy(update={k: getattr(source, k) or v for k, v in defaults.items()})


class _FormatChanged(Exception):
    """An image needs another shape or decoding than those before it were given."""


class _Reader:
    """Decodes the images in one pass, and starts again if one of them changes the format."""

    def __init__(self, delivered: Delivered, positions: np.ndarray, source: DataSource) -> None:
        self.delivered, self.positions, self.source = delivered, positions, source
        self.survey = Survey()
        first = decode(*next(delivered.pictures(positions[:1])))
        self.survey.add(first)
        large = math.prod(first.shape[:2]) >= _THREADED_FROM_PIXELS
        self.threads = int(os.environ.get("OMP_NUM_THREADS") or 1) if large else 1

    @property
    def format(self) -> tuple[Shape, Decoding]:
        channels, height, width = self.survey.shape
        shape = (self.source.channels or channels, *(self.source.size or (height, width)))
        return shape, self.survey.decoding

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
            if self.survey.resized and not self.source.size:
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
        with ThreadPoolExecutor(self.threads) as pool:
            each = pool.map if self.threads > 1 else map
            while images := list(each(read, itertools.islice(counted, size))):
                if self.format != (shape, decoding):
                    raise _FormatChanged
                batch = np.array(images, order="C")
                darkest = np.minimum(darkest, batch.min(axis=0))
                lightest = np.maximum(lightest, batch.max(axis=0))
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
