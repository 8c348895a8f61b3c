"""A long text through a sliding window, so that each token is scored once."""

from collections.abc import Iterator
from typing import NamedTuple

from lmtui.backends.intervention import Intervention
from lmtui.backends.loading import LocalModel
from lmtui.backends.rows import Rows
from lmtui.comparison.results import MAX_TEXT_MEGABYTES, ScoringProtocol
from lmtui.text.corpus import encode_corpus
from lmtui.util.errors import LmtuiError

_DEFAULT_WINDOW = 1024


class Window(NamedTuple):
    begin: int
    first: int
    """The first token that it scores."""
    end: int


def check_protocol(window: int | None, stride: int | None) -> None:
    if window is not None and window < 2:
        raise LmtuiError(f"The window must hold at least 2 tokens, not {window}.")
    if stride is not None and stride < 1:
        raise LmtuiError(f"The stride must be at least 1 token, not {stride}.")
    if window and stride and stride > window:
        raise LmtuiError(
            f"The stride ({stride:,}) is above the window ({window:,}), which would skip tokens. "
            "Lower --stride, or raise --window."
        )


def check_text(text: str) -> None:
    if not text.strip():
        raise LmtuiError("The text is empty, so there is nothing to score.")
    if len(text) > MAX_TEXT_MEGABYTES * 1_000_000:
        raise LmtuiError(
            f"The text is over the limit of {MAX_TEXT_MEGABYTES} MB. Use a part of it."
        )


def choose_protocol(model: LocalModel, window: int | None, stride: int | None) -> ScoringProtocol:
    context = model.info.context
    window = min(context, _DEFAULT_WINDOW) if window is None else window
    check_protocol(window, stride)
    if window > context:
        raise LmtuiError(
            f"The window ({window:,}) is above the context of {model.info.short_name} "
            f"({context:,}). Lower --window."
        )
    return ScoringProtocol(window, stride or window // 2, bool(model.tokenizer.start_ids))


def encode_text(model: LocalModel, text: str) -> list[int]:
    check_text(text)
    ids = encode_corpus(model.tokenizer, text)
    if len(ids) + len(model.tokenizer.start_ids) < 2:
        raise LmtuiError(
            "The text is one token, and a first token has nothing before it to be predicted from. "
            "Give at least two."
        )
    return ids


def windows(length: int, protocol: ScoringProtocol) -> Iterator[Window]:
    body = protocol.window - 1 if protocol.bos else protocol.window
    step, first = min(protocol.stride, body), 0 if protocol.bos else 1
    # With no overlap and no BOS, only the window before can predict a window's first token.
    reach = body + 1 if step == body and not protocol.bos else body
    for begin in range(0, length, step):
        yield Window(begin, first, end := min(begin + reach, length))
        if (first := end) == length:
            return


def window_rows(
    model: LocalModel, ids: list[int], window: Window, start_ids: list[int], under: Intervention
) -> Iterator[tuple[int, Rows]]:
    """Blocks of rows, each with the index of the token that its first row predicts."""
    lead = start_ids[:1]
    read, index = lead + ids[window.begin : window.end - 1], window.first
    for rows in model.backend.rows(
        read, len(lead) + window.first - window.begin, intervention=under
    ):
        yield index, rows
        index += len(rows)
