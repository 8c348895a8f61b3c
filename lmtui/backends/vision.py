"""What a backend that takes images tells the rest, and why another takes none."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from lmtui.text.images import ImageFile
from lmtui.util.errors import LmtuiError

EXAMPLE_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_FEWEST_PLACEHOLDERS = 16


class Vision(ABC):
    """Reads images. A prompt holds a run of placeholder tokens for each image, and its features
    replace them."""

    placeholder: int

    @property
    @abstractmethod
    def marker(self) -> str:
        """What a chat template writes for an image."""

    @abstractmethod
    def expansion(self, image: ImageFile) -> str:
        """Returns the control tokens that take the marker's place."""

    @abstractmethod
    def placeholders(self, image: ImageFile) -> int: ...

    def end_of_images(self, ids: list[int], images: Sequence[ImageFile]) -> int:
        """Returns the length of `ids` up to the images' last placeholder, or 0 if they stop
        short."""
        end = 0
        try:
            for _ in range(sum(map(self.placeholders, images))):
                end = ids.index(self.placeholder, end) + 1
        except ValueError:
            return 0
        return end

    def check_no_image(self, tokens: Sequence[int]) -> None:
        """Refuses an image's tokens where only text may stand. A stray placeholder is a token like
        any other, but many of them are an image's."""
        if tokens.count(self.placeholder) >= _FEWEST_PLACEHOLDERS:
            raise LmtuiError(
                "This text holds the tokens of an image, but not the image. Attach it as a file."
            )


def text_only(name: str) -> str:
    return (
        f"{name} reads only text. For an image, choose an image-and-text model, such as "
        f"{EXAMPLE_MODEL}."
    )


def needs_pytorch(title: str) -> str:
    return (
        f"The {title} backend takes no images. Use --backend torch, with an image-and-text model "
        f"such as {EXAMPLE_MODEL}."
    )
