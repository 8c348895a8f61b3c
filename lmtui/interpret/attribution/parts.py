"""The texts that a prompt was made from, each under the name that its user knows it by."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, structs

from lmtui.data.fields import FIELD, Row, split_at
from lmtui.tasks.building import Question
from lmtui.tasks.task import Task
from lmtui.text.attachments import AttachedFile
from lmtui.text.prompt import Message, Tool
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
    "tool",
    "call",
    "result",
]
"""`message` is the newest one, and `query` the same in the workbench, where it is taken word by
word. `answer` is the start of the answer, before what is explained. `pattern` is a few-shot
template's own wording, which is never a source. `unknown` stands for text that cannot be had.
`tool` is a tool's definition, `call` the assistant's call of one, and `result` what it returned."""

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


class Naming:
    """Makes parts of a conversation's messages, which it is given in their order."""

    def __init__(self) -> None:
        self.turn = 0
        self._called: dict[str, str] = {}
        self._seen = Counter[str]()

    def parts(self, message: Message) -> list[Part]:
        if message.role == "system":
            return [Part("system", self._numbered("system prompt"), message.content)]
        self.turn += message.role == "user"
        turn = self.turn
        if message.role == "user":
            return [Part("turn", f"turn {turn}", message.content, exchange=turn)]
        if message.role == "tool":
            tool = message.name or self._called.get(message.tool_call_id, "tool")
            return [Part("result", self._numbered(f"{tool} result"), message.content, 0, turn)]
        parts = answer_parts(message.content, False, turn)
        if message.thinking:
            parts.insert(0, Part("thoughts", f"thoughts {turn}", message.thinking, 0, turn))
        for call in message.tool_calls:
            self._called[call.id] = call.name
            text = f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}'
            parts.append(Part("call", self._numbered(f"{call.name} call"), text, 0, turn))
        return parts

    def _numbered(self, name: str) -> str:
        self._seen[name] += 1
        return name if self._seen[name] == 1 else f"{name} {self._seen[name]}"


def tool_parts(tools: Sequence[Tool]) -> list[Part]:
    """Returns the tools' definitions as JSON, which a chat template may word in its own way."""
    return [
        Part("tool", f"{each['function']['name']} tool", json.dumps(each, ensure_ascii=False))
        for each in tools
    ]


def question_parts(question: Question, files: Sequence[AttachedFile], typed: str) -> list[Part]:
    """Returns the parts of a question whose text is `typed` after the `files`."""
    task = question.template.with_checked_examples() if question.template else None
    messages, tools = question.history, question.tools
    if conversation := question.conversation:
        own = conversation.messages
        if own[-1].role == "assistant" and not question.text:  # it is what is explained
            own = own[:-1]
        if question.system and own and own[0].role == "system":
            own = own[1:]
        messages, tools = (*own, *messages), tools or conversation.tools
    parts = opening_parts(task, task.examples if task else [], question.system) + tool_parts(tools)
    asking = None
    if conversation and not question.text:
        asking = max((at for at, each in enumerate(messages) if each.role == "user"), default=None)
    naming = Naming()
    for at, message in enumerate(messages):
        own_parts = naming.parts(message)
        if at == asking:
            own_parts = [structs.replace(each, kind="message") for each in own_parts]
        if asking is not None and at >= asking:  # the newest exchange keeps its markers
            own_parts = [structs.replace(each, exchange=None) for each in own_parts]
        parts += own_parts
    if conversation and not question.text:
        return parts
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
