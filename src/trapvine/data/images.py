"""The one way to decode, convert and resize an image, in the workflow and in a guard."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import simplejpeg
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from trapvine.core.errors import TrapvineError

MAX_PIXELS = 64_000_000
# Pillow knows more formats, but hands some of them to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "PPM", "BMP", "GIF", "TIFF")
DEFAULT_DECODING: dict[str, Any] = {
    "bits": 16,
    "background": 255,
    "short_side": None,
    "resample": "bilinear",
}

Shape = tuple[int, int, int]
Picture = Path | str | bytes | Image.Image | np.ndarray
"""A file, its content, a PIL image, or a uint8 array (HW or HWC)."""
Decoding = Mapping[str, Any]
"""How a data set's files become its pixels. Any key may be absent.

- `bits`: how many of a 16-bit file's bits are used
- `background`: the grey level under transparency
- `short_side`: resize the shorter side to this and crop the centre, instead of stretching
- `resample`: Pillow's filter, "bilinear" or "bicubic"
"""

_SMALL_FILE_BYTES = 2**16
# Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def read_image(
    source: Picture, shape: Shape | None, decoding: Decoding | None = None, name: str | None = None
) -> np.ndarray:
    """The image as uint8 CHW: upright, opaque, and stretched to `shape` if there is one.

    `decoding` is a data set's. Errors call the image `name`, or by its path.
    """
    return convert(decode(source, name), shape, decoding)


def decode(source: Picture, name: str | None = None) -> np.ndarray:
    """The upright pixels as stored: HWC, uint8 or uint16, grey or RGB, and perhaps with alpha."""
    name = name or (str(source) if isinstance(source, Path | str) else "the image")
    try:
        if isinstance(source, np.ndarray):
            _check_size(*source.shape[:2])
            return np.atleast_3d(source)
        if isinstance(source, Image.Image):
            # Pillow misreads some files by itself, so one that is still open is read here.
            file = getattr(source, "fp", None) if getattr(source, "tile", None) else None
            if file and source.format in ("PNG", "TIFF") and not source.tell():
                return _decode_file(file)
            return _pixels(source)
        with io.BytesIO(source) if isinstance(source, bytes) else io.FileIO(source) as file:
            start = file.read(_SMALL_FILE_BYTES)
            if len(start) == _SMALL_FILE_BYTES:
                return _decode_file(io.BufferedReader(file))
        pixels = _decode_small_jpeg(start)
        return _decode_file(io.BytesIO(start)) if pixels is None else pixels
    except UnidentifiedImageError as error:
        raise TrapvineError(
            f"Cannot read {name}: it is corrupt, or not one of {', '.join(FORMATS)}. "
            "Convert, replace or remove it."
        ) from error
    except Exception as error:  # on a corrupt file, Pillow's decoders raise errors of any type
        raise TrapvineError(f"Cannot read {name}: {error}. Replace or remove it.") from error


def convert(pixels: np.ndarray, shape: Shape | None, decoding: Decoding | None) -> np.ndarray:
    """What `decode` gave, as uint8 CHW."""
    if needs_decoding(pixels):
        pixels = _opaque_bytes(pixels, {**DEFAULT_DECODING, **(decoding or {})})
    elif has_alpha(pixels):
        pixels = pixels[..., :-1]
    if shape and shape != (pixels.shape[2], *pixels.shape[:2]):
        image = _as_pillow(pixels)
        if shape[0] != pixels.shape[2]:
            image = image.convert("L" if shape[0] == 1 else "RGB")
        if shape[1:] != pixels.shape[:2]:
            image = _resized(image, *shape[1:], {**DEFAULT_DECODING, **(decoding or {})})
        pixels = np.atleast_3d(np.asarray(image))
    return pixels.transpose(2, 0, 1)


def needs_decoding(pixels: np.ndarray) -> bool:
    """Whether these pixels have 16 bits or transparency, so that a `Decoding` applies to them."""
    return pixels.itemsize > 1 or bool(has_alpha(pixels) and pixels[..., -1].min() < 255)


def has_alpha(pixels: np.ndarray) -> bool:
    return pixels.shape[2] in (2, 4)


def is_image(file: Path) -> bool:
    """Whether the file starts as an image does, whatever its name."""
    if not file.is_file():
        return False
    try:
        Image.open(file, formats=FORMATS).close()
    except UnidentifiedImageError:
        return False
    except Exception:  # it may be one, and reading it will say what is wrong
        return True
    return True


def through_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    """A uint8 image (CHW) after saving and loading."""
    file = io.BytesIO()
    _as_pillow(image.transpose(1, 2, 0)).save(file, "JPEG", quality=quality)
    return read_image(file.getvalue(), None)


def _decode_small_jpeg(content: bytes) -> np.ndarray | None:
    """Pillow's pixels from the same libjpeg-turbo, without Pillow's cost for each file."""
    if not content.startswith(b"\xff\xd8") or b"Exif" in content or b"Orientation" in content:
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
        _check_size(height, width)
        if colours not in ("Gray", "YCbCr"):
            return None
        return simplejpeg.decode_jpeg(content, "GRAY" if colours == "Gray" else "RGB")
    except ValueError:  # Pillow forgives more, or says what is wrong
        return None


def _decode_file(file: IO[bytes]) -> np.ndarray:
    # Given a path, Pillow maps some TIFF files into memory and then turns them wrongly.
    def opened() -> ImageFile.ImageFile:
        return Image.open(file, formats=FORMATS)

    image = opened()
    raw_mode = _raw_mode(image.tile[0]) if image.tile else ""
    if raw_mode == "LA;16B":  # its four bytes are read as four channels
        return _pixels(_with_raw_mode(image, "RGBA")).view(">u2").astype(np.uint16)
    if deep := _DEEP_COLOUR.fullmatch(raw_mode):
        high = _pixels(image).astype(np.uint16)
        return high << 8 | _pixels(_with_raw_mode(opened(), deep[1] + _OTHER_BYTE_ORDER[deep[2]]))
    return _pixels(image)


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _with_raw_mode(image: ImageFile.ImageFile, mode: str) -> Image.Image:
    image.tile = [
        tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
        for tile in image.tile
    ]
    return image


def _pixels(image: Image.Image) -> np.ndarray:
    _check_size(image.height, image.width)
    deep = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    image.load()
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    if deep:
        return np.asarray(image).astype(np.uint16)[..., None]
    if image.mode in ("I", "F"):
        raise ValueError("its pixels are not unsigned integers of 8 or 16 bits")
    if image.mode == "P":
        palette = image.getpalette() or []
        grey = palette[0::3] == palette[1::3] == palette[2::3]
    else:
        grey = Image.getmodebase(image.mode) == "L"
    mode = ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
    if image.mode != mode:
        image = image.convert(mode)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


def _opaque_bytes(pixels: np.ndarray, decoding: Decoding) -> np.ndarray:
    colour = pixels[..., :-1] if has_alpha(pixels) else pixels
    if pixels.itemsize > 1:
        colour = np.minimum(colour >> (decoding["bits"] - 8), 255).astype(np.uint8)
    if not has_alpha(pixels):
        return colour
    alpha = pixels[..., -1:]
    if alpha.max() > 255:  # a 16-bit file that holds 0 to 255 does so in every channel
        alpha = alpha >> 8
    alpha = alpha.astype(np.uint16)
    return ((colour * alpha + decoding["background"] * (255 - alpha) + 127) // 255).astype(np.uint8)


def _resized(image: Image.Image, height: int, width: int, decoding: Decoding) -> Image.Image:
    def centre(own: int, wanted: int) -> tuple[float, float]:
        """The span that torchvision's `Resize` and `CenterCrop` keep of one side."""
        scaled = decoding["short_side"] * own // min(image.size)
        start = round((scaled - wanted) / 2)
        return start * own / scaled, min((start + wanted) * own / scaled, own)

    box = None
    if decoding["short_side"]:
        (left, right), (top, bottom) = centre(image.width, width), centre(image.height, height)
        box = (left, top, right, bottom)
    return image.resize((width, height), Image.Resampling[decoding["resample"].upper()], box)


def _as_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _check_size(height: int, width: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it has {width} x {height} pixels, and the limit is {MAX_PIXELS:,}")
