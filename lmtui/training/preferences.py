"""Pairs of a better and a worse answer, in the two forms that TRL reads: plain text, and chat."""

import difflib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from lmtui.data import binary_tables, json_rows
from lmtui.data.hub_data import is_hub_name
from lmtui.data.json_fields import Place
from lmtui.data.messages import parse_messages
from lmtui.data.reading import MAX_MEGABYTES, file_of, read_table
from lmtui.text.openai_form import as_openai
from lmtui.text.prompt import Message, ToolCall
from lmtui.text.thinking import THINK
from lmtui.util.errors import LmtuiError, check_utf8, did_you_mean, shortened
from lmtui.util.files import STDIN, plain_key, read_text, user_path

MAX_PAIRS = 200_000
SETS = {path.stem: path for path in sorted((Path(__file__).parent / "sets").glob("*.csv"))}
COLUMNS = ("prompt", "chosen", "rejected")
_SIDES = COLUMNS[1:]
_PROMPT_PARTS = ("instruction", "question", "input")
"""What published sets have in the place of a prompt column."""


class Preference(Struct, frozen=True):
    prompt: str | tuple[Message, ...]
    """A text, or a conversation up to the answer."""
    chosen: str
    rejected: str
    raw: bool = False
    """Whether a text is to be continued as it stands, even by a chat model."""
    place: str = ""
    """As a message names it: its file and its row."""
    system: str = ""
    """For a prompt that is a text. A conversation holds its own."""
    tools: str = ""
    """Those that the model is offered, as a JSON list."""
    chosen_calls: tuple[ToolCall, ...] = ()
    rejected_calls: tuple[ToolCall, ...] = ()
    """The tools that each answer calls, after its text."""

    @property
    def answers(self) -> tuple[Message, Message]:
        """The chosen and the rejected."""
        return (
            Message("assistant", self.chosen, tool_calls=self.chosen_calls),
            Message("assistant", self.rejected, tool_calls=self.rejected_calls),
        )

    @property
    def question(self) -> str:
        return self.prompt if isinstance(self.prompt, str) else self.prompt[-1].content

    def as_row(self) -> dict[str, Any]:
        extras = {"system": self.system, "tools": self.tools}
        extras = {column: value for column, value in extras.items() if value}
        if isinstance(self.prompt, str):
            row = {"prompt": self.prompt, "chosen": self.chosen, "rejected": self.rejected}
            return row | {"raw": self.raw} | extras
        chosen, rejected = self.answers
        return {
            "prompt": list(map(as_openai, self.prompt)),
            "chosen": [as_openai(chosen)],
            "rejected": [as_openai(rejected)],
        } | extras


def read_preferences(path: str | Path) -> list[Preference]:
    """Reads a data file, or one of our own sets. A file of that name wins."""
    name, path = str(path), user_path(path)
    if path != STDIN and not is_hub_name(path) and not path.exists():
        if name not in SETS:
            raise LmtuiError(
                f"There is no file {shortened(name)}. Give a data file with the columns "
                f"prompt, chosen and rejected, or one of: {', '.join(SETS)}."
            )
        path = SETS[name]
    pairs = []
    for where, record in _records(file_of(path)):
        pairs.append(from_row(f"{path}, {where}", record))
        if len(pairs) > MAX_PAIRS:
            raise LmtuiError(f"{path} has more than {MAX_PAIRS:,} pairs. Use a part of it.")
    if not pairs:
        raise LmtuiError(f"{path} has no rows of data.")
    return pairs


def from_row(where: str, record: object) -> Preference:
    if not isinstance(record, dict):
        raise LmtuiError(f"{where} is not an object with prompt, chosen and rejected.")
    row = {plain_key(str(key)): value for key, value in record.items()}
    for column in _SIDES:
        if column not in row:
            raise LmtuiError(f"{where} has no column '{column}'. {did_you_mean(column, row)}")
    pair = _pair(where, _with_prompt(where, row))
    system = _text(where, "system", row["system"]) if row.get("system") else ""
    if isinstance(pair.prompt, str):
        pair = structs.replace(pair, system=system)
    elif system and pair.prompt[0].role != "system":
        pair = structs.replace(pair, prompt=(Message("system", system), *pair.prompt))
    return structs.replace(pair, tools=_tools(where, row.get("tools")))


def _with_prompt(where: str, row: dict[str, Any]) -> dict[str, Any]:
    """Returns the row, with its prompt under that name if it has another."""
    if "prompt" in row:
        return row
    if parts := [_text(where, name, row[name]) for name in _PROMPT_PARTS if row.get(name)]:
        return row | {"prompt": "\n\n".join(parts)}
    if difflib.get_close_matches("prompt", row, cutoff=0.8) and isinstance(row["chosen"], str):
        raise LmtuiError(f"{where} has no column 'prompt'. {did_you_mean('prompt', row)}")
    return row


def _pair(where: str, row: dict[str, Any]) -> Preference:
    if isinstance(row["chosen"], list):
        return _conversation(where, row)
    chosen, rejected = (_text(where, side, row[side]) for side in _SIDES)
    if "prompt" not in row:
        return _split_texts(where, chosen, rejected)
    if isinstance(row["prompt"], list):
        return Preference(_messages(where, "prompt", row["prompt"]), chosen, rejected, place=where)
    prompt = _text(where, "prompt", row["prompt"])
    return Preference(prompt, chosen, rejected, row.get("raw") is True, where)


def _split_texts(where: str, chosen: str, rejected: str) -> Preference:
    """Takes the start that two whole texts share as their prompt, up to its last space."""
    shared = os.path.commonprefix([chosen[:-1], rejected[:-1]])  # noqa: RUF071
    words = re.match(r"(.*\S)\s", shared, re.DOTALL)
    prompt = words[1] if words else shared
    if not prompt.strip():
        raise LmtuiError(
            f"{where} has no column 'prompt', and its chosen and rejected do not begin with one."
        )
    return Preference(prompt, chosen[len(prompt) :], rejected[len(prompt) :], True, where)


def _tools(where: str, value: object) -> str:
    """Reads the tools. Parquet files and tables hold the list as JSON text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(value) if isinstance(value, str) else value
    if not value:
        return ""
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise LmtuiError(f"{where}: its tools are not a list of JSON objects.")
    text = json.dumps(value, ensure_ascii=False, default=str)
    check_utf8(text, where)
    return text


def _conversation(where: str, row: dict[str, Any]) -> Preference:
    """Reads a pair of conversations. Some data sets repeat the prompt at the start of each side."""
    chosen, rejected = (_messages(where, side, row[side]) for side in _SIDES)
    if chosen[:-1] != rejected[:-1] or {chosen[-1].role, rejected[-1].role} != {"assistant"}:
        raise LmtuiError(f"{where}: its two sides must differ only in the assistant's last answer.")
    prompt = chosen[:-1]
    if isinstance(row.get("prompt"), list):
        given = _messages(where, "prompt", row["prompt"])
        prompt = prompt if prompt[: len(given)] == given else given + prompt
    elif not prompt:
        prompt = (Message("user", _text(where, "prompt", row.get("prompt"))),)
    return Preference(
        prompt,
        chosen[-1].content,
        rejected[-1].content,
        place=where,
        chosen_calls=chosen[-1].tool_calls,
        rejected_calls=rejected[-1].tool_calls,
    )


def _text(where: str, column: str, value: object) -> str:
    if value is None or value == "":
        raise LmtuiError(f"{where} has no {column} text. A pair needs a prompt and two answers.")
    if not isinstance(value, str):
        raise LmtuiError(f"{where}: its {column} is not text, but {shortened(repr(value))}.")
    check_utf8(value, where)
    return value.replace("\r\n", "\n")


def _messages(where: str, column: str, value: object) -> tuple[Message, ...]:
    if not isinstance(value, list):
        raise LmtuiError(f"{where}: its {column} is not a list of messages.")
    if not value:
        raise LmtuiError(f"{where} has no {column} text. A pair needs a prompt and two answers.")
    messages = parse_messages(value, Place(f"{where}, {column}"))
    if any(each.images for each in messages):
        raise LmtuiError(f"{where} holds an image, which cannot be tuned on.")
    return tuple(map(_with_thoughts, messages))


def _with_thoughts(message: Message) -> Message:
    """Moves a message's thoughts into its content, where a pair keeps them."""
    if not message.thinking:
        return message
    block = THINK.padding.join([THINK.open, message.thinking.strip(), THINK.close])
    return structs.replace(message, content=block + THINK.gap + message.content, thinking="")


def _records(file: Path) -> Iterator[json_rows.Record]:
    """Yields the rows. JSON and Parquet keep the space that an answer begins with. A table's cells
    lose it."""
    if (kind := binary_tables.binary_kind(file)) == "parquet":
        return binary_tables.parquet_records(file, MAX_MEGABYTES)
    if kind is None:
        text = read_text(file, MAX_MEGABYTES)
        if (row := _lone_row(text)) is not None:
            return iter([("line 1", row)])
        if not file.is_file() or text.lstrip().startswith(("{", "[")):  # a pipe is read only once
            return json_rows.read_records(file, text, _SIDES)
    rows = read_table(file, _SIDES)
    return ((where, _with_spaces(row)) for where, row in rows)


def _lone_row(text: str) -> dict[str, Any] | None:
    """Returns a file's only row. A file of one such line would pass for an object of columns."""
    with suppress(msgspec.DecodeError):
        row = msgspec.json.decode(text, type=dict[str, Any])
        msgspec.convert(row.get("chosen"), str | list[dict[str, Any]])
        return row
    return None


def _with_spaces(row: dict[str, str]) -> dict[str, str]:
    if row.keys().isdisjoint(("prompt", *_PROMPT_PARTS)):  # each side is a whole text
        return row
    return row | {side: f" {row[side]}" for side in _SIDES if row.get(side)}
