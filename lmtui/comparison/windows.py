"""What is measured, and the windows through which each of its tokens is scored once."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Struct

from lmtui.backends.intervention import Intervention
from lmtui.comparison.turns import Chats, encode_chats
from lmtui.result import sha256
from lmtui.text.corpus import encode_corpus
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.backends.loading import LocalModel
    from lmtui.backends.rows import Rows


MAX_TEXT_MEGABYTES = 20
MAX_COMPARED_TOKENS = 100_000
_DEFAULT_WINDOW = 1024

Measured = str | Chats


class ScoringProtocol(Struct, frozen=True):
    """How a text was cut into windows. Perplexities compare only under one protocol."""

    window: int
    stride: int
    bos: bool
    """Whether each window opens with the model's start token, which is not scored."""
    conversations: int = 0
    """How many were scored, each read whole. For a text it is 0."""
    turns: int = 0

    @property
    def skips_first(self) -> bool:
        """Whether a text's first token goes unscored, since nothing comes before it."""
        return not (self.bos or self.conversations)

    @property
    def summary(self) -> str:
        if self.conversations:
            chats = count(self.conversations, "conversation")
            return f"{count(self.turns, 'assistant turn')} in {chats}"
        start = "BOS" if self.bos else "no BOS"
        return f"window {self.window:,} · stride {self.stride:,} · {start}"


class Window(NamedTuple):
    begin: int
    first: int
    """The first token that it scores."""
    end: int
    conversation: int = 0
    turn: int = 0
    """Which conversation it reads, and which of the assistant's turns there it scores, from 1."""


class Reading(NamedTuple):
    """A text or conversations as one run of ids, with the windows that score them."""

    ids: list[int]
    windows: list[Window]
    protocol: ScoringProtocol
    lead: list[int]
    """What is put before each window."""

    @property
    def scored(self) -> int:
        return sum(each.end - each.first for each in self.windows)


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


def check_text(text: Measured) -> None:
    if isinstance(text, Chats):  # they check themselves
        return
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


def digest(measured: Measured) -> dict[str, str]:
    """Returns the hash by which a result names what was measured."""
    if isinstance(measured, str):
        return {"text": sha256(measured)}
    return {"conversations": sha256(msgspec.json.encode(measured).decode())}


def read(
    model: LocalModel,
    measured: Measured,
    window: int | None,
    stride: int | None,
    ids: list[int] | None = None,
) -> Reading:
    """Lays out what is measured. `ids` are a text's tokens, if they are known."""
    if isinstance(measured, Chats):
        if window or stride:
            raise LmtuiError("A conversation is read whole, and takes no window or stride.")
        return _read_chats(model, measured)
    protocol, ids = choose_protocol(model, window, stride), ids or encode_text(model, measured)
    return Reading(ids, list(windows(len(ids), protocol)), protocol, model.tokenizer.start_ids[:1])


def _read_chats(model: LocalModel, chats: Chats) -> Reading:
    """Gives each answer a window from the start of its conversation, which the cache holds."""
    ids: list[int] = []
    spans = []
    for chat in encode_chats(model.tokenizer, chats, model.info.context):
        begin = len(ids)
        for turn, (start, end) in chat.turns.items():
            spans.append(Window(begin, begin + start, begin + end, chat.number, turn))
        ids += chat.ids
    longest = max(each.end - each.begin for each in spans)
    conversations = len({each.conversation for each in spans})
    has_bos = ids[:1] == model.tokenizer.start_ids[:1]
    protocol = ScoringProtocol(longest, longest, has_bos, conversations, len(spans))
    return Reading(ids, spans, protocol, [])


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
    model: LocalModel, reading: Reading, window: Window, intervention: Intervention
) -> Iterator[tuple[int, Rows]]:
    """Gives blocks of rows, each with the index of the token that its first row predicts."""
    lead = reading.lead
    ids, index = lead + reading.ids[window.begin : window.end - 1], window.first
    for rows in model.backend.rows(
        ids, len(lead) + window.first - window.begin, intervention=intervention
    ):
        yield index, rows
        index += len(rows)
