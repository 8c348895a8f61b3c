"""Data files that are not text: which kind one is, how large it unpacks, and Parquet's rows."""

import json
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from lmtui.data.json_rows import Record
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.files import plain_key

MAX_CELLS = 20_000_000
_SHORT_FLOATS = {"float": "f", "halffloat": "e"}
"""Arrow's names for them, and struct's."""


def binary_kind(path: Path) -> Literal["parquet", "xlsx"] | None:
    start = b""
    with suppress(OSError):  # reading it as text will name the cause
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise LmtuiError(f"{path} is an old or a locked workbook. Save it as .xlsx or as CSV.")
    if start == b"PAR1":
        return "parquet"
    return "xlsx" if start == b"PK\x03\x04" else None


def parquet_records(path: Path, megabytes: int) -> Iterator[Record]:
    from pyarrow import parquet

    with reading(path, "Parquet"), parquet.ParquetFile(path) as file:
        size = 0
        for part in _unpacked_sizes(path, file):
            check_size(path, size := size + part, megabytes)
        own = [each for each in file.schema_arrow if not each.name.startswith("__index_level_")]
        kinds = {each.name: each.type for each in own}
        classes = [name for name in _classes(file.schema_arrow) if name in kinds]
        number, binary = 0, set()
        for batch in file.iter_batches(batch_size=256):
            for stored in batch.to_pylist():
                number += 1
                record = {}
                for name, kind in kinds.items():
                    try:
                        record[name] = _as_written(stored[name], kind)
                    except UnicodeDecodeError:
                        record[name] = None
                        binary.add(name)
                record |= {name: None for name in classes if record[name] == -1}  # unlabelled
                yield f"row {number}", record
    for name in sorted(binary):
        warn(f"{path}: '{name}' holds bytes that are not UTF-8 text, which were read as empty.")


def parquet_values(path: Path, megabytes: int) -> Iterator[Any]:
    """Yields each row as an object, with its values as they are stored."""
    from pyarrow import parquet

    with reading(path, "Parquet"), parquet.ParquetFile(path) as file:
        for size in accumulate(_unpacked_sizes(path, file)):
            check_size(path, size, megabytes)
        for batch in file.iter_batches(batch_size=256):
            yield from batch.to_pylist()


def class_names(path: Path, column: str) -> list[str]:
    """Returns the names of a column's classes, which the datasets library keeps in its Parquet
    files.
    """
    if binary_kind(path) != "parquet":
        return []
    from pyarrow import parquet

    classes = _classes(parquet.read_schema(path))
    return next((classes[name] for name in classes if plain_key(name) == column), [])


def check_size(path: Path, size: int, megabytes: int) -> None:
    if size > megabytes * 1_000_000:
        raise LmtuiError(f"{path} holds more than the limit of {megabytes} MB. Use a part of it.")


def check_cells(path: Path, count: int) -> None:
    if count > MAX_CELLS:
        raise LmtuiError(
            f"{path} holds more than the limit of {MAX_CELLS:,} cells. Use a part of it."
        )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except LmtuiError:
        raise
    except Exception as error:  # on a damaged file, these libraries raise errors of every kind
        raise LmtuiError(f"Could not read {path} as {kind}: {str(error).rstrip('.')}.") from None


def _classes(schema: Any) -> dict[str, list[str]]:
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        named = {key: each for key, each in features.items() if isinstance(each, dict)}
        return {
            key: list(map(str, each["names"])) for key, each in named.items() if "names" in each
        }
    return {}


def _unpacked_sizes(path: Path, file: Any) -> Iterator[int]:
    """Yields bytes, in parts that are each safe to measure once those before it are within the
    limit.

    Parquet stores a repeated text once, so its own figures can be a thousandth of the truth.
    """
    from pyarrow import compute, parquet

    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    chunks = [
        (g, c, each.column(c)) for g, each in enumerate(groups) for c in range(each.num_columns)
    ]
    check_cells(path, sum(chunk.num_values for *_, chunk in chunks))
    stored = sum(chunk.total_uncompressed_size for *_, chunk in chunks)
    yield stored
    texts = {c for _, c, chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    with parquet.ParquetFile(path, read_dictionary=sorted(texts)) as packed:
        for group, column, chunk in chunks:
            own, size = chunk.total_uncompressed_size, 0
            if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
                yield max(chunk.num_values * file.schema.column(column).length - own, 0)
            elif column in texts and "DELTA_BYTE_ARRAY" in chunk.encodings:  # shared beginnings
                yield -own
                rows = max(200_000_000 // max(own, 1), 1)
                for batch in file.reader.iter_batches(rows, [group], [column]):
                    yield batch.nbytes
            elif column in texts and chunk.has_dictionary_page:
                for array in packed.reader.read_row_group(group, [column]).column(0).chunks:
                    if hasattr(leaf := _leaf(array), "dictionary"):
                        lengths = compute.binary_length(leaf.dictionary).take(leaf.indices)
                        size += compute.sum(lengths).as_py() or 0
                    else:
                        size += leaf.nbytes
                yield max(size - own, 0)


def _leaf(array: Any) -> Any:
    """Returns the values of one column, out of the lists and objects that hold them."""
    while array.type.num_fields:
        array = array.values if hasattr(array, "values") else array.field(0)
    return array


def _as_written(value: Any, kind: Any) -> Any:
    """Returns a value as a text file would spell it."""
    if isinstance(value, float):
        return None if math.isnan(value) else _shortest(value, _SHORT_FLOATS.get(str(kind)))
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, dict) and kind.num_fields:
        return {key: _as_written(each, kind.field(key).type) for key, each in value.items()}
    if isinstance(value, list) and hasattr(kind, "item_type"):  # a map
        return {str(key): _as_written(each, kind.item_type) for key, each in value}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_as_written(each, kind.value_type) for each in value]
    return value


def _shortest(value: float, code: str | None) -> float:
    """Returns a number with the fewest digits that name the same number in its own precision."""
    for digits in range(1, 10) if code else ():
        short = float(f"{value:.{digits}g}")
        with suppress(OverflowError):
            if struct.pack(str(code), short) == struct.pack(str(code), value):
                return short
    return value
