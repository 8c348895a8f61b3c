"""Cutting a prompt's parts into the sources that are weighed."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lmtui.interpret.attribution import splitting
from lmtui.interpret.attribution.attribute import FEW_SOURCES, Source, Unit
from lmtui.interpret.attribution.layout import Places, PromptLayout
from lmtui.interpret.attribution.parts import Part
from lmtui.interpret.attribution.splitting import Span
from lmtui.util.errors import LmtuiError, shortened

_WHOLE = ("shot", "tool", "call")
"""The kinds that have no sentences."""


class Located(NamedTuple):
    source: Source
    places: Places
    is_question: bool = False


class Splitter:
    def __init__(
        self, layout: PromptLayout, parts: Sequence[Part], question: str | None = None
    ) -> None:
        """`question` is the text that asks. By default it is looked for in the newest message."""
        self._layout, self._parts = layout, parts
        numbered = groupby(range(len(parts)), lambda at: parts[at].name)
        self._texts = {group[0]: group for group in (list(each) for _, each in numbered)}
        self._asking = self._find_question() if question is None else self._given(question)

    def split(self, by: Unit | None) -> list[Located]:
        """Splits the prompt: by default into sentences, or if those are many, files and turns."""
        if by is None:
            sentences = self.split("sentence")
            parts = self.split("part")
            wholes = sum(each.source.unit == "part" for each in parts)
            return parts if len(sentences) > FEW_SOURCES and wholes > 1 else sentences
        found = [each for first in self._texts for each in self._split_text(first, by)]
        return [each for each in found if len(each.places)]

    def refine(self, source: Source, by: Unit | None) -> list[Located]:
        """Splits a file or a turn into sentences, and a sentence or a shot into words."""
        if source.part not in self._texts or self._parts[source.part].name != source.where:
            raise LmtuiError("That source is not one of this prompt's. Attribute the prompt first.")
        if by is None and source.unit == "part" and source.kind not in _WHOLE:
            sentences = self.refine(source, "sentence")
            return sentences if len(sentences) > 1 else self.refine(source, "word")
        found = (
            self._located(source.part, at, span, by or "word")
            for at in self._removable(source.part)
            for span in self._spans(at, by or "word")
        )
        return [
            each
            for each in found
            if len(each.places) and source.start <= each.source.start < source.end
        ]

    def _split_text(self, first: int, by: Unit) -> Iterator[Located]:
        removable = self._removable(first)
        if not removable:
            return
        kind = self._parts[removable[0]].kind
        is_newest = kind in ("message", "query", "answer")
        if (by == "part" and not is_newest) or (by == "sentence" and kind in _WHOLE):
            yield self._whole(first, removable)
            return
        unit: Unit = "word" if by == "word" or kind == "query" else "sentence"
        for at in removable:
            asking = self._asking.get(at, []) if unit == "sentence" else []
            found = [
                self._located(first, at, span, unit)._replace(is_question=True) for span in asking
            ]
            for span in _outside(self._parts[at].text, self._spans(at, unit), asking):
                found.append(self._located(first, at, span, unit))
            yield from sorted(found, key=lambda each: each.source.start)

    def _removable(self, first: int) -> list[int]:
        found = filter(self._layout.has, self._texts[first])
        return [at for at in found if self._parts[at].kind != "pattern"]

    def _spans(self, at: int, unit: Unit) -> list[Span]:
        split = splitting.words if unit == "word" else splitting.sentences
        return split(self._parts[at].text)

    def _located(self, first: int, at: int, span: Span, unit: Unit) -> Located:
        part, (start, end) = self._parts[at], span
        source = Source(
            text=part.text[start:end],
            start=part.start + start,
            end=part.start + end,
            score=None,
            where=part.name,
            kind=part.kind,
            unit=unit,
            part=first,
        )
        return Located(source, self._layout.places(at, span))

    def _whole(self, first: int, removable: list[int]) -> Located:
        own = [(at, self._parts[at]) for at in self._texts[first]]
        pieces = [part for at, part in own if at in removable or part.kind == "pattern"]
        text, start = "", pieces[0].start
        for piece in pieces:
            text = text.ljust(piece.start - start) + piece.text
        source = Source(
            text=text,
            start=start,
            end=start + len(text),
            score=None,
            where=pieces[0].name,
            kind=self._parts[removable[-1]].kind,
            unit="part",
            part=first,
        )
        places = [self._layout.places(at, (0, len(self._parts[at].text))) for at in removable]
        return Located(source, np.concatenate(places))

    def _find_question(self) -> dict[int, list[Span]]:
        asking = {}
        if (at := self._newest("message")) is not None:
            text = self._parts[at].text
            spans = splitting.find_question(text, self._layout.is_continued(at))
            if len(spans) == 2 and not text[spans[0][1] : spans[1][0]].strip():
                spans = [(spans[0][0], spans[1][1])]
            asking[at] = spans
        return asking | self._unfinished_answer()

    def _given(self, question: str) -> dict[int, list[Span]]:
        if not (question := question.strip()):
            return self._unfinished_answer()
        for at, part in reversed(list(enumerate(self._parts))):
            if part.kind == "message" and (start := part.text.rfind(question)) >= 0:
                return {at: [(start, start + len(question))]} | self._unfinished_answer()
        raise LmtuiError(f"The prompt does not hold the question '{shortened(question)}'.")

    def _unfinished_answer(self) -> dict[int, list[Span]]:
        """Finds the sentence that leads up to what is explained. It stays in, like the question."""
        if (at := self._newest("answer")) is None:
            return {}
        text = self._parts[at].text
        start, end = splitting.sentences(text)[-1]
        return {} if splitting.is_finished(text[start:end]) else {at: [(start, end)]}

    def _newest(self, kind: str) -> int | None:
        places = (at for at, part in enumerate(self._parts) if part.kind == kind)
        return max(filter(self._layout.has, places), default=None)


def _outside(text: str, spans: list[Span], holes: list[Span]) -> Iterator[Span]:
    """Returns what is left of each span beside the holes, which are in order."""
    for start, end in spans:
        pieces = []
        for hole_start, hole_end in holes:
            if hole_start < end and start < hole_end:
                pieces.append((start, max(start, hole_start)))
                start = min(hole_end, end)
        for piece in [*pieces, (start, end)]:
            if text[slice(*piece)].strip():
                yield splitting.stripped(text, *piece)
