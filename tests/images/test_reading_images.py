import io
import struct
import zlib

import pytest
from PIL import Image
from vision_models import shapes

from lmtui import LmtuiError, read_image
from lmtui.text import images

RED, WHITE = (255, 0, 0), (255, 255, 255)


def saved(image, name, **options):
    image.save(name, **options)
    return read_image(name)


def is_near(pixel, colour):
    return max(abs(a - b) for a, b in zip(pixel, colour, strict=True)) < 12


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "a.webp"])
def test_each_format_is_turned_as_its_exif_says(name):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera lay on its side
    image = saved(shapes().rotate(90, expand=True), name, exif=exif)
    assert (image.width, image.height) == image.pixels().size == (640, 480)
    assert is_near(image.pixels().getpixel((80, 80)), RED)
    assert is_near(Image.open(io.BytesIO(image.preview)).getpixel((16, 16)), RED)


@pytest.mark.parametrize(
    ("name", "mode", "clear", "options"),
    [
        ("a.png", "RGBA", (0, 0, 0, 0), {}),
        ("a.webp", "RGBA", (0, 0, 0, 0), {"lossless": True}),
        ("a.png", "LA", (0, 0), {}),
        ("a.png", "P", 0, {"transparency": 0}),
        ("a.png", "RGB", (0, 0, 0), {"transparency": (0, 0, 0)}),
    ],
)
def test_what_is_transparent_is_white_and_not_the_black_beneath(name, mode, clear, options):
    assert saved(Image.new(mode, (4, 4), clear), name, **options).pixels().getpixel((0, 0)) == WHITE


def test_unusual_colour_modes_keep_their_colour():
    assert saved(Image.new("I;16", (4, 4), 0x8080), "a.png").pixels().getpixel((0, 0)) == (128,) * 3
    printed = saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg")
    assert is_near(printed.pixels().getpixel((0, 0)), RED)


def test_an_image_is_known_by_its_bytes_whatever_its_name(tmp_path):
    assert saved(shapes(), "photo.png", format="JPEG").size == "640×480"
    saved(shapes(), "download", format="WEBP")
    (tmp_path / "notes.txt").write_text("RIFF")
    assert images.is_image("download") and not images.is_image("notes.txt")


def claiming(width, height):
    """A PNG whose header names a size that its few bytes do not fill."""
    data = read_image(shapes()).data
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"<html>Not found</html>", "is not a PNG, JPEG or WebP"),
        (lambda: b"GIF89a" + bytes(40), "is not a PNG, JPEG or WebP"),
        (lambda: read_image(shapes()).data[:900], "is a damaged image"),
        (lambda: b"\xff\xd8\xff" + bytes(40), "is a damaged image"),
        (lambda: claiming(9000, 8000), "is 9,000×8,000, and has more than the limit of 64 million"),
        (lambda: claiming(90000, 80000), "has more than the limit of 64 million"),
        (lambda: b"\x89PNG" + bytes(32_000_000), "is larger than an image's limit of 32 MB"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, make, told):
    (tmp_path / "a.png").write_bytes(make())
    with pytest.raises(LmtuiError, match=f"^a.png {told}"):
        read_image("a.png")


def test_too_many_images_are_refused_before_any_is_read():
    with pytest.raises(LmtuiError, match="can hold 32 images, and this one has 33"):
        images.read_images(["missing.png"] * 33)
