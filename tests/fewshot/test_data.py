"""Data and task files as people save them."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtui import LmtuiError, Task, load_task
from lmtui.fewshot.data import read_rows
from lmtui.fewshot.starter import open_task
from lmtui.fewshot.task_file import library, save_task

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


@pytest.mark.parametrize("name", SAVED)
def test_each_gives_the_same_rows(tmp_path, name):
    (path := tmp_path / name).write_bytes(SAVED[name])
    assert read_rows(path, TASK) == ROWS
    assert open_task(path).fields == ["text", "label"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("txt,label\na,1", "no column 'text'"),
        ("text,label\na,1\nb,7", "row 3 has the unknown label '7'"),
        ("text,label\na,b,1", "row 2 has 3 cells"),
        ('{"text": "a", "label": 1}\n{"text"', "line 2"),
        ("", "no rows"),
        ("\0\0\x01", "binary"),
    ],
)
def test_mistakes_are_named(tmp_path, text, cause):
    (path := tmp_path / "data.txt").write_text(text)
    with pytest.raises(LmtuiError, match=cause):
        read_rows(path, TASK)


def test_a_small_gzip_that_unpacks_to_gigabytes(tmp_path):
    (path := tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(b"a" * 10**7) * 400)
    with pytest.raises(LmtuiError, match="limit of 100 MB"):
        read_rows(path, TASK)


def test_braces_in_data_are_data():
    assert TASK.shot(ROWS[0]) == "Review: café, “so” {label}\nSentiment: bad"


def test_a_misspelled_key_is_named(tmp_path):
    (path := tmp_path / "t.toml").write_text('example = "{a} {b}"\nanswer = "b"\nseperator = " "')
    with pytest.raises(LmtuiError, match="Did you mean 'separator'"):
        load_task(path)


@pytest.mark.parametrize("name", library())
def test_our_templates_as_windows_saves_them(tmp_path, name):
    task, path = load_task(name), tmp_path / f"{name}.toml"
    save_task(task, path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert load_task(path) == task and task.examples


def test_any_task_survives_saving(tmp_path):
    @given(st.text(), st.text(min_size=1))
    def check(instruction, separator):
        task = Task(example="{a} {b}", answer="b", instruction=instruction, separator=separator)
        save_task(task, tmp_path / "task.toml")
        assert load_task(tmp_path / "task.toml") == task

    check()
