"""Pairs of a better and a worse answer, in the two forms that TRL reads: plain text, and chat."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from lmtui.errors import LmtuiError, check_utf8, did_you_mean, shortened
from lmtui.fewshot import binary_tables, json_rows
from lmtui.fewshot.data import MAX_MEGABYTES, files_of, read_table
from lmtui.fewshot.hub_data import is_hub_name
from lmtui.files import STDIN, plain_key, read_text, user_path
from lmtui.text.prompt import Message

MAX_PAIRS = 200_000
SETS = {path.stem: path for path in sorted((Path(__file__).parent / "sets").glob("*.csv"))}
COLUMNS = ("prompt", "chosen", "rejected")


class Preference(Struct, frozen=True):
    prompt: str | tuple[Message, ...]
    """A text, or a conversation up to the answer."""
    chosen: str
    rejected: str
    raw: bool = False
    """Whether a text is to be continued as it stands, even by a chat model."""
    place: str = ""
    """As a message names it: its file and its row."""

    @property
    def question(self) -> str:
        return self.prompt if isinstance(self.prompt, str) else self.prompt[-1].content

    def as_row(self) -> dict[str, Any]:
        if isinstance(self.prompt, str):
            row = {"prompt": self.prompt, "chosen": self.chosen, "rejected": self.rejected}
            return row | {"raw": self.raw}
        chosen, rejected = Message("assistant", self.chosen), Message("assistant", self.rejected)
        return {
            "prompt": list(map(_as_dict, self.prompt)),
            "chosen": [_as_dict(chosen)],
            "rejected": [_as_dict(rejected)],
        }


def read_preferences(source: str | Path) -> list[Preference]:
    """A data file, or one of our own sets. A file of that name wins."""
    path = user_path(source)
    if path != STDIN and not is_hub_name(path) and not path.exists():
        if str(source) not in SETS:
            raise LmtuiError(
                f"There is no file {shortened(str(source))}. Give a data file with the columns "
                f"prompt, chosen and rejected, or one of: {', '.join(SETS)}."
            )
        path = SETS[str(source)]
    pairs = []
    for file in files_of(path):
        for where, record in _records(file):
            pairs.append(from_row(f"{file}, {where}", record))
            if len(pairs) > MAX_PAIRS:
                raise LmtuiError(f"{path} has more than {MAX_PAIRS:,} pairs. Use a part of it.")
    if not pairs:
        raise LmtuiError(f"{path} has no rows of data.")
    return pairs


def from_row(where: str, record: object) -> Preference:
    if not isinstance(record, dict):
        raise LmtuiError(f"{where} is not an object with prompt, chosen and rejected.")
    row = {plain_key(str(key)): value for key, value in record.items()}
    is_chat = isinstance(row.get("chosen"), list)
    for column in COLUMNS[1:] if is_chat else COLUMNS:
        if column not in row:
            raise LmtuiError(f"{where} has no column '{column}'. {did_you_mean(column, row)}")
    if is_chat:
        return _conversation(where, row)
    chosen, rejected = (_text(where, side, row[side]) for side in COLUMNS[1:])
    if isinstance(row["prompt"], list):
        return Preference(_messages(where, "prompt", row["prompt"]), chosen, rejected, place=where)
    prompt = _text(where, "prompt", row["prompt"])
    return Preference(prompt, chosen, rejected, row.get("raw") is True, where)


def _conversation(where: str, row: dict[str, Any]) -> Preference:
    """Some data sets repeat the prompt at the start of each side."""
    chosen, rejected = (_messages(where, side, row[side]) for side in COLUMNS[1:])
    if chosen[:-1] != rejected[:-1] or {chosen[-1].role, rejected[-1].role} != {"assistant"}:
        raise LmtuiError(f"{where}: its two sides must differ only in the assistant's last answer.")
    prompt = chosen[:-1]
    if isinstance(row.get("prompt"), list):
        given = _messages(where, "prompt", row["prompt"])
        prompt = prompt if prompt[: len(given)] == given else given + prompt
    elif not prompt:
        prompt = (Message("user", _text(where, "prompt", row.get("prompt"))),)
    return Preference(prompt, chosen[-1].content, rejected[-1].content, place=where)


def _text(where: str, column: str, value: object) -> str:
    if value is None or value == "":
        raise LmtuiError(f"{where} has no {column} text. A pair needs a prompt and two answers.")
    if not isinstance(value, str):
        raise LmtuiError(f"{where}: its {column} is not text, but {shortened(repr(value))}.")
    check_utf8(value, where)
    return value.replace("\r\n", "\n")


def _messages(where: str, column: str, value: object) -> tuple[Message, ...]:
    try:
        messages = msgspec.convert(value, tuple[Message, ...])
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise LmtuiError(
            f"{where}: its {column} is not a list of messages, each with a role and a content "
            f"({error})."
        ) from None
    if not messages:
        raise LmtuiError(f"{where} has no {column} text. A pair needs a prompt and two answers.")
    check_utf8("".join(each.content for each in messages), where)
    return messages


def _as_dict(message: Message) -> dict[str, str]:
    return {"role": message.role, "content": message.content}


def _records(file: Path) -> Iterator[json_rows.Record]:
    """JSON and Parquet keep the space that an answer begins with. A table's cells lose it."""
    if (kind := binary_tables.binary_kind(file)) == "parquet":
        return binary_tables.parquet_records(file, MAX_MEGABYTES)
    if kind is None:
        text = read_text(file, MAX_MEGABYTES)
        if (row := _lone_conversation(text)) is not None:
            return iter([("line 1", row)])
        if not file.is_file() or text.lstrip().startswith(("{", "[")):  # a pipe is read only once
            return json_rows.read_records(file, text, COLUMNS)
    rows = read_table(file, COLUMNS)
    return ((where, _with_spaces(row)) for where, row in rows)


def _lone_conversation(text: str) -> dict[str, Any] | None:
    """A file of one such line would pass for an object of columns."""
    with suppress(msgspec.DecodeError):
        row = msgspec.json.decode(text, type=dict[str, Any])
        msgspec.convert(row.get("chosen"), list[Message])
        return row
    return None


def _with_spaces(row: dict[str, str]) -> dict[str, str]:
    cells = {column: row.get(column, "") for column in COLUMNS}
    return cells | {side: f" {cells[side]}" for side in COLUMNS[1:] if cells[side]}
