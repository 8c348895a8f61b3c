"""One text, split in several ways. No weights are loaded."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from lmtui.backends.loading import open_tokenizer
from lmtui.errors import LmtuiError
from lmtui.inspection.results import MAX_SPLIT_CHARACTERS, Piece, Split
from lmtui.models.options import ModelOptions
from lmtui.progress import Report
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.text.detokenizer import spell_piece

_opened = lru_cache(maxsize=4)(open_tokenizer)


def split_text(text: str, models: Sequence[ModelOptions], report: Report) -> list[Split]:
    if len(text) > MAX_SPLIT_CHARACTERS:
        raise LmtuiError(f"The text is over the limit of {MAX_SPLIT_CHARACTERS:,} characters.")
    splits = [_by_model(text, options, report) for options in dict.fromkeys(models)]
    return [*splits, _plain("Words", re.findall(r"\w+|[^\w\s]", text)), _plain("Characters", text)]


def _plain(method: str, parts: Iterable[str]) -> Split:
    return Split(method, "", [Piece(part, part.encode().hex()) for part in parts])


def _by_model(text: str, options: ModelOptions, report: Report) -> Split:
    tokenizer = _opened(options, report)
    core = tokenizer.core if isinstance(tokenizer, CheckpointTokenizer) else None
    method, pieces = type(core.model).__name__ if core else "GGUF", []
    for token in tokenizer.encode(text):
        marked = core and method == "WordPiece"  # it drops spaces, and marks pieces with ##
        piece = core.id_to_token(token).encode() if core and marked else tokenizer.piece(token)
        pieces.append(Piece(spell_piece(piece)[0], piece.hex(), token))
    return Split(method, options.model, pieces)
