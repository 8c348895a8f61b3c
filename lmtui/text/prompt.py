"""What a model is asked, before and after it becomes ids."""

from typing import Literal

from msgspec import Struct

from lmtui.text.images import ImageFile

MAX_PROMPT_CHARACTERS = 2_000_000


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["system", "user", "assistant"]
    content: str
    images: tuple[ImageFile, ...] = ()
    """They come before its text."""


class Prompt(Struct, frozen=True, kw_only=True, tag_field="event", tag="prompt"):
    """Exactly what the model is given."""

    ids: list[int]
    pieces: list[bytes]
    """The bytes of each id."""
    message: str
    """The newest message, as it stands in the prompt."""
    span: tuple[int, int]
    """Where in `ids` that message starts and ends."""
    chat: bool
    """Whether the chat template was applied."""
    turn: int = 0
    """How many answers came before. With the seed, it keys the noise that draws the next."""
    stop: tuple[str, ...] = ()
    """What ends an answer under the few-shot template."""
    notes: tuple[str, ...] = ()
    """What the user should know about how the prompt was made."""
    images: tuple[ImageFile, ...] = ()
    """Those that `ids` hold placeholders for, in their order."""
    vocabulary: str = ""
    """The `vocabulary_key` of the model that made it. A model with another refuses it."""

    @property
    def text(self) -> str:
        return b"".join(self.pieces).decode(errors="backslashreplace")
