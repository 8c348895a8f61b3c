"""Which column of a data file is what: an input, the options, or the answer."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from lmtui.data.fields import Nested, Row, as_text, look_up, plain_label
from lmtui.data.header import ANSWER_NAMES, INPUT_NAMES, are_classes
from lmtui.util.files import plain_key

PASSAGES = ("context", "passage", "paragraph", "document", "article", "story")
"""Fields that make a task extractive: a question about a passage has its answer there."""
_OTHER_ANSWER_NAMES = ("answers", "answerkey", "answer_key", "correct", "correct_answer", "gold")
_ID_NAMES = ("id", "idx", "index", "_row", "qid", "ind")
_INDEX_NAMES = re.compile(r"x|x1|\.\.\.1|level_0|row|row\.names|rowid|column1")
"""What R, pandas and spreadsheets call a column of row numbers that had no name."""
_OPTION_LISTS = ("choices", "options", "endings", "candidates")
_OPTION = re.compile(r"(sol|solution|choice|option|opt|op|ending|answer|ans)_?(\d|[a-h])")
_MOST_LABELS = 20
_MOST_PARTS = 10
_RAREST_KEY = 0.01
"""The share of the rows that must have a key, for a guess to use it."""
_CLOSING = re.compile(r"(<[^<>]{0,30}>|\[/?\w+\]|\"role\": \"\w+\"|\W)*+")
"""What may follow the answer in a text that was made for training."""


class Roles(Struct, frozen=True, kw_only=True):
    """What a user has said of a data file. The rest is guessed."""

    answer: str = ""
    columns: tuple[str, ...] = ()
    """The names of them all, for a file with no header."""
    inputs: tuple[str, ...] = ()
    choices: tuple[str, ...] | None = None
    """A column for each option, or one that holds their list. An empty tuple says there is none."""
    labels_file: str | None = None


def names_in(given: Sequence[str] | str | None) -> tuple[str, ...]:
    names = given.split(",") if isinstance(given, str) and given else given or ()
    return tuple(map(str, names))


def opened_up(row: Row) -> Row:
    """Returns the rows with each object's keys as columns, such as question.stem.

    Options and spans stay whole.
    """
    result: Row = {}
    for name, value in row.items():
        is_object = isinstance(value, Nested) and value.startswith("{")
        if is_object and name not in (*_OPTION_LISTS, *ANSWER_NAMES, *_OTHER_ANSWER_NAMES):
            inner = json.loads(value)
            result |= {f"{name}.{plain_key(key)}": as_text(inner[key]) for key in inner}
        else:
            result[name] = value
    return result


def content_columns(rows: list[Row]) -> list[str]:
    """Returns the columns that have content, in the order of the fullest row, since any row may
    lack a key.
    """
    counts = Counter(name for row in rows for name in row)
    fullest = max(rows, key=len)
    names = [n for n in dict.fromkeys([*fullest, *counts]) if counts[n] >= _RAREST_KEY * len(rows)]
    if len(names) > 2 and _is_index(names[0], rows):
        del names[0]
    return list(filter(_can_be_field, names))


def answer_column(columns: list[str], rows: list[Row]) -> str | None:
    named = [name for name in ANSWER_NAMES if name in columns]
    named = named or [name for name in _OTHER_ANSWER_NAMES if name in columns]
    if named and all(are_twins(other, named[0], rows) for other in named[1:]):
        return named[0]
    if not named and len(columns) == 2 and _ends_in_answer(columns, rows):
        return columns[1]
    return None


def option_columns(columns: list[str], rows: list[Row]) -> list[str]:
    """Returns the columns that look like a row's options.

    Whether the answers name them is not checked here.
    """
    for name in columns:
        is_named = name.rpartition(".")[2] in _OPTION_LISTS
        if is_named and any(value.startswith(("[", "{")) for value in column(name, rows)):
            return [name]
    numbered = [name for name in columns if _OPTION.fullmatch(name)]
    lettered = [name for name in columns if name in tuple("abcdefgh")]
    found = sorted(numbered or lettered)
    return found if 1 < len(found) < len(columns) else []


def classes_of(values: list[str]) -> list[str]:
    """Returns a column's classes, each in its commonest spelling; none if it holds free text."""
    if values and all(
        re.fullmatch(r"[A-Z]+:[a-z]+", value) for value in values
    ):  # TREC's coarse:fine
        return sorted({value.partition(":")[0] for value in values})
    counts = Counter(filter(None, values)).most_common()
    spellings = {plain_label(value): value for value, _ in reversed(counts)}
    are_few = 2 <= len(spellings) <= min(_MOST_LABELS, len(values) / 2)
    if are_few and not any(isinstance(value, Nested) for value in values):
        return sorted(unicodedata.normalize("NFC", each) for each in spellings.values())
    return []


def column(name: str, rows: list[Row]) -> list[str]:
    """Returns a column's values, with 1.0 as 1: pandas writes whole numbers so, once a column has
    had a gap.
    """
    return [_plain_number(look_up(row, name) or "") for row in rows]


def are_twins(first: str, second: str, rows: list[Row]) -> bool:
    """Whether two columns sort the rows into the same classes."""
    left, right = (list(map(plain_label, column(name, rows))) for name in (first, second))
    classes = len(set(zip(left, right, strict=True)))
    return are_classes(left) and 1 < classes == len(set(left)) == len(set(right))


def whole_examples(answer: str, inputs: list[str], rows: list[Row]) -> set[str]:
    """Returns the columns that are ready-made texts, as Alpaca's is: another input, and then the
    answer.
    """
    rows, counts = rows[:: len(rows) // 100 + 1], Counter[str]()
    for row in rows:
        texts = {name: row[name] for name in inputs if row.get(name)}
        longest = sorted(texts, key=lambda name: -len(texts[name]))[:_MOST_PARTS]
        for name in longest:
            parts = [texts[each] for each in longest if each != name]
            counts[name] += _is_whole(texts[name], parts, look_up(row, answer) or "")
    return {name for name, count in counts.items() if count >= 0.8 * len(rows)}


def _is_whole(text: str, parts: list[str], gold: str) -> bool:
    if isinstance(text, Nested):
        gold, *parts = (json.dumps(each, ensure_ascii=False)[1:-1] for each in (gold, *parts))
    before, found, after = text.rpartition(gold or "\0")
    return bool(found and _CLOSING.fullmatch(after)) and any(part in before for part in parts)


def _ends_in_answer(columns: list[str], rows: list[Row]) -> bool:
    """Whether the last column is the answer.

    Of two columns the second is the answer, unless the first looks more like one.
    """
    first, last = (list(filter(None, column(name, rows))) for name in columns)
    if classes_of(last):
        return True
    return not classes_of(first) and columns[1] not in INPUT_NAMES


def _plain_number(value: str) -> str:
    whole = re.fullmatch(r"(-?\d+)(?:[.,]0+)?", value)
    return unicodedata.normalize("NFKC", whole[1]) if whole else value


def _can_be_field(name: str) -> bool:
    return name not in _ID_NAMES and any(map(str.isalnum, name)) and not set(name) & set("{}:\"'")


def _is_index(name: str, rows: list[Row]) -> bool:
    if not _INDEX_NAMES.fullmatch(name):
        return False
    numbers = column(name, rows)
    return any(numbers == [str(at) for at in range(n, n + len(rows))] for n in (0, 1))
