"""Why was it read again? Finds where a prompt parts from an earlier one, and what that cost."""

import heapq
import re
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate

from msgspec import json

from lmtui.server.exchange import Exchange, ServedAnswer
from lmtui.server.log import Cause, Miss
from lmtui.text.tokenizer import common_prefix

_REMEMBERED = 64
_WORTH_TELLING = 16
"""Tokens. Any two prompts share a few, and the cache does not keep fewer."""
_RUN = 4
"""How many tokens in a row count as the same text, wherever they stand."""
_SKETCH = 64
_EXCERPT = 60
_TIME = re.compile(
    r"\d{1,2}:\d\d(:\d\d)?([.,]\d+)?|\d{4}[-/]\d\d[-/]\d\d(T[\d:.]+)?|\d\d?[./]\d\d?[./]\d{4}"
    r"|\b1\d{9}(\d{3}|\.\d+)?\b|\b(Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    r"|(\d\d? )?\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* (\d\d?,? )?\d{4}"
)


class _Text:
    """A request's first prompt, and then its first answer if that is given."""

    def __init__(self, exchange: Exchange, choice: ServedAnswer, answered: bool) -> None:
        prompt, conversation = choice.prompt, exchange.asked.conversation
        written = [each for each in choice.tokens if answered and each.finish != "end"]
        pieces = [*prompt.pieces[: len(prompt.ids)], *(each.candidate.piece for each in written)]
        self.id, self.ended = exchange.id, exchange.arrived + exchange.seconds
        self.ids = array("q", [*prompt.ids, *(each.id for each in written)])
        self.vocabulary, self.intervention = prompt.vocabulary, exchange.overrides.intervention
        self.spans, self.tools = prompt.spans, [json.encode(each) for each in prompt.tools]
        self.sorted_tools = sorted(json.encode(each, order="sorted") for each in prompt.tools)
        messages = conversation.messages if conversation else ()
        self.roles = [each.role for each in messages]
        self.turns = [hash(json.encode(each)) for each in messages if each.role != "system"]
        self.sketch = heapq.nsmallest(_SKETCH, set(_runs(self.ids))) if answered else []
        self._bytes = b"".join(pieces)
        self._offsets = array("q", accumulate(map(len, pieces), initial=0))

    def around(self, token: int) -> tuple[str, str]:
        """Returns some of the text before a token, and some from it on."""
        at = self._offsets[token]
        while 0 < at < len(self._bytes) and self._bytes[at] & 0xC0 == 0x80:  # inside a character
            at -= 1
        before, after = (
            self._bytes[max(at - 4 * _EXCERPT, 0) : at],
            self._bytes[at:][: 4 * _EXCERPT],
        )
        return before.decode(errors="ignore")[-_EXCERPT:], after.decode(errors="ignore")[:_EXCERPT]

    def goes_on_from(self, earlier: "_Text") -> bool:
        """Returns whether it is a later turn of that conversation, whatever its system prompt."""
        known = len(earlier.turns)
        return 0 < known < len(self.turns) and self.turns[:known] == earlier.turns

    def reply_to(self, earlier: "_Text") -> int:
        """Returns the place of the message that follows those of an earlier turn."""
        return [at for at, role in enumerate(self.roles) if role != "system"][len(earlier.turns)]


class MissFinder:
    """Remembers the last requests, to compare the next one with."""

    def __init__(self) -> None:
        self._earlier: deque[_Text] = deque(maxlen=_REMEMBERED)

    def add(self, exchange: Exchange) -> Miss | None:
        """Remembers an exchange that has ended, and returns its miss, if it had one."""
        if not exchange.choices:
            return None
        first, miss = exchange.choices[0], None
        is_read = bool(first.done or first.tokens)
        if first.done and first.echoed is None:
            miss = self._find(exchange, _Text(exchange, first, answered=False))
        if is_read:
            self._earlier += (
                _Text(exchange, each, answered=True)
                for each in exchange.choices[: min(exchange.asked.n, 4)][::-1]
            )
        return miss

    def _find(self, exchange: Exchange, now: _Text) -> Miss | None:
        done = exchange.choices[0].done
        assert done is not None
        if (found := self._closest(now, exchange.arrived, done.cached_tokens or 0)) is None:
            return None
        was, token = found
        cached = token if done.cached_tokens is None else done.cached_tokens
        changed = _lost_to_change(was, now, token)
        dropped = min(token, len(now.ids) - 1) - cached
        if dropped >= max(_WORTH_TELLING, changed):
            cause: Cause = "evicted" if was.intervention == now.intervention else "overrides"
            token = cached
            message, role = _place(now, token)
        elif changed:
            cause, message, role = _cause(was, now, token)
        else:
            return None
        tokens, seconds = changed + max(dropped, 0), done.prompt_seconds
        shared, text = now.around(token)
        return Miss(
            cause=cause,
            earlier=was.id,
            token=token,
            message=message,
            role=role,
            shared=shared,
            was=was.around(token)[1],
            now=text,
            tokens=tokens,
            seconds=seconds and seconds * tokens / (len(now.ids) - cached),
        )

    def _closest(self, now: _Text, arrived: float, cached: int) -> tuple[_Text, int] | None:
        """Returns the request that the cache should have served it from, and the tokens shared.

        That is its conversation's last turn, or else the one that has the most text in common.
        """
        ids, runs, ranked = list(now.ids), set(_runs(now.ids)), []
        for order, was in enumerate(self._earlier):
            if was.vocabulary != now.vocabulary or was.ended > arrived:
                continue
            if (shared := common_prefix(list(was.ids), ids)) >= cached:
                share = sum(each in runs for each in was.sketch) / max(len(was.sketch), 1)
                turns = len(was.turns) if now.goes_on_from(was) else 0
                ranked.append((turns, max(share * len(was.ids), shared), shared, order))
        if not ranked:
            return None
        turns, most, *_ = max(ranked)
        close = [each for each in ranked if each[0] == turns and each[1] >= 0.8 * most]
        *_, shared, order = max(close, key=lambda each: each[2:])
        return self._earlier[order], shared


def _runs(ids: Sequence[int]) -> Iterator[int]:
    return map(hash, zip(*(ids[at:] for at in range(_RUN)), strict=False))


def _lost_to_change(was: _Text, now: _Text, token: int) -> int:
    """Counts the tokens from the parting on that the cache would have held, but for the change."""
    if token >= len(was.ids):
        return 0
    if now.goes_on_from(was) and now.spans.messages:
        reply = now.reply_to(was)
        if now.roles[reply] == "assistant":
            return max(now.spans.messages[reply][1] - token, 1)  # if it was cut, its end
    known, repeated, end = set(_runs(was.ids[token:])), 0, 0
    for at, run in enumerate(_runs(now.ids[token:])):
        if run in known:
            repeated, end = repeated + at + _RUN - max(at, end), at + _RUN
    # Two questions, or two documents, share a few phrases by chance.
    is_same_text = 2 * repeated >= min(len(was.ids), len(now.ids)) - token
    return repeated if repeated >= _WORTH_TELLING and is_same_text else 0


def _place(text: _Text, token: int) -> tuple[int | None, str]:
    """Returns the message that holds a token, or else the next one, and its role."""
    spans, (start, end) = text.spans.messages, text.spans.tools
    if start <= token < end:
        return None, "tools"
    later = [(span, at) for at, span in enumerate(spans) if span[0] < span[1] >= token]
    return (min(later)[1], text.roles[min(later)[1]]) if later else (None, "prompt")


def _cause(was: _Text, now: _Text, token: int) -> tuple[Cause, int | None, str]:
    message, role = _place(now, token)
    (before, old), (_, new) = was.around(token), now.around(token)
    if was.tools != now.tools and (
        "tools" in (role, _place(was, token)[1]) or not (was.tools and now.tools)
    ):
        return "tool_order" if was.sorted_tools == now.sorted_tools else "tools", None, "tools"
    is_same_text = bool(old and new) and (old.startswith(new) or new.startswith(old))
    if now.goes_on_from(was) and token >= max((end for _, end in was.spans.messages), default=0):
        reply = now.reply_to(was)
        if now.roles[reply] == "assistant":
            return "tokens" if new.startswith(old) else "reply", reply, "assistant"
    if is_same_text:
        return "tokens", message, role
    if all(_has_time_at(before + text, len(before)) for text in (old, new)):
        return "time", message, role
    return "system" if role == "system" else "message", message, role


def _has_time_at(text: str, at: int) -> bool:
    """A token may begin with the space before a time."""
    return any(found.start() - 1 <= at <= found.end() for found in _TIME.finditer(text))
