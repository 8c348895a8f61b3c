"""Sentences and words as offsets, and which sentences of a message are its question."""

import regex

Span = tuple[int, int]

_CLOSERS = r"""["'\p{Pe}\p{Pf}*]*"""
_END = regex.compile(
    # A citation such as [3] stays with its sentence. The next one does not begin in lower case.
    rf"(?<![.!?…])[.!?…]++{_CLOSERS}(?:\[[\w ]{{1,20}}\])*(?=\s++(?P<lower>\p{{Ll}})?)"
    rf"|[。！？؟।]+{_CLOSERS}|\n"
)
_ABBREVIATION = regex.compile(
    r"(?:^\s*\d{1,3}|(?:^|[\s(.-])\p{Lu}|\b(?:\pL\.)+\pL|\b(?i:mrs?|ms|dr|prof|st|mt|jr|sr|vs|v|cf"
    r"|ca?|no|vol|fig|pp?|al|gen|rev|sen|gov|lt|col|capt|approx))$"
)
_FINISHED = regex.compile(rf"[.!?…。！？؟।]{_CLOSERS}$")
_ASKS = regex.compile(rf"[?？؟]{_CLOSERS}$")
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\s\p{Han}\p{Hiragana}\p{Katakana}]+")
_BARE_WORD = regex.compile(r"[^\W\p{Han}\p{Hiragana}\p{Katakana}]+(?:[.,:][0-9]+)*")
_WRAPPED_LINE = regex.compile(r"[\pL,] ?\r?\n\p{Ll}")
_SHORTEST_WRAPPED_LINE = 50
_LONGEST_CUE = 3
"""In words, as in `Answer:` or `The answer is`."""


def sentences(text: str) -> list[Span]:
    """Finds the sentences.

    A line's end ends a sentence too, as in code and logs, unless prose was wrapped there.
    """
    is_lower_case = text == text.lower()
    spans, start, line_start = [], 0, 0
    for end in _END.finditer(text):
        at = end.start()
        if end[0] == "\n":
            around = text[max(at - 3, 0) : at + 2]
            goes_on = at - line_start >= _SHORTEST_WRAPPED_LINE and _WRAPPED_LINE.search(around)
            line_start = end.end()
        else:
            before = text[max(start, at - 12) : at]
            goes_on = (end["lower"] and not is_lower_case) or (
                end[0] == "." and _ABBREVIATION.search(before)
            )
        if not goes_on:
            spans.append(stripped(text, start, end.end()))
            start = end.end()
    spans.append(stripped(text, start, len(text)))
    return [(start, end) for start, end in spans if start < end]


def words(text: str) -> list[Span]:
    """Returns what stands between spaces. In Chinese and Japanese, each character."""
    return [match.span() for match in _WORD.finditer(text)]


def bare_words(text: str) -> list[Span]:
    """Runs of letters and digits, without the punctuation around them."""
    return [match.span() for match in _BARE_WORD.finditer(text)]


def stripped(text: str, start: int, end: int) -> Span:
    inside = text[start:end]
    start += len(inside) - len(inside.lstrip())
    return start, start + len(inside.strip())


def is_finished(sentence: str) -> bool:
    return bool(_FINISHED.search(sentence[-12:]))


def find_question(text: str, is_continued: bool) -> list[Span]:
    """Returns the sentences of a message that ask, and any cue at its end, such as `Answer:`.

    `is_continued` says that the model goes on from the message's last word.
    """
    spans = sentences(text)
    if len(spans) < 2:
        return spans
    last, cue = text[slice(*spans[-1])], []
    if last.endswith(":") or (is_continued and not is_finished(last)):
        cue = [spans.pop()]
    near_an_end = [*reversed(spans[-3:]), *spans[:2]]
    if cue and len(words(last)) > _LONGEST_CUE:
        near_an_end = spans[-1:]  # such a cue asks for itself
    if asking := [span for span in near_an_end if _ASKS.search(text[slice(*span)][-12:])]:
        return [asking[0], *cue]
    if cue and len(words(last)) > _LONGEST_CUE:
        return cue
    is_own_paragraph = len(spans) > 1 and text.count("\n", spans[-2][1], spans[-1][0]) > 1
    is_labelled = regex.match(r"(?i)(?:q|question):", text[slice(*spans[-1])])
    return [spans[-1], *cue] if is_own_paragraph or is_labelled else cue
