"""Data files as people save them."""

import csv
import gzip
import io
import json

import pytest
from msgspec import structs
from saved_tables import FORMS

from lmtui import LmtuiError, Task
from lmtui.tasks.starter import open_task
from lmtui.tasks.task_file import read_rows
from lmtui.util.errors import LmtuiWarning

TASK = Task(
    example="Review: {text}\nSentiment: {label}", answer="label", labels={"0": "bad", "1": "good"}
)
ROWS = [
    {"text": text, "label": str(at % 2)}
    for at, text in enumerate(["café, “so” {label}", "None", "NA", "007", 'a "b"; c'])
]


def delimited(delimiter=",", header=("text", "label"), label=str):
    csv.writer(output := io.StringIO(), delimiter=delimiter).writerows(
        [header, *((r["text"], label(r["label"])) for r in ROWS)]
    )
    return output.getvalue()


SAVED = {
    "plain.csv": delimited().encode(),
    "bom.csv": delimited().encode("utf-8-sig"),
    "excel.txt": delimited("\t").encode("utf-16"),
    "windows.CSV": delimited(";").encode("cp1252"),
    "header.csv": delimited(header=(" Text ", "LABEL")).encode(),
    "title.csv": ("My reviews,\r\n\r\n" + delimited().replace("\r\n", "\r\n,\r\n")).encode(),
    "floats.csv": delimited(label=float).encode(),
    "words.tsv": delimited("\t", label=lambda value: TASK.labels[value].upper()).encode(),
    "list.json": json.dumps(
        [row | {"label": int(row["label"])} for row in ROWS], indent=1
    ).encode(),
    "lines.jsonl.gz": gzip.compress("\n\n".join(map(json.dumps, ROWS)).encode()),
}


@pytest.mark.filterwarnings("ignore:.*windows-1252")
@pytest.mark.parametrize("name", SAVED)
def test_each_gives_the_same_rows(tmp_path, name):
    (path := tmp_path / name).write_bytes(SAVED[name])
    assert read_rows(path, TASK) == ROWS
    assert open_task(path).pattern_fields == ["text", "label"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("txt,label\na,1", "no column 'text'"),
        ("text,label\na,1\nb,7", "row 3 has the unknown label '7'"),
        ("text,label\na,b,1", "row 2 has 3 cells"),
        ('{"text": "a", "label": 1}\n{"text"', "line 2"),
        ('{"text": "a", "label": 1}\n{"text": "b"\n{"text": "c", "label": 1}', "line 2"),
        ('{\n "rows": [\n  {"text": "a" "label": 1}\n ]\n}', "line 3"),
        ('{"text": ["a", "b"], "label": [1]}', "'text' has 2, 'label' has 1"),
        ('{"a": [{"text": "a", "label": 1}], "b": [{"text": "b", "label": 0}]}', "'a', 'b'"),
        ('[{"text": "a", "label": NaN}]', "item 1 has an empty 'label'"),
        ('[{"text": "a", "label": 1}, 7]', "item 2 is not a JSON object"),
        ("a fine film,1\na dull mess,0", "--columns text,label"),
        ('[{"text": "a", "label": 1},\n]', "comma after the last"),
        ("text,label\na\0,1", "line 2 holds a NUL"),
        ("", "no rows"),
        ("\0\0\x01", "binary"),
    ],
)
def test_mistakes_are_named(tmp_path, text, cause):
    (path := tmp_path / "data.txt").write_text(text)
    with pytest.raises(LmtuiError, match=cause):
        read_rows(path, TASK)


@pytest.mark.parametrize(("start", "cause"), [("```json", "code fence"), ("// mine", "comments")])
def test_what_does_not_belong_in_json_is_named(tmp_path, start, cause):
    (path := tmp_path / "data.json").write_text(f"{start}\n{json.dumps(ROWS)}")
    with pytest.raises(LmtuiError, match=cause):
        read_rows(path, TASK)


def test_a_small_gzip_that_unpacks_to_gigabytes(tmp_path):
    (path := tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(b"a" * 10**7) * 400)
    with pytest.raises(LmtuiError, match="limit of 100 MB"):
        read_rows(path, TASK)


@pytest.mark.parametrize("name", FORMS)
def test_each_programs_form_gives_the_same_rows(tmp_path, name):
    (path := tmp_path / name).write_bytes(FORMS[name](ROWS))
    assert read_rows(path, TASK) == ROWS
    assert open_task(path).pattern_fields == ["text", "label"]


def test_the_only_list_that_has_the_tasks_columns_is_taken(tmp_path):
    (path := tmp_path / "d.json").write_text(json.dumps({"by": [{"name": "x"}], "rows": ROWS}))
    assert read_rows(path, TASK) == ROWS


def test_one_row_that_holds_a_list_of_objects_is_one_row(tmp_path):
    (path := tmp_path / "d.jsonl").write_text(json.dumps(ROWS[1] | {"votes": [{"by": "x"}]}))
    assert read_rows(path, TASK) == [ROWS[1]]


def test_half_a_character_is_replaced_and_reported(tmp_path):
    rows = [{"text": "whole 🦦", "label": 0}, {"text": "cut \ud83e", "label": 1}]
    (path := tmp_path / "d.json").write_text(json.dumps(rows))
    with pytest.warns(LmtuiWarning, match="item 2: half of a character"):
        assert [row["text"] for row in read_rows(path, TASK)] == ["whole 🦦", "cut \ufffd"]


def test_the_header_of_a_second_joined_file_is_no_row(tmp_path):
    (path := tmp_path / "d.csv").write_text(delimited() * 2)
    assert read_rows(path, TASK) == ROWS * 2


@pytest.mark.parametrize("text", [delimited().partition("\n")[2], delimited()])
def test_named_columns_read_a_file_with_or_without_its_header(tmp_path, text):
    (path := tmp_path / "d.csv").write_text(text)
    assert read_rows(path, structs.replace(TASK, columns=("text", "label"))) == ROWS


def test_more_names_than_columns(tmp_path):
    (path := tmp_path / "d.csv").write_text("fine,1\ndull,0")
    with pytest.raises(LmtuiError, match="3 columns were named"):
        read_rows(path, structs.replace(TASK, columns=("id", "text", "label")))
