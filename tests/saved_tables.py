"""Rows of text, saved as pandas, R, Excel and Python's json module save a table."""

import csv
import io
import json
import re
from functools import partial


def _typed(rows):
    """These programs hold a column of whole numbers as numbers."""
    numeric = [k for k in rows[0] if all(re.fullmatch(r"0|-?[1-9]\d*", row[k]) for row in rows)]
    return [row | {key: int(row[key]) for key in numeric} for row in rows]


def _csv(table, **options):
    csv.writer(output := io.StringIO(), **{"lineterminator": "\n"} | options).writerows(table)
    return output.getvalue()


def pandas_csv(rows, again=False, floats=False):
    """`again`: read back with its index as a column, and saved once more."""
    table = [["", *["Unnamed: 0"] * again, *rows[0]]]
    for at, row in enumerate(_typed(rows)):
        cells = [float(v) if floats and isinstance(v, int) else v for v in row.values()]
        table.append([at, *[at] * again, *cells])
    return _csv(table).encode()


def pandas_json(rows, orient):
    rows, places = _typed(rows), list(range(len(rows)))
    cells = [list(row.values()) for row in rows]
    document = {
        "columns": {key: {at: rows[at][key] for at in places} for key in rows[0]},
        "index": dict(enumerate(rows)),
        "split": {"columns": list(rows[0]), "index": places, "data": cells},
        "records": rows,
        "table": {
            "schema": {"fields": [{"name": key} for key in ("index", *rows[0])]},
            "data": [{"index": at} | rows[at] for at in places],
        },
    }[orient]
    return json.dumps(document, separators=(",", ":")).replace("/", "\\/").encode()


def r_table(rows, separator, corner, quote):
    """R numbers its rows from 1, and quotes all but numbers."""
    table = [[*corner, *rows[0]]]
    table += [[str(at), *row.values()] for at, row in enumerate(_typed(rows), 1)]

    def cell(value):
        return '"' + value.replace('"', quote) + '"' if isinstance(value, str) else str(value)

    return "".join(separator.join(map(cell, row)) + "\n" for row in table).encode()


def r_read_back(rows):
    """read.csv names the column of row numbers X."""
    numbered = [{"X": str(at)} | row for at, row in enumerate(rows, 1)]
    return r_table(numbered, ",", [""], '""')


def excel(rows, delimiter, encoding):
    """With the empty column and rows that a sheet's used range often takes in."""
    table = [[*rows[0], ""], *([*row.values(), ""] for row in rows)]
    table += [[""] * len(table[0])] * 2
    return _csv(table, delimiter=delimiter, lineterminator="\r\n").encode(encoding)


def indented(shape):
    return lambda rows: json.dumps(shape(_typed(rows)), indent=2).encode()


FORMS = {
    "pandas.csv": pandas_csv,
    "pandas-twice.csv": partial(pandas_csv, again=True),
    "pandas-floats.csv": partial(pandas_csv, floats=True),
    **{
        f"pandas-{orient}.json": partial(pandas_json, orient=orient)
        for orient in ("columns", "index", "split", "records", "table")
    },
    "r-csv.csv": partial(r_table, separator=",", corner=[""], quote='""'),
    "r-csv2.csv": partial(r_table, separator=";", corner=[""], quote='""'),
    "r-twice.csv": r_read_back,
    "r-table.txt": partial(r_table, separator=" ", corner=[], quote='\\"'),
    "r-tabs.tsv": partial(r_table, separator="\t", corner=[], quote='\\"'),
    "excel.csv": partial(excel, delimiter=",", encoding="utf-8-sig"),
    "excel-europe.csv": partial(excel, delimiter=";", encoding="utf-8-sig"),
    "excel-unicode.txt": partial(excel, delimiter="\t", encoding="utf-16"),
    "list.json": indented(list),
    "under-a-key.json": indented(lambda rows: {"name": "x", "tags": ["y"], "examples": rows}),
    "under-two-keys.json": indented(lambda rows: {"result": {"count": 1, "rows": rows}}),
    "columns.json": indented(lambda rows: {key: [row[key] for row in rows] for key in rows[0]}),
    "by-id.json": indented(lambda rows: {f"q{at}": row for at, row in enumerate(rows)}),
    "lists.json": indented(lambda rows: [list(rows[0]), *(list(row.values()) for row in rows)]),
    "one-after-another.json": lambda rows: "".join(
        json.dumps(row, indent=2) + "\n" for row in rows
    ).encode(),
}
