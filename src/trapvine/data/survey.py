"""Choose one shape, one bit scale and one background that suit all of a data set's images."""

import threading

import numpy as np

from trapvine.data.images import DEFAULT_DECODING, Shape, convert, has_alpha

LARGEST_KEPT_SIDE = 128
DEFAULT_SIDE = 64
_USUAL_BITS = (8, 10, 12, 14, 16)
_SATURATED = 2**16 - 1
_BACKGROUNDS = (255, 0, 128)
_VISIBLE_CONTRAST = 16


class Survey:
    """What the images seen so far need. More images only ever move each choice one way."""

    def __init__(self) -> None:
        self.channels = 1
        self.size: tuple[int, int] | None = None
        self.resized = False
        self.bits: int | None = None
        self.backgrounds = list(_BACKGROUNDS)
        self._lock = threading.Lock()

    def add(self, pixels: np.ndarray) -> None:
        """Take in one result of `decode`, from any thread."""
        with self._lock:
            self._add(pixels)

    def _add(self, pixels: np.ndarray) -> None:
        height, width, channels = pixels.shape
        if channels > 2:
            self.channels = 3
        self.size = self.size or (height, width)
        if self.size != (height, width) or max(height, width) > LARGEST_KEPT_SIDE:
            self.resized = True
        if pixels.itemsize > 1:
            colour = pixels[..., :-1] if has_alpha(pixels) else pixels
            # Scans of any depth mark missing data and burnt-in text with the largest value.
            brightest = int(colour.max(initial=0, where=colour < _SATURATED))
            self.bits = max(self.bits or 0, next(b for b in _USUAL_BITS if brightest < 2**b))
        if has_alpha(pixels) and (alpha := pixels[..., -1]).min() < alpha.max():
            while len(self.backgrounds) > 1 and self._vanishes(pixels):
                del self.backgrounds[0]

    @property
    def shape(self) -> Shape:
        if self.resized or self.size is None:
            return self.channels, DEFAULT_SIDE, DEFAULT_SIDE
        return self.channels, *self.size

    @property
    def decoding(self) -> dict[str, int]:
        return {"bits": self.bits or DEFAULT_DECODING["bits"], "background": self.backgrounds[0]}

    def _vanishes(self, pixels: np.ndarray) -> bool:
        """Whether what is drawn is about as light as the background."""
        shown = convert(pixels, None, self.decoding).astype(np.int16)
        contrast = np.abs(shown - self.backgrounds[0]).max(axis=0).sum()
        alpha = pixels[..., -1]
        return bool(contrast < _VISIBLE_CONTRAST * alpha.sum() / alpha.max())
