"""Benchmarks in the shapes in which they are published."""

import datetime
import json
import zipfile
from pathlib import Path

import pytest
from msgspec import structs

from lmtui import LmtuiError, Task, load_task
from lmtui.tasks.starter import describe_guess, open_task
from lmtui.tasks.task_file import WholeTask, read_rows
from lmtui.tasks.task_saving import save_task
from lmtui.util.errors import LmtuiWarning

TASK = Task(example="{text}: {label}", answer="label", labels={"0": "bad", "1": "good"})
ROWS = [
    {"text": text, "label": str(at % 2)} for at, text in enumerate(["café", "NA", "007", "a, b"])
]


def lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def rows_of(task):
    return read_rows(Path(task.test), task)


def workbook(name, **sheets):
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return Path(name)


def test_parquet():
    import pyarrow
    from pyarrow import parquet

    rows = [row | {"label": float(row["label"]), "__index_level_0__": 7} for row in ROWS]
    parquet.write_table(pyarrow.Table.from_pylist(rows), "d.parquet")
    assert rows_of(open_task("d.parquet")) == ROWS


def test_a_workbooks_table_is_found_under_its_title_and_after_its_notes():
    cells = [[row["text"], int(row["label"])] for row in ROWS]
    path = workbook(
        "d.xlsx", notes=[["Read me"]], data=[["Reviews"], [], ["Text", "Label"], *cells]
    )
    assert read_rows(path, TASK) == rows_of(open_task(path)) == ROWS


def test_cells_read_as_a_spreadsheet_shows_them():
    path = workbook("d.xlsx", s=[["text", "answer"], [datetime.date(2020, 1, 2), 0.1 + 0.2]])
    assert rows_of(open_task(path)) == [{"text": "2020-01-02", "answer": "0.3"}]


def test_of_sheets_that_fit_alike_the_one_that_was_read_is_named():
    table = [["text", "label"], ["fine", 1]]
    with pytest.warns(LmtuiWarning, match="'train' was read, and not test"):
        read_rows(workbook("d.xlsx", train=table, test=table), TASK)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"PAR1 torn", "as Parquet"), (b"PK\x03\x04 torn", "workbook"), (b"\xd0\xcf\x11\xe0", "xlsx")],
)
def test_a_damaged_file_is_named(data, cause):
    Path("d.bin").write_bytes(data)
    with pytest.raises(LmtuiError, match=cause):
        read_rows(Path("d.bin"), TASK)


def test_a_small_workbook_that_unpacks_past_the_limit(monkeypatch):
    monkeypatch.setattr("lmtui.data.reading.MAX_MEGABYTES", 1)
    with zipfile.ZipFile("d.xlsx", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/sharedStrings.xml", b"a" * 2_000_000)
    with pytest.raises(LmtuiError, match="limit of 1 MB"):
        read_rows(Path("d.xlsx"), TASK)


@pytest.mark.parametrize(
    ("first", "second"),
    [("0", "1"), ("__label__0", "__label__1"), ("HUM:ind", "LOC:city")],
)
def test_a_label_before_each_text(first, second):
    texts = ["dull , slow , long", "a joy", "1 star , no more", "fine"]
    labels = [first, second] * 2
    Path("d.dev").write_text("".join(f"{a} {b}\n" for a, b in zip(labels, texts, strict=True)))
    task = open_task("d.dev")
    assert [row["text"] for row in rows_of(task)] == texts
    assert list(task.labels) == (["HUM", "LOC"] if ":" in first else ["0", "1"])


def test_a_table_whose_texts_begin_with_numbers_stays_a_table():
    Path("d.csv").write_text("1 + 1,2\n1 + 2,3\n2 + 2,4\n2 + 3,5")
    assert rows_of(open_task("d.csv", columns="question,answer"))[0]["question"] == "1 + 1"


def test_labels_in_a_file_of_their_own():
    rows = [{"goal": f"goal {n}", "sol1": f"a{n}", "sol2": f"b{n}"} for n in range(3)]
    Path("valid-labels.lst").write_text("0\r\n1\r\n1\r\n\r\n")
    task = open_task(lines("valid.jsonl", rows))
    assert [task.word(row) for row in rows_of(task)] == ["a0", "b1", "b2"]
    assert "Goal: goal 0\n    Answer:\n" in describe_guess(task)
    save_task(WholeTask(task), Path("saved/valid.toml"))
    assert load_task("saved/valid.toml") == task
    Path("valid-labels.lst").write_text("0\n1\n")
    with pytest.raises(LmtuiError, match="2 labels for the 3 rows"):
        rows_of(task)


def test_a_text_on_each_line_and_its_label_elsewhere():
    Path("d.txt").write_text("\n".join(row["text"] for row in ROWS))
    Path("gold.txt").write_text("label\n" + "\n".join(row["label"] for row in ROWS))
    assert rows_of(open_task("d.txt", columns="text", labels_file="gold.txt")) == ROWS


def test_squads_articles_give_a_row_for_each_question():
    spans = [{"text": text, "answer_start": 0} for text in ("Ann", "Ann Lee", "Ann")]
    questions = [{"id": n, "question": f"Who {n}?", "answers": spans} for n in range(2)]
    article = {"title": "T", "paragraphs": [{"context": "Ann Lee won.", "qas": questions}] * 2}
    Path("squad.json").write_text(json.dumps({"data": [article] * 2, "version": "1.1"}))
    task = open_task("squad.json")
    rows = rows_of(task)
    assert (len(rows), task.inputs, task.metric) == (8, ["context", "question"], "f1")
    assert task.right_answers(rows[0]) == ["Ann", "Ann Lee"]


OPTIONS = ["red", "blue", "green"]
SHAPES = {
    "a list and an index": lambda n: {"question": "Q", "choices": OPTIONS, "answer": n},
    "a list and a text": lambda n: {"question": "Q", "options": OPTIONS, "answer": OPTIONS[n]},
    "columns and a letter": lambda n: {
        "question": "Q",
        **dict(zip("ABC", OPTIONS, strict=True)),
        "answer": "ABC"[n],
    },
    "columns counted from 1": lambda n: {
        "question": "Q",
        **{f"option{at}": text for at, text in enumerate(OPTIONS, 1)},
        "answer": str(n + 1),
    },
    "labelled objects in the question": lambda n: {
        "id": "x",
        "question": {
            "stem": "Q",
            "choices": [{"text": text, "label": "123"[at]} for at, text in enumerate(OPTIONS)],
        },
        "answerKey": "123"[n],
    },
    "an object of lists": lambda n: {
        "question": "Q",
        "choices": {"text": OPTIONS, "label": [*"ABC"]},
        "answerKey": "ABC"[n],
    },
    "a list as pandas spells it": lambda n: {"question": "Q", "choices": str(OPTIONS), "answer": n},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_of_multiple_choice(shape):
    task = open_task(lines("d.jsonl", map(SHAPES[shape], range(3))))
    shots = [task.shot(row) for row in rows_of(task)]
    assert shots == [f"Question: Q\nAnswer: {text}" for text in OPTIONS]
    whole = WholeTask(task.with_examples(rows_of(task)))
    save_task(whole, Path("d.toml"))
    assert load_task("d.toml") == whole.task


def test_paths_reach_into_a_row():
    lines("d.jsonl", [{"Q": {"parts": ["a", "b"]}, "gold": {"n": 1.50}}])
    task = Task(example="{q.parts[1]} {gold.n}", answer="gold.n", test="d.jsonl")
    assert task.shot(rows_of(task)[0]) == "b 1.5"
    with pytest.raises(LmtuiError, match=r"has no 'q.parts\[2\]'"):
        rows_of(structs.replace(task, example="{q.parts[2]} {gold.n}"))


def test_the_user_may_say_which_column_is_what():
    name = lines("d.jsonl", [{"q": "Q", "note": "N", "x": "yes", "y": "no", "key": 1}])
    task = open_task(name, answer="key", inputs="q", choices="x,y")
    assert task.shot(rows_of(task)[0]) == "Q: Q\nAnswer: no"
    with pytest.raises(LmtuiError, match="Did you mean 'note'"):
        open_task(name, answer="key", inputs="notes")


def test_worked_answers_are_scored_by_their_number():
    assert open_task(lines("d.jsonl", [{"question": "?", "answer": "2 + 3.\n#### 5"}])).metric == (
        "number"
    )
