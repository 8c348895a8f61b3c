"""From an image to a vision model's inputs, by the checkpoint's own processor."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from msgspec import structs
from PIL import Image

from lmtui.text.images import ImageFile
from lmtui.util.errors import LmtuiError

Tensors = dict[str, torch.Tensor]

_PIXELS = "pixel_values"
_NO_TILES = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
"""What processors call it."""
_GREY = 128 / 255
"""Not a half, which many normalize to the zeros that mark a tile as padding."""
_FRINGE = 1 / 32
"""Of a tile's side. A box that ends this near to a tile's edge is taken to end on it."""


class Processed(NamedTuple):
    expansion: str
    placeholders: int
    """How many of its tokens take a feature."""
    tensors: Tensors
    """Those that describe the image, and not each token."""
    token_types: tuple[str, ...]
    """The names of the inputs that say which tokens are an image's."""


class ImageInputs:
    def __init__(self, name: str, processor: Any, placeholder: int) -> None:
        self._name, self._processor, self._placeholder = name, processor, placeholder
        self.marker: str = processor.image_token
        # An image's pixels can take 100 MB, and its expansion is wanted for every prompt.
        self._uncovered = lru_cache(2)(self._process_file)
        self._blank = lru_cache(2)(self._process_blank)
        self.described = lru_cache(64)(self._describe)

    def whole_prompt(self, text: str, image: ImageFile) -> Any:
        """Returns all the model's inputs for a text that holds the marker."""
        return self._call(text, image.pixels(), image)

    def tensors(self, image: ImageFile) -> Tensors:
        tensors = self._uncovered(uncovered(image)).tensors
        if not image.covered:
            return tensors
        return tensors | {_PIXELS: self._cover(tensors, image)}

    def _describe(self, image: ImageFile) -> Processed:
        """Describes a processed image, without its pixels."""
        processed = self._uncovered(image)
        small = {name: each for name, each in processed.tensors.items() if "pixel" not in name}
        return processed._replace(tensors=small)

    def _cover(self, tensors: Tensors, image: ImageFile) -> torch.Tensor:
        """Returns the pixels with the image's boxes covered. A stencil goes through the processor
        too, and so finds the boxes in any layout.

        Covering after the resizing leaves every other tile as it was, to be encoded only once.
        """
        stencil = Image.new("RGB", (image.width, image.height), "black")
        for box in image.covered:
            stencil.paste("white", box.in_pixels(image.width, image.height))
        black, white = (self._blank(uncovered(image), colour) for colour in ("black", "white"))
        is_covered = self._process(stencil, image).tensors[_PIXELS] > (black + white) / 2
        if has_tiles(tensors):
            for tile in is_covered.flatten(0, -4):
                fringe = int(min(tile.shape[1:]) * _FRINGE)
                inside = tile[:, fringe : tile.shape[1] - fringe, fringe : tile.shape[2] - fringe]
                if inside.all() or not inside.any():
                    tile.fill_(bool(inside.all()))
        return torch.where(is_covered, torch.lerp(black, white, _GREY), tensors[_PIXELS])

    def _process_file(self, image: ImageFile) -> Processed:
        return self._process(image.pixels(), image)

    def _process_blank(self, image: ImageFile, colour: str) -> torch.Tensor:
        blank = Image.new("RGB", (image.width, image.height), colour)
        return self._process(blank, image).tensors[_PIXELS]

    def _process(self, pixels: Image.Image, image: ImageFile) -> Processed:
        inputs = dict(self._call(self.marker, pixels, image))
        ids = inputs.pop("input_ids")
        inputs.pop("attention_mask", None)
        token_types = tuple(name for name in inputs if name.endswith("token_type_ids"))
        return Processed(
            self._processor.tokenizer.decode(ids[0], clean_up_tokenization_spaces=False),
            int((ids == self._placeholder).sum()),
            {name: each for name, each in inputs.items() if name not in token_types},
            token_types,
        )

    def _call(self, text: str, pixels: Image.Image, image: ImageFile) -> Any:
        known = [name for name in _NO_TILES if hasattr(self._processor.image_processor, name)]
        options = {} if image.tiled else dict.fromkeys(known, False)
        try:
            return self._processor(
                text=[text],
                images=[pixels],
                add_special_tokens=False,
                return_tensors="pt",
                **options,
            )
        except Exception as error:  # a config drives the processor, which can fail in any way
            cause = " ".join(str(error).split())[:200]
            raise LmtuiError(
                f"{self._name} cannot take {image.name}, which is {image.size}: {cause}"
            ) from None


def open_processor(name: str, folder: Path, trust_remote_code: bool) -> Any:
    try:
        processor = transformers.AutoProcessor.from_pretrained(
            folder, trust_remote_code=trust_remote_code
        )
    except (ImportError, ValueError) as error:
        if "torchvision" not in str(error).lower():
            raise
        raise LmtuiError(
            f"The image processor of {name} needs torchvision. Install the build that matches "
            "your PyTorch, with `pip install torchvision`."
        ) from None
    if not (hasattr(processor, "image_processor") and getattr(processor, "image_token", None)):
        raise LmtuiError(
            f"{name} has no image processor that lmtui can use. If it was saved without one, "
            "save its processor into the same folder."
        )
    return processor


def uncovered(image: ImageFile) -> ImageFile:
    return structs.replace(image, covered=())


def has_tiles(tensors: Tensors) -> bool:
    """Returns whether the inputs are only pictures, (..., channels, height, width), with no
    layout."""
    return (
        _PIXELS in tensors
        and tensors[_PIXELS].ndim > 3
        and tensors.keys() <= {_PIXELS, "pixel_attention_mask"}
    )


def pieces(tensors: Tensors) -> Iterator[Tensors]:
    """Yields what the vision encoder reads apart: each tile, or else all of the image."""
    if not has_tiles(tensors):
        yield tensors
        return
    axis = tensors[_PIXELS].ndim - 4
    for tile in range(tensors[_PIXELS].shape[axis]):
        yield {name: each.narrow(axis, tile, 1) for name, each in tensors.items()}
