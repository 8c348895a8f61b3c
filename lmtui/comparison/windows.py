"""The text that is measured, and the sliding window through which each token is scored once."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from lmtui.backends.intervention import Intervention
from lmtui.text.corpus import encode_corpus
from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.backends.loading import LocalModel
    from lmtui.backends.rows import Rows


MAX_TEXT_MEGABYTES = 20
MAX_COMPARED_TOKENS = 100_000
_DEFAULT_WINDOW = 1024


class ScoringProtocol(Struct, frozen=True):
    """How a text was cut into windows. Perplexities compare only under one protocol."""

    window: int
    stride: int
    bos: bool
    """Whether each window opens with the model's start token, which is not scored."""

    @property
    def summary(self) -> str:
        start = "BOS" if self.bos else "no BOS"
        return f"window {self.window:,} · stride {self.stride:,} · {start}"


class Window(NamedTuple):
    begin: int
    first: int
    """The first token that it scores."""
    end: int


def sample_text() -> str:
    """Returns model-written prose, for when the user has given none."""
    return Path(__file__).with_name("sample.txt").read_text("utf-8")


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
    model: LocalModel,
    ids: list[int],
    window: Window,
    start_ids: list[int],
    intervention: Intervention,
) -> Iterator[tuple[int, Rows]]:
    """Gives blocks of rows, each with the index of the token that its first row predicts."""
    lead = start_ids[:1]
    read, index = lead + ids[window.begin : window.end - 1], window.first
    for rows in model.backend.rows(
        read, len(lead) + window.first - window.begin, intervention=intervention
    ):
        yield index, rows
        index += len(rows)
