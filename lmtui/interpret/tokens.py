"""One text, split in several ways. No weights are loaded."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from msgspec import Struct

from lmtui.jobs import StandaloneJob
from lmtui.models.options import ModelOptions
from lmtui.text.tokenizer import Tokenizer, spell_piece
from lmtui.util.errors import LmtuiError, check_utf8
from lmtui.util.progress import Report

MAX_SPLIT_CHARACTERS = 100_000


class Piece(Struct, frozen=True, gc=False):
    text: str
    hex: str
    id: int | None = None


class Split(Struct, frozen=True):
    method: str
    source: str
    """The model whose tokenizer this is, if it is one."""
    pieces: list[Piece]


class SplitText(StandaloneJob[list[Split]], frozen=True):
    """Splits a text into each model's tokens, then into words and into characters."""

    text: str
    models: list[ModelOptions]

    def run(self, report: Report) -> Iterator[list[Split]]:
        text = self.text
        if len(text) > MAX_SPLIT_CHARACTERS:
            raise LmtuiError(f"The text is over the limit of {MAX_SPLIT_CHARACTERS:,} characters.")
        check_utf8(text, "The text")
        splits = [_by_model(text, options, report) for options in dict.fromkeys(self.models)]
        yield [
            *splits,
            _plain("Words", re.findall(r"\w+|[^\w\s]", text)),
            _plain("Characters", text),
        ]


@lru_cache(maxsize=4)
def _opened(options: ModelOptions, report: Report) -> Tokenizer:
    from lmtui.backends.loading import open_tokenizer

    return open_tokenizer(options, report)


def _plain(method: str, parts: Iterable[str]) -> Split:
    return Split(method, "", [Piece(part, part.encode().hex()) for part in parts])


def _by_model(text: str, options: ModelOptions, report: Report) -> Split:
    from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer

    tokenizer = _opened(options, report)
    if not isinstance(tokenizer, CheckpointTokenizer):
        return _split("GGUF", options, tokenizer.encode(text), tokenizer.piece)
    core, ids = tokenizer.core, tokenizer.encode(text)
    method = type(core.model).__name__
    if method == "WordPiece":  # it drops spaces, and marks the rest of a word with ##
        return _split(method, options, ids, lambda token: core.id_to_token(token).encode())
    return _split(method, options, ids, tokenizer.piece)


def _split(
    method: str, options: ModelOptions, ids: list[int], bytes_of: Callable[[int], bytes]
) -> Split:
    pieces = [Piece(spell_piece(bytes_of(each))[0], bytes_of(each).hex(), each) for each in ids]
    return Split(method, options.model, pieces)
