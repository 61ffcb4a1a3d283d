import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision.transforms.v2.functional import resize

from trapvine.core.errors import TrapvineError
from trapvine.data.images import read_image


def encode(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def test_every_kind_of_source_gives_the_same_pixels(tmp_path, noise):
    pixels = noise(6, 8, 3)
    image = Image.fromarray(pixels)
    image.save(tmp_path / "a.png")
    assert np.array_equal(read_image(pixels, (3, 6, 8)), pixels.transpose(2, 0, 1))
    for shape in [(3, 6, 8), (1, 6, 8), (3, 4, 4)]:
        for source in (tmp_path / "a.png", encode(image), image):
            assert np.array_equal(read_image(source, shape), read_image(pixels, shape))


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("CMYK", "TIFF"), ("P", "PNG")])
def test_colour_modes_equal_their_clean_form(noise, mode, kind):
    pixels = noise(6, 8, 3)
    image = Image.fromarray(pixels)
    stored = image.convert(mode)
    if mode == "P":  # Pillow's own palettes are lossy
        stored = Image.frombytes("P", image.size, bytes(range(48)))
        stored.putpalette(pixels.tobytes())
    assert read_image(encode(stored, kind), None).shape == (3, 6, 8)
    assert np.array_equal(read_image(encode(stored, kind), (3, 6, 8)), pixels.transpose(2, 0, 1))


@pytest.mark.parametrize("form", ["L", "LA", "P", "16 PNG", "16 TIFF", "16 PPM"])
def test_grey_modes_equal_their_clean_form(noise, form):
    pixels = noise(6, 8)
    if form.startswith("16"):
        stored = encode(Image.fromarray(pixels.astype(np.uint16) * 257), form[3:])
    else:
        stored = encode(Image.fromarray(pixels).convert(form))
    assert read_image(stored, None).shape == (1, 6, 8)
    assert np.array_equal(read_image(stored, (1, 6, 8)), [pixels])
    assert np.array_equal(read_image(stored, (3, 6, 8)), [pixels] * 3)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(noise, kind, orientation, turns):
    upright = noise(6, 8, 3)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = encode(Image.fromarray(np.rot90(upright, turns)), kind, exif=exif, lossless=True)
    assert read_image(stored, None).shape == (3, 6, 8)
    for source in (stored, Image.open(io.BytesIO(stored))):
        assert np.array_equal(read_image(source, (3, 6, 8)), upright.transpose(2, 0, 1))


def test_what_transparency_hides_stays_hidden(noise):
    pixels = noise(6, 8, 4)
    pixels[..., 3] = 0
    assert (read_image(encode(Image.fromarray(pixels)), (3, 6, 8)) == 255).all()


def test_resizing_agrees_with_torchvision(noise):
    pixels = noise(50, 70, 3)
    expected = resize(torch.from_numpy(pixels).permute(2, 0, 1).float(), [16, 24]).numpy()
    assert np.abs(read_image(pixels, (3, 16, 24)) - expected).max() <= 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "corrupt"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "not one of JPEG"),
        (encode(Image.effect_noise((64, 64), 50), "JPEG")[:-500], "truncated"),
        (b"P5 9000 9000 255 ", "9000 x 9000 pixels"),
        (b"P5 90000 90000 255 ", "exceeds limit"),
        (encode(Image.new("F", (4, 4)), "TIFF"), "8 or 16 bits"),
        (encode(Image.new("I", (4, 4)), "TIFF"), "8 or 16 bits"),
    ],
    ids=["empty", "postscript", "cut short", "large", "vast", "float", "32-bit"],
)
def test_a_bad_image_is_named(tmp_path, content, message):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(TrapvineError, match=rf"bad\.jpg.*{message}"):
        read_image(tmp_path / "bad.jpg", (3, 8, 8))
