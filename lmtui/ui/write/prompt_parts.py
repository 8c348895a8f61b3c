"""Splits a branch into the parts that attribution takes, and maps a source back to its tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from enum import StrEnum
from itertools import accumulate
from typing import Self

from msgspec import structs

from lmtui.interpret.attribution.attribute import Source
from lmtui.interpret.attribution.parts import (
    Kind,
    Naming,
    Part,
    answer_parts,
    opening_parts,
    query_parts,
    tool_parts,
)
from lmtui.sessions.branch import Branch, Passage, message_of
from lmtui.sessions.notes import out_of_view
from lmtui.sessions.records import TokenNode, Turn
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import load_task, with_shots
from lmtui.text.thinking import split_thinking
from lmtui.text.tokenizer import decode_piece
from lmtui.util.errors import LmtuiError


class Scope(StrEnum):
    """How much of the text around the cursor is explained."""

    WORD = "word"
    SENTENCE = "sentence"
    ANSWER = "whole answer"

    @property
    def next(self) -> Self:
        scopes = list(type(self))
        return scopes[(scopes.index(self) + 1) % len(scopes)]


class PassageText:
    """A passage's text, with each token's place in it."""

    def __init__(self, passage: Passage) -> None:
        self.turn, self.tokens = passage
        texts, pending = [], b""
        for node in self.tokens:
            text, pending = decode_piece(pending, b"" if node.finish == "end" else node.piece)
            texts.append(text)
        self.text = "".join(texts)
        self._starts = [0, *accumulate(map(len, texts))]

    def between(self, start: int, end: int) -> list[TokenNode]:
        """Returns the tokens that spell any of these characters."""
        first = bisect_left(self._starts, self._starts[bisect_right(self._starts, start) - 1])
        return self.tokens[first : bisect_left(self._starts, end)]

    def around(self, node: TokenNode, scope: Scope) -> list[TokenNode]:
        """Returns the tokens of the word, sentence or answer that holds a token."""
        from lmtui.interpret.attribution import (
            splitting,  # late, or it would hold up the first frame
        )

        if scope is Scope.ANSWER:
            answer = split_thinking(self.text, self.turn.thinking)[1] or self.text
            end = len(self.text) - self.tokens[-1].trim
            return self.between(len(self.text) - len(answer), end) or [node]
        at = self.tokens.index(node)
        start, end = splitting.stripped(self.text, self._starts[at], self._starts[at + 1])
        if start == end and self._starts[at] < self._starts[at + 1]:
            return [node]  # only space
        split = splitting.bare_words if scope is Scope.WORD else splitting.sentences
        span = next((each for each in split(self.text) if each[0] <= start < each[1]), None)
        if span is None:
            return [node]
        has_space = self.text[span[0] - 1 : span[0]] == " "
        return self.between(span[0] - has_space, max(span[1], end))


class PromptParts:
    """All that the model saw at the end of a branch, as parts."""

    def __init__(self, branch: Branch, template: Task | None) -> None:
        """`template` is the one in use now. A session holds only the name of its own."""
        asked = branch.question
        task = _template_of(asked, template)
        self.parts = opening_parts(task, task.examples if task else [], asked.system)
        if asked.template and task is None:
            self.parts.append(Part("unknown", f"the template {asked.template}", ""))
        self.parts += tool_parts(branch.setup.tools)
        self._texts: dict[int, PassageText] = {}
        unseen = out_of_view([passage.turn for passage in branch.passages])
        newest = max((p.turn.id for p in branch.passages if p.turn.role == "user"), default=0)
        naming = Naming()
        for passage in branch.passages:
            turn, decoded = passage.turn, PassageText(passage)
            message = message_of(branch.session, passage)
            named, number = naming.parts(message), naming.turn
            if turn.id in unseen:
                continue
            if turn.role == "user":
                parts = list(_message_parts(decoded, task, None if turn.id == newest else number))
            elif turn.role != "assistant":
                parts = [structs.replace(named[0], text=decoded.text or message.content)]
            elif turn.id > asked.id:
                parts = _unfinished_parts(decoded)
            elif message.tool_calls and not (message.content.strip() or message.thinking):
                parts = [structs.replace(named[1], text=decoded.text.rstrip() or named[1].text)]
            else:
                parts = answer_parts(passage.text, turn.thinking, number)
            if turn.id > newest:  # the newest exchange keeps its markers
                parts = [structs.replace(each, exchange=None) for each in parts]
            self._texts |= {len(self.parts) + at: decoded for at in range(len(parts))}
            self.parts += parts

    def tokens_of(self, source: Source) -> list[TokenNode]:
        """Returns a source's tokens: none if the transcript does not show it, as with a shot."""
        home = self._texts.get(source.part)
        return home.between(source.start, source.end) if home else []


def _template_of(asked: Turn, current: Task | None) -> Task | None:
    if not asked.template:
        return None
    try:
        task = current if current and current.name == asked.template else load_task(asked.template)
        return with_shots(task, asked.shots).with_checked_examples()
    except LmtuiError:
        return None


def _message_parts(decoded: PassageText, task: Task | None, number: int | None) -> Iterator[Part]:
    """Yields a message's files and text. `number` is the turn's, unless it is the newest."""
    turn, text = decoded.turn, decoded.text
    kind: Kind = "message" if number is None else "turn"
    name = "message" if number is None else f"turn {number}"
    if task and task.name == turn.template and not turn.attachments:
        try:
            row = task.row_from(turn.text)
        except LmtuiError:
            row = None
        if row and (start := text.find(task.user_turn(row))) >= 0:
            for part in query_parts(task, row, kind, name):
                yield structs.replace(part, start=start + part.start, exchange=number)
            return
    done = 0
    for file in (each for each in turn.attachments if not each.image):
        start = max(file.end - len(file.text.rstrip()), file.start)  # after its name
        yield Part("file", file.name, text[start : file.end], start, number)
        done = max(done, file.end)
    yield Part(kind, name, text[done:], done, number)


def _unfinished_parts(decoded: PassageText) -> list[Part]:
    """Returns the parts of the answer up to the place that is explained."""
    parts = answer_parts(decoded.text, decoded.turn.thinking, 0)
    parts = [part for part in parts if part.text.strip()]
    return [
        Part("answer" if part is parts[-1] else "thoughts", "this answer", part.text, part.start)
        for part in parts
    ]
