"""The texts that a prompt was made from, each under the name that its user knows it by."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, structs

from lmtui.data.fields import FIELD, Row, split_at
from lmtui.tasks.building import Question
from lmtui.tasks.task import Task
from lmtui.text.attachments import AttachedFile
from lmtui.text.thinking import split_thinking

Kind = Literal[
    "system",
    "shot",
    "turn",
    "thoughts",
    "file",
    "message",
    "query",
    "answer",
    "pattern",
    "unknown",
    "image",
]
"""`message` is the newest one, and `query` the same in the workbench, where it is taken word by
word. `answer` is the start of the answer, before what is explained. `pattern` is a few-shot
template's own wording, which is never a source. `unknown` stands for text that cannot be had."""

PROMPT = "prompt"


class Part(Struct, frozen=True):
    """Parts are listed in the prompt's order. Neighbours with one name are pieces of one text."""

    kind: Kind
    name: str
    text: str
    start: int = 0
    """Where it begins in the text of that name."""
    exchange: int | None = None
    """A shot, or a message with its answer. Once all of its text is taken out, so are its chat
    markers and its pattern, since an empty turn would teach the model to say nothing."""


def question_parts(question: Question, files: Sequence[AttachedFile], typed: str) -> list[Part]:
    """Returns the parts of a question whose text is `typed` after the `files`."""
    task = question.template.with_checked_examples() if question.template else None
    parts = opening_parts(task, task.examples if task else [], question.system)
    turn = 0
    for message in question.history:
        if message.role == "system":
            parts.append(Part("system", "system prompt", message.content))
        elif message.role == "user":
            turn += 1
            parts.append(Part("turn", f"turn {turn}", message.content, exchange=turn))
        else:
            parts += answer_parts(message.content, False, turn)
    given = [
        *(Part("file", file.name, file.text) for file in files),
        Part("message", PROMPT, typed),
    ]
    if task is None:
        return parts + given
    query = query_parts(task, task.row_from(question.text))
    return [*parts, *_in_fields(query, given)]


def opening_parts(task: Task | None, shots: Sequence[Row], system: str = "") -> list[Part]:
    """Returns all that comes before the conversation."""
    parts = [Part("system", "system prompt", system)]
    if task:
        parts.append(Part("system", "instruction", task.instruction))
        for number, row in enumerate(shots, 1):
            pieces = query_parts(task, row, "shot", f"shot {number}")
            end = len(task.query(row))
            pieces.append(Part("shot", f"shot {number}", task.gap + task.response(row), end))
            parts += [structs.replace(piece, exchange=-number) for piece in pieces]
    return [part for part in parts if part.text]


def query_parts(task: Task, row: Row, kind: Kind = "message", name: str = PROMPT) -> list[Part]:
    """Returns a query as its fields and the pattern between them."""
    pattern = split_at(task.example, task.reasoning_key or task.answer_key)[0]
    wording = FIELD.sub(lambda match: "\0" if match[1] else match[0][0], pattern).split("\0")
    shape = "(.*?)".join(f"({re.escape(each)})" for each in wording)
    match = re.fullmatch(shape, task.query(row), re.DOTALL)
    assert match is not None
    return [
        Part(kind if at % 2 else "pattern", name, text, match.start(at + 1))
        for at, text in enumerate(match.groups())
    ]


def answer_parts(text: str, opened: bool, turn: int) -> list[Part]:
    """Splits an earlier answer from its thoughts, since most chat templates drop those."""
    thoughts, answer = split_thinking(text, opened)
    name = f"answer {turn}"
    parts = [Part("turn", name, answer, len(text) - len(answer), turn)]
    if thoughts and thoughts in text:
        parts.insert(0, Part("thoughts", name, thoughts, text.index(thoughts), turn))
    return parts


def _in_fields(query: list[Part], given: list[Part]) -> Iterator[Part]:
    """Returns a query's fields, with offsets into what was typed or into the files that filled
    them.
    """
    for field in query:
        if field.kind == "pattern":
            yield field
            continue
        holders = [each for each in given if field.text in each.text]
        for each in holders[-1:] or given:
            inside = field.text if holders else each.text.strip()
            while inside not in field.text:  # its last lines went to later fields
                inside = inside.rpartition("\n")[0].rstrip()
            yield structs.replace(each, text=inside, start=each.text.find(inside))
