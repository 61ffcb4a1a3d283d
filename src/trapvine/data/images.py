"""The one way to decode, convert and resize an image, in the workflow and in a guard."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from trapvine.core.errors import TrapvineError

MAX_PIXELS = 64_000_000
# Pillow knows more formats, but hands some of them to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "PPM", "BMP", "GIF", "TIFF")
_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .ppm .pgm .pbm .pnm .bmp .gif .tif .tiff"
_UNREADABLE = ".heic .heif .avif .jp2 .jxl .dcm .tga"
# Images in other formats count too, so that they are refused and not skipped as stray files.
SUFFIXES = (*_READABLE.split(), *_UNREADABLE.split())

Shape = tuple[int, int, int]
Picture = Path | bytes | Image.Image | np.ndarray
"""A file, its content, a PIL image, or a uint8 array (HW or HWC)."""


def read_image(source: Picture, shape: Shape | None, name: str | None = None) -> np.ndarray:
    """The image as uint8 CHW: upright, on white, and stretched to `shape` if there is one.

    Errors call it `name`, or by its path.
    """
    if shape and isinstance(source, np.ndarray) and source.dtype == np.uint8:
        pixels = np.atleast_3d(source).transpose(2, 0, 1)
        if pixels.shape == shape:
            return pixels
    with _opened(source, name) as image:
        channels, height, width = shape or _own_shape(image)
        deep = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
        # Pillow copies an image even where a step changes nothing, which small ones feel.
        image.load()
        if image.getexif():
            image = ImageOps.exif_transpose(image)
        if deep:  # Pillow's own conversion clips at 255, where it should scale
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("its pixels are not unsigned integers of 8 or 16 bits")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        if image.mode != (mode := "L" if channels == 1 else "RGB"):
            image = image.convert(mode)
        if image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        return (
            np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1).transpose(2, 0, 1)
        )


def through_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    """A uint8 image (CHW) after saving and loading."""
    file = io.BytesIO()
    with _opened(image.transpose(1, 2, 0), None) as picture:
        picture.save(file, "JPEG", quality=quality)
    return np.atleast_3d(np.asarray(Image.open(file))).transpose(2, 0, 1)


def natural_shape(source: Picture, name: str | None = None) -> Shape:
    """The shape at which `read_image` would lose nothing, read from the header alone."""
    with _opened(source, name) as image:
        return _own_shape(image)


def _own_shape(image: Image.Image) -> Shape:
    width, height = image.size
    # Asking a PNG for EXIF that its header lacks would decode all of it.
    if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
        width, height = height, width
    if image.mode == "P":
        palette = image.getpalette() or []
        grey = palette[0::3] == palette[1::3] == palette[2::3]
    else:
        grey = Image.getmodebase(image.mode) == "L"
    return 1 if grey else 3, height, width


@contextmanager
def _opened(source: Picture, name: str | None) -> Iterator[Image.Image]:
    name = name or (str(source) if isinstance(source, Path) else "the image")
    try:
        if isinstance(source, np.ndarray):
            source = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
        if isinstance(source, Image.Image):
            yield _within_limit(source)
        else:
            file = io.BytesIO(source) if isinstance(source, bytes) else source
            with Image.open(file, formats=FORMATS) as image:
                yield _within_limit(image)
    except UnidentifiedImageError as error:
        raise TrapvineError(
            f"Cannot read {name}: it is corrupt, or not one of {', '.join(FORMATS)}. "
            "Convert, replace or remove it."
        ) from error
    except Exception as error:  # on a corrupt file, Pillow's decoders raise errors of any type
        raise TrapvineError(f"Cannot read {name}: {error}. Replace or remove it.") from error


def _within_limit(image: Image.Image) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(
            f"it has {image.width} x {image.height} pixels, and the limit is {MAX_PIXELS:,}"
        )
    return image
