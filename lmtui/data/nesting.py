"""Records that each hold several rows, as SQuAD's articles hold paragraphs, and those questions."""

from collections.abc import Collection, Iterator
from typing import Any

from lmtui.data.json_rows import Record
from lmtui.util.files import plain_key

_QUESTIONS = frozenset({"question", "query"})
_DEEPEST = 4


def unnested(where: str, record: dict[str, Any], needed: Collection[str]) -> Iterator[Record]:
    """A row for each item of the inner lists that have the `needed` columns which the record
    lacks, with the columns of all that is around it. With none needed, a row for each question."""
    keys = set(map(plain_key, record))
    missing = set(needed) - keys
    has_all = not missing if needed else not keys.isdisjoint(_QUESTIONS)
    path = None if has_all else _path_to(record, missing, _DEEPEST)
    yield from _rows(where, record, path or [])


def _path_to(record: dict[str, Any], missing: set[str], depth: int) -> list[str] | None:
    for key, items in record.items() if depth else ():
        for item in items[:20] if isinstance(items, list) else ():
            if not isinstance(item, dict):
                break
            keys = set(map(plain_key, item))
            is_row = missing <= keys if missing else not keys.isdisjoint(_QUESTIONS)
            if is_row:
                return [key]
            if rest := _path_to(item, missing - keys, depth - 1):
                return [key, *rest]
    return None


def _rows(where: str, record: dict[str, Any], path: list[str]) -> Iterator[Record]:
    items = record.get(path[0]) if path else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        yield where, record
        return
    around = {key: value for key, value in record.items() if key != path[0]}
    for at, item in enumerate(items, 1):
        yield from _rows(f"{where}, {path[0]} {at}", around | item, path[1:])
