"""What lmtui needs of a tokenizer, wherever it comes from."""

import codecs
import copy
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from lmtui.text.chat import ChatTemplate


class Tokenizer(ABC):
    size: int
    """Ids run from 0 up to this. A model may have more logits than that."""
    special_ids: frozenset[int]
    """Control tokens, which typed text never produces."""
    end_ids: frozenset[int]
    bos_id: int | None
    start_ids: list[int]
    """What the model expects before raw text: its BOS, or nothing."""
    chat_template: str | None
    named_tokens: dict[str, str]
    """`bos_token` and the like, which chat templates refer to."""

    @abstractmethod
    def encode(self, text: str, *, special: bool = False) -> list[int]:
        """Returns the ids of `text` alone. With `special`, a control token's spelling is that
        token."""

    @abstractmethod
    def piece(self, token: int) -> bytes:
        """Returns the bytes that a token adds in the middle of a text; empty for a padding id."""

    def join(self, ids: Iterable[int]) -> bytes:
        return b"".join(map(self.piece, ids))

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the text of ids. Bytes that form no character appear as `\\xNN`."""
        return self.join(ids).decode(errors="backslashreplace")

    @cached_property
    def chat(self) -> "ChatTemplate":
        from lmtui.text.chat import ChatTemplate  # Jinja is slow to import

        return ChatTemplate(self.chat_template or "", self)

    @cached_property
    def own_chat_template(self) -> str | None:
        """The model's own, even after another has taken its place."""
        return self.chat_template

    def with_chat_template(self, source: str) -> Self:
        """Returns a copy that has another chat template."""
        swapped = copy.copy(self)
        swapped.own_chat_template, swapped.chat_template = self.own_chat_template, source
        vars(swapped).pop("chat", None)
        return swapped

    @cached_property
    def adds_space(self) -> bool:
        """Whether a text gets a space put before it, as in SentencePiece."""
        return self.join(self.encode("a")) == b" a"

    @cached_property
    def joins_spaces(self) -> bool:
        """Whether a word's token takes in the space before it, unlike in a model of characters."""
        if len(self.encode("a the")) < len(self.encode("a")) + len(" the"):
            return True
        return any(len(p) > 1 and p.startswith(b" ") for p in map(self.piece, range(self.size)))

    def encode_continuation(self, text: str) -> list[int]:
        """Returns the ids of text that goes on from other text, and so must not gain a space."""
        return encode_after_anchor(self.encode, text) if self.adds_space else self.encode(text)


def encode_after_anchor(encode: Callable[[str], list[int]], text: str) -> list[int]:
    """Returns the ids that `text` has in the middle of a longer one."""
    for anchor in ("\n", "\N{SECTION SIGN}"):
        head, ids = encode(anchor), encode(anchor + text)
        if ids[: len(head)] == head:
            return ids[len(head) :]
    return encode(text)


def common_prefix(first: list[int], second: list[int]) -> int:
    """Returns how many ids two lists share at their start."""
    length = min(len(first), len(second))
    if first[:length] == second[:length]:
        return length
    return next(index for index in range(length) if first[index] != second[index])


def shared_length(first: str, second: str) -> int:
    """Returns how many characters two texts share at their start."""
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071


def vocabulary(tokenizer: Tokenizer) -> list[bytes]:
    return [tokenizer.piece(token) for token in range(tokenizer.size)]


def vocabulary_hash(tokenizer: Tokenizer) -> str:
    """Returns a name for what the ids mean, alike for a checkpoint and a GGUF of it.

    Spelling every token would slow each load. So it takes an even sample, and all of both ends,
    where related vocabularies keep the tokens in which they differ.
    """
    size = next(at for at in range(tokenizer.size, -1, -1) if not at or tokenizer.piece(at - 1))
    ends = (*range(min(size, 1024)), *range(max(size - 1024, 0), size))
    sample = [tokenizer.piece(token) for token in (*ends, *range(0, size, size // 1024 + 1))]
    return hashlib.sha256(repr((size, sample)).encode()).hexdigest()[:16]


def same_vocabulary(first: list[bytes], second: list[bytes]) -> bool:
    """Returns whether ids mean the same in both. A GGUF may add padding, which has no text."""
    return all(a == b for a, b in zip_longest(first, second, fillvalue=b""))


def decode_piece(pending: bytes, piece: bytes) -> tuple[str, bytes]:
    """Returns the characters that `piece` completes, and the bytes that are still incomplete."""
    data = pending + piece
    text, used = codecs.utf_8_decode(data, "backslashreplace", False)
    return text, data[used:]


def leftover(pending: bytes) -> str:
    """Spells bytes whose character never arrived, as `\\xNN`."""
    return pending.decode(errors="backslashreplace")


def spell_piece(piece: bytes) -> tuple[str, str]:
    """Returns a token as text for JSON, and its bytes in hex if that text does not give them
    back."""
    text = piece.decode(errors="backslashreplace")
    return text, "" if text.encode() == piece else piece.hex()
