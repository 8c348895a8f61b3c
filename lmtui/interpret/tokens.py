"""One text, split in several ways. No weights are loaded."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from lmtui.backends.loading import open_tokenizer
from lmtui.interpret.results import MAX_SPLIT_CHARACTERS, Piece, Split
from lmtui.models.options import ModelOptions
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.text.tokenizer import spell_piece
from lmtui.util.errors import LmtuiError, check_utf8
from lmtui.util.progress import Report

_opened = lru_cache(maxsize=4)(open_tokenizer)


def split_text(text: str, models: Sequence[ModelOptions], report: Report) -> list[Split]:
    if len(text) > MAX_SPLIT_CHARACTERS:
        raise LmtuiError(f"The text is over the limit of {MAX_SPLIT_CHARACTERS:,} characters.")
    check_utf8(text, "The text")
    splits = [_by_model(text, options, report) for options in dict.fromkeys(models)]
    return [*splits, _plain("Words", re.findall(r"\w+|[^\w\s]", text)), _plain("Characters", text)]


def _plain(method: str, parts: Iterable[str]) -> Split:
    return Split(method, "", [Piece(part, part.encode().hex()) for part in parts])


def _by_model(text: str, options: ModelOptions, report: Report) -> Split:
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
