"""Images that go into a prompt. Pillow is imported only once there is one."""

import io
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, Union

from msgspec import Struct, structs

from lmtui.util.errors import LmtuiError, shortened
from lmtui.util.files import STDIN, user_path

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_MEGABYTES = 32
MAX_MEGAPIXELS = 64
MAX_IMAGES = 32
"""In one prompt."""

_FORMATS = ("PNG", "JPEG", "WEBP")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".avif")
"""Some cannot be read, and are listed so that the message about them is one about images."""
_PREVIEW_PIXELS = 128


class Box(NamedTuple):
    """A rectangle, as shares of an upright image's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    def in_pixels(self, width: int, height: int) -> tuple[int, int, int, int]:
        left, right = round(self.left * width), round(self.right * width)
        return left, round(self.top * height), right, round(self.bottom * height)


WHOLE = Box(0.0, 0.0, 1.0, 1.0)


class ImageFile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An image. It holds the file's bytes, so nothing that later happens on disk can change a
    prompt."""

    name: str
    width: int
    height: int
    """In pixels, once it is upright."""
    data: bytes
    preview: bytes
    """A small upright PNG, to draw in a terminal."""
    tiled: bool = True
    """False keeps a processor from cutting it into tiles, which is quicker and shows less."""
    covered: tuple[Box, ...] = ()
    """What the model sees as flat grey."""

    def __repr__(self) -> str:
        return f"ImageFile({self.name!r}, {self.size})"

    @property
    def size(self) -> str:
        return f"{self.width}×{self.height}"

    def pixels(self) -> "Image":
        """Returns the image upright and in RGB, with nothing covered."""
        return _decoded(self.name, self.data)


ImageSource = Union[str, Path, ImageFile, "Image"]


class Placeholders(Protocol):
    """How a model's prompt makes room for an image."""

    @property
    def marker(self) -> str:
        """What a chat template writes for one."""

    def expansion(self, image: ImageFile) -> str:
        """Returns the control tokens that take the marker's place."""


def read_image(source: ImageSource, *, tiled: bool = True) -> ImageFile:
    """Reads a PNG, JPEG or WebP file, or one of Pillow's images. `-` is standard input."""
    if isinstance(source, ImageFile):
        return source if tiled else structs.replace(source, tiled=False)
    if isinstance(source, str | Path):
        name = "Standard input" if Path(source) == STDIN else str(source)
        data = _read_bytes(name, user_path(source))
    elif hasattr(source, "getbands"):
        _check_pixels("The image", *source.size)
        name, data = "image", _as_png(_in_rgb(source))
    else:
        raise LmtuiError(f"Give an image as a path or as a PIL image, not {type(source).__name__}.")
    return image_from_bytes(name, data, tiled=tiled)


def image_from_bytes(name: str, data: bytes, *, tiled: bool = True) -> ImageFile:
    if len(data) > MAX_MEGABYTES * 1_000_000:
        raise LmtuiError(
            f"{name} is larger than an image's limit of {MAX_MEGABYTES} MB. Scale it down."
        )
    pixels = _decoded(name, data)
    width, height = pixels.size
    pixels.thumbnail((_PREVIEW_PIXELS, _PREVIEW_PIXELS))
    return ImageFile(
        name=name, width=width, height=height, data=data, preview=_as_png(pixels), tiled=tiled
    )


def read_images(
    sources: ImageSource | Iterable[ImageSource], *, tiled: bool = True
) -> tuple[ImageFile, ...]:
    is_several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
    listed: list[ImageSource] = list(sources) if is_several else [sources]  # type: ignore[arg-type, list-item]
    check_count(len(listed))
    return tuple(read_image(each, tiled=tiled) for each in listed)


def expanded(text: str, images: Sequence[ImageFile], vision: Placeholders) -> str:
    """Replaces each marker in `text` by the tokens of an image."""
    first, *rest = text.split(vision.marker)
    if len(rest) != len(images):
        raise LmtuiError(
            f"The prompt has {len(rest)} of the marker {vision.marker} for {len(images)} images. "
            "Type none yourself. If the chat template writes none, use raw mode (--raw)."
        )
    pairs = zip(images, rest, strict=True)
    return first + "".join(vision.expansion(image) + after for image, after in pairs)


def check_count(images: int) -> None:
    if images > MAX_IMAGES:
        raise LmtuiError(f"A prompt can hold {MAX_IMAGES} images, and this one has {images:,}.")


def is_image(name: str | Path) -> bool:
    """Returns whether a file is an image, by its name or else by its first bytes."""
    path = user_path(name)
    if path.suffix.lower() in _SUFFIXES:
        return True
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return _has_signature(file.read(12))
    return False


def _has_signature(data: bytes) -> bool:
    return data.startswith(_SIGNATURES) or (data[:4], data[8:12]) == (b"RIFF", b"WEBP")


def _read_bytes(name: str, path: Path) -> bytes:
    limit = MAX_MEGABYTES * 1_000_000
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(limit + 1) if sys.stdin else b""
        else:
            with path.open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        remedy = "Download it first." if "://" in name else "Check the file and its path."
        raise LmtuiError(f"Could not read {shortened(name)}: {error.strerror}. {remedy}") from None
    return data


def _decoded(name: str, data: bytes) -> "Image":
    from PIL import Image, UnidentifiedImageError

    if not data:
        raise LmtuiError(f"{name} is empty, so it holds no image.")
    if not _has_signature(data):
        raise LmtuiError(f"{name} is not a PNG, JPEG or WebP image. Save it as one of those.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of sizes that we refuse, and of odd EXIF
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            _check_pixels(name, *image.size)  # the header tells, before anything is decoded
            return _in_rgb(image)
    except Image.DecompressionBombError:
        raise _too_many_pixels(name, "") from None
    except LmtuiError:
        raise
    except Exception as error:  # each decoder fails in its own way
        is_unnamed = isinstance(error, UnidentifiedImageError)
        cause = "its header cannot be read" if is_unnamed else str(error)
        raise LmtuiError(f"{name} is a damaged image ({cause}). Get it again.") from None


def _in_rgb(image: "Image") -> "Image":
    """Returns it turned as its EXIF says, and on white where it is transparent, as a viewer shows
    it."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # converting would clip it, and not scale it
        image = image.point(lambda value: value / 257 + 0.5).convert("L")
        image.info.pop("transparency", None)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()
    return image


def _check_pixels(name: str, width: int, height: int) -> None:
    if width * height > MAX_MEGAPIXELS * 1_000_000:
        raise _too_many_pixels(name, f" is {width:,}×{height:,}, and")


def _too_many_pixels(name: str, size: str) -> LmtuiError:
    return LmtuiError(
        f"{name}{size} has more than the limit of {MAX_MEGAPIXELS} million pixels. Scale it down."
    )


def _as_png(image: "Image") -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3)
    return file.getvalue()
