import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision.transforms import v2

from trapvine.config.data import DataSource, ModelInput
from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset
from trapvine.data.images import read_image
from trapvine.data.prepare import prepare


def deep_png(pixels):
    """A 16-bit PNG of one to four channels, which Pillow cannot write."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    height, width, channels = pixels.shape
    header = struct.pack(">2I5B", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.fixture
def save(root):
    def save(images):
        paths = [root / "ab"[2 * n // len(images)] / f"{n:03}.png" for n in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            path.parent.mkdir(exist_ok=True)
            if image.dtype == np.uint16:
                path.write_bytes(deep_png(image))
            else:
                Image.fromarray(image).save(path)
        return paths

    return save


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_files_equal_their_8_bit_form(noise, save, load, bits, channels):
    clean = noise(6, 5, 7, 1 if channels < 3 else 3)
    clean[0] //= 32  # one scale for all, so a dark image stays dark
    stored = clean.astype(np.uint16) << (bits - 8)
    if channels in (2, 4):
        stored = np.concatenate([stored, np.full((6, 5, 7, 1), 65535, np.uint16)], axis=3)
    paths = save(stored)
    data = load()
    assert np.array_equal(data.images, clean.transpose(0, 3, 1, 2))
    with Image.open(paths[0]) as opened:
        for source in (paths[0], paths[0].read_bytes(), opened):
            assert np.array_equal(read_image(source, data.shape, data.decoding), data.images[0])


def test_a_saturated_pixel_or_one_bright_file_does_not_darken_the_rest(noise, save, load):
    clean = noise(30, 5, 7, 1)
    clean[:, 0, 0] = 255
    stored = clean.astype(np.uint16) << 4
    stored[:, 0, 0], stored[-1], clean[-1] = 65535, 60000, 255
    save(stored)
    assert np.array_equal(load().images, clean.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(("inks", "background"), [((0,), 255), ((255,), 0), ((0, 255), 128)])
def test_a_drawing_stays_visible(noise, save, load, inks, background):
    strokes = noise(6, 5, 7) > 128
    ink = np.resize(inks, 6)[:, None, None] * np.ones((5, 7), int)
    save(np.stack([ink, ink, ink, 255 * strokes], axis=3).astype(np.uint8))
    data = load()
    assert data.decoding["background"] == background
    assert np.array_equal(data.images[:, 0], np.where(strokes, ink, background))


def test_images_that_are_all_alike_are_refused(noise, save, load):
    save(noise(10, 5, 7) // 128)
    with pytest.raises(TrapvineError, match="are all alike"):
        load()
    save(noise(10, 5, 7) * (np.arange(10) == 0)[:, None, None])
    with pytest.raises(TrapvineError, match="9 of 10 have the same pixels as a/001"):
        load()


@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (8, 3)])
def test_a_turned_grey_tiff_is_read_by_its_path(tmp_path, noise, orientation, turns):
    upright, path = noise(6, 9), tmp_path / "scan.tif"
    tags = {ExifTags.Base.Orientation: orientation}
    Image.fromarray(np.rot90(upright, turns)).save(path, tiffinfo=tags)
    with Image.open(path) as opened:
        for source in (path, path.read_bytes(), opened):
            assert np.array_equal(read_image(source, None), [upright])


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(
    "options", [{"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"quality": 30}]
)
def test_jpeg_files_have_pillows_pixels(tmp_path, noise, mode, options):
    Image.fromarray(noise(21, 35, 3)).convert(mode).save(tmp_path / "a.jpg", **options)
    with Image.open(tmp_path / "a.jpg") as image:
        expected = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
    assert np.array_equal(read_image(tmp_path / "a.jpg", (3, 21, 35)), expected)


def test_a_supplied_models_crop_agrees_with_torchvision(tmp_path, root, noise, save):
    photos = noise(2, 150, 210, 3)
    paths = save(photos)
    prepare("mine", DataSource(), root, 0, tmp_path / "out", ModelInput((28, 28), 32))
    data = Dataset.open(tmp_path / "out")
    resized = v2.Resize(32)(torch.from_numpy(photos).permute(0, 3, 1, 2).float())
    assert np.abs(data.images - v2.CenterCrop(28)(resized).numpy()).max() <= 1.5
    assert np.array_equal(read_image(paths[0], data.shape, data.decoding), data.images[0])
