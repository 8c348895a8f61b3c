"""Where a prompt's parts lie among its tokens, and the prompt with some of them taken out.

Tokens are removed, and nothing is tokenized again, so what stays is exactly what the model saw.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from lmtui.interpret.attribution.parts import Part
from lmtui.interpret.attribution.splitting import Span, stripped, words
from lmtui.interpret.attribution.wording import find_worded
from lmtui.text.tokenizer import Tokenizer, decode_piece

Places = NDArray[np.intp]
"""Indices into the ids."""

_ROLES = ("system", "user", "assistant", "model")
_MOST_TRIES = 32


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


class PromptLayout:
    def __init__(
        self, tokenizer: Tokenizer, ids: list[int], parts: Sequence[Part], keeps_turns: bool = False
    ) -> None:
        """With `keeps_turns`, one that loses all its text keeps its markers, and any image."""
        self._tokenizer, self._ids, self._parts = tokenizer, np.array(ids), list(parts)
        texts, pending = [], b""
        for token in ids:
            text, pending = decode_piece(pending, tokenizer.piece(token))
            texts.append(text)
        self._text = "".join(texts)
        self._starts = [0, *accumulate(map(len, texts))]
        # A token belongs where its first letter is, so that " The" goes with the next sentence.
        self._anchors = [
            start + (len(text) - len(text.lstrip()) if text.strip() else 0)
            for start, text in zip(self._starts, texts, strict=False)
        ]
        self._is_blank = np.array([text.isspace() for text in texts])
        self._is_control = np.array([token in tokenizer.special_ids for token in ids])
        self._found: dict[int, tuple[int, dict[int, int]]] = {}
        limit = len(self._text)
        for index in reversed(range(len(parts))):
            part = parts[index]
            if part.kind == "call":
                limit = self._locate_worded(index, limit)
            elif part.kind == "tool":  # a template puts these where it likes
                self._locate_worded(index, len(self._text))
            elif part.text.strip() and (found := self._locate(part.text, limit)):
                self._found[index], limit = found[1:], found[0]
        self._exchanges = [] if keeps_turns else list(self._find_exchanges())

    @property
    def parts(self) -> list[Part]:
        """The parts, with tools and calls in the words that the prompt has for them."""
        return self._parts

    def has(self, part: int) -> bool:
        return part in self._found

    def is_continued(self, part: int) -> bool:
        """Returns whether the model goes on from its last word, with no chat markers between."""
        end = self._offset(part, len(self._parts[part].text.rstrip()))
        answer = "".join(each.text for each in self._parts[part:] if each.kind == "answer")
        return self._text[end:].strip() == answer.strip()

    def places(self, part: int, span: Span) -> Places:
        """Returns the tokens of a stretch of a part. Control tokens are never among them."""
        start, end = (self._offset(part, at) for at in stripped(self._parts[part].text, *span))
        first, last = bisect_left(self._anchors, start), bisect_left(self._anchors, end)
        if 0 < first < last and self._text[self._starts[first - 1] : start] == " ":
            first -= 1  # a space that is a token of its own, as before a digit
        places = np.arange(first, last)
        return np.compress(~self._is_control[places], places)

    def without(self, removed: Iterable[Places]) -> list[int]:
        is_kept = np.ones(len(self._ids), bool)
        for places in removed:
            is_kept[places] = False
        for content, whole in self._exchanges:
            if not is_kept[content].any():
                is_kept[whole] = False
        return list(self._ids[is_kept].tolist()) or self._nothing()

    def _nothing(self) -> list[int]:
        bos = self._tokenizer.bos_id
        return self._tokenizer.encode("\n") if bos is None else [bos]

    def _offset(self, part: int, at: int) -> int:
        shift, moved = self._found[part]
        if not moved:
            return shift + at
        known = sorted(moved)
        after = known[min(bisect_left(known, at), len(known) - 1)]
        return shift + moved[after] - (after - at)

    def _locate_worded(self, index: int, limit: int) -> int:
        """Finds a tool or a call, and returns its start; or else `limit`."""
        if (span := find_worded(self._parts[index].text, self._text, limit)) is None:
            return limit
        self._parts[index] = structs.replace(self._parts[index], text=self._text[slice(*span)])
        self._found[index] = (span[0], {})
        return span[0]

    def _locate(self, text: str, limit: int) -> tuple[int, int, dict[int, int]] | None:
        """Finds a part in the prompt.

        It returns the start, what to add to its offsets, and any that the tokenizer has moved.
        """
        if (at := self._last(text.strip(), limit)) >= 0:
            return at, at - (len(text) - len(text.lstrip())), {}
        # A tokenizer may normalize a text, or drop a character that it has no token for.
        # A template may write a tool's result as a JSON string.
        return self._respelled(text, limit, self._as_seen) or self._respelled(text, limit, _escaped)

    def _respelled(
        self, text: str, limit: int, spell: Callable[[str], str]
    ) -> tuple[int, int, dict[int, int]] | None:
        seen, moved, done = "", {}, len(text) - len(text.lstrip())
        for start, end in words(text):
            seen += spell(text[done:start])
            moved[start] = len(seen)
            seen += spell(text[start:end])
            moved[end], done = len(seen), end
        at = self._last(seen, limit) if seen else -1
        return (at, at, moved) if at >= 0 else None

    def _as_seen(self, text: str) -> str:
        return self._tokenizer.decode(self._tokenizer.encode_continuation(text)) if text else ""

    def _last(self, text: str, limit: int) -> int:
        """Finds a text's last occurrence.

        A short message can also be found inside the chat template's own words.
        """
        last = at = self._text.rfind(text, 0, limit)
        for _ in range(_MOST_TRIES):
            if at < 0 or not self._is_markup(text, at):
                break
            at = self._text.rfind(text, 0, at + len(text) - 1)
        return at if at >= 0 and not self._is_markup(text, at) else last

    def _is_markup(self, text: str, at: int) -> bool:
        token = bisect_left(self._starts, at + 1) - 1
        follows_control = token > 0 and self._is_control[token - 1] and self._starts[token] == at
        edges = (self._text[max(edge - 1, 0) : edge + 1] for edge in (at, at + len(text)))
        splits_a_word = any(len(two) == 2 and two.isascii() and two.isalpha() for two in edges)
        is_in_control = self._is_control[token] and at + len(text) <= self._starts[token + 1]
        return bool(is_in_control or splits_a_word or (follows_control and text in _ROLES))

    def _find_exchanges(self) -> Iterable[tuple[Places, slice]]:
        """Finds each shot and turn.

        Each reaches from its first word to the next one's, and so has one set of markers.
        """
        order = sorted(self._found, key=lambda at: (self._offset(at, 0), at))
        places = {at: self.places(at, (0, len(self._parts[at].text))) for at in order}
        content: list[Places] = []
        exchange, start = None, 0
        for at, own in places.items():
            part = self._parts[at]
            if not len(own):
                continue
            if part.exchange != exchange:
                if content:
                    yield np.concatenate(content), slice(start, own[0])
                exchange, start, content = part.exchange, own[0], []
            if exchange is not None and part.kind != "pattern":
                content.append(own[~self._is_blank[own]])
