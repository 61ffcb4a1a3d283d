"""Choose one bit scale and one background that suit a data set's images."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from trapvine.data.images import DEFAULT_DECODING, convert, has_alpha

_USUAL_BITS = (8, 10, 12, 14, 16)
_SATURATED = 2**16 - 1
_MOST_IMAGES, _SPARE_BITS = 0.9, 2
_BACKGROUNDS = (255, 0, 128)
_VISIBLE_CONTRAST = 16


def choose_decoding(images: Iterable[np.ndarray]) -> dict[str, int] | None:
    """The decoding for these results of `decode`, or None if there are none."""
    depths: list[int] = []
    vanished = Counter[int]()
    seen = False
    for pixels in images:
        seen, bits = True, 8
        if pixels.itemsize > 1:
            depths.append(bits := _bits_used(pixels))
        if has_alpha(pixels):
            vanished.update(grey for grey in _BACKGROUNDS if _vanishes(pixels, bits, grey))
    if not seen:
        return None
    bits = max(depths, default=DEFAULT_DECODING["bits"])
    # A few far brighter images are clipped, so that they do not leave the rest almost black.
    usual = int(np.quantile(depths or [bits], _MOST_IMAGES, method="higher"))
    if bits > usual + _SPARE_BITS:
        bits = usual
    return {"bits": bits, "background": min(_BACKGROUNDS, key=vanished.__getitem__)}


def _bits_used(pixels: np.ndarray) -> int:
    colour = pixels[..., :-1] if has_alpha(pixels) else pixels
    # Scans of any depth mark missing data and burnt-in text with the largest value.
    brightest = int(colour.max(initial=0, where=colour < _SATURATED))
    return next(bits for bits in _USUAL_BITS if brightest < 2**bits)


def _vanishes(pixels: np.ndarray, bits: int, background: int) -> bool:
    """Whether what is drawn is about as light as the background."""
    shown = convert(pixels, None, {"bits": bits, "background": background}).astype(np.int16)
    contrast = np.abs(shown - background).max(axis=0).sum()
    alpha = pixels[..., -1]
    return bool(contrast < _VISIBLE_CONTRAST * alpha.sum() / max(int(alpha.max()), 1))
