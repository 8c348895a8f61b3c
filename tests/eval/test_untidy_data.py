"""Data with gaps, formats and leftovers, as the model gets to see it."""

import cProfile
import json
import tracemalloc
import unicodedata
import warnings
from datetime import datetime, time
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from openpyxl.styles import Font
from pyarrow import parquet

from lmtui import LmtuiError
from lmtui.tasks.starter import open_task
from lmtui.tasks.task_file import read_rows
from lmtui.util.errors import LmtuiWarning

pytestmark = pytest.mark.filterwarnings("error::lmtui.util.errors.LmtuiWarning")


def rows_of(name, **roles):
    """The values of the guessed task's fields."""
    task = open_task(name, **roles)
    return [
        tuple(row[field] for field in task.pattern_fields) for row in read_rows(Path(name), task)
    ]


def saved(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def workbook(*rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save("book.xlsx")
    return "book.xlsx"


def as_parquet(**columns):
    parquet.write_table(pyarrow.table(columns), "table.parquet")
    return "table.parquet"


@pytest.mark.parametrize("gap", [0, 2])
@pytest.mark.parametrize("kind", ["xlsx", "jsonl", "csv"])
def test_a_gap_costs_neither_its_column_nor_the_file(cli, fake, kind, gap):
    names = ("question", "answer", "context")
    rows = [[f"q{at}", f"a{at}", f"c{at}"][: 2 if at == gap else 3] for at in range(3)]
    if kind == "xlsx":
        name = workbook(names, *rows)
    elif kind == "csv":
        name = saved("d.csv", "\n".join(map(",".join, [names, *rows])))
    else:
        records = (json.dumps(dict(zip(names, row, strict=False))) for row in rows)
        name = saved("d.jsonl", "\n".join(records))
    done = cli("eval", name, "-m", fake, "-b", "llama", "--max-tokens", 1, "--json")
    (run,) = done.json["runs"]
    assert len(run["items"]) == 3 and "{context}" in run["template"]["example"]


def test_a_row_with_no_answer_is_left_out_and_named():
    with pytest.warns(LmtuiWarning, match="row 3: left out, for an empty 'answer'"):
        assert rows_of(saved("d.csv", "question,answer\na,b\nc,\ne,f")) == [("a", "b"), ("e", "f")]


def test_stray_quotes_in_a_tsv_are_text():
    rows = [('"so good', "yes"), ("dull", "no"), ("fine", "yes"), ('the end"', "no")]
    name = saved("d.tsv", "\n".join(map("\t".join, [("text", "label"), *rows])))
    with pytest.warns(LmtuiWarning, match="row 2: a quote would join several rows"):
        assert rows_of(name) == rows


def test_stray_quotes_in_a_csv_are_named():
    text = 'text,label\nok,yes\nbad,no\n"so good,yes\ndull,no\nthe end",no'
    with pytest.raises(LmtuiError, match="row 4 has a stray quote"):
        rows_of(saved("d.csv", text))


@pytest.mark.parametrize("delimiter", "\t,")
def test_quoted_text_keeps_its_lines(delimiter):
    text = 'text,label\n"one, two\nand\nthree",yes\ndull,no'.replace(",", delimiter)
    assert rows_of(saved("d.txt", text)) == [
        (f"one{delimiter} two\nand\nthree", "yes"),
        ("dull", "no"),
    ]


@pytest.mark.parametrize("last", ["Total,10", "TOTAL:,", ",10", "Average,3.33", "Sum,=SUM(B2:B4)"])
def test_a_row_of_totals_is_no_row(last):
    with pytest.warns(LmtuiWarning, match="row 5: left out, as a row of totals"):
        assert len(rows_of(saved("d.csv", f"question,answer\na,2\nb,3\nc,5\n{last}"))) == 3


@pytest.mark.parametrize("last", ["total,5", "sum,Summe", "d,10"])
def test_a_last_row_that_sums_nothing_up_stays(last):
    assert len(rows_of(saved("d.csv", f"question,answer\na,2\nb,3\nc,5\n{last}"))) == 4


def test_whole_numbers_lose_their_point_only_where_all_are_whole():
    text = "question,answer\n1.0,7.0\n2.5,-3.0"
    assert rows_of(saved("d.csv", text)) == [("1.0", "7"), ("2.5", "-3")]


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (0.15, "0%", "15%"),
        (501, "00000", "00501"),
        (0.1 + 0.2, "General", "0.3"),
        (1234.5, '"$"#,##0.00', "$1,234.50"),
        (-5, "0.0;(0.0)", "(5.0)"),
        (5551234, "000-0000", "555-1234"),
        (datetime(2024, 2, 1), "d mmm yyyy", "1 Feb 2024"),
        (datetime(2024, 2, 1), "mm-dd-yy", "2024-02-01"),
        (time(17, 5), "h:mm AM/PM", "5:05 PM"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(value, form, shown):
    def change(sheet):
        sheet["B2"].number_format = form

    name = workbook(("question", "answer"), ("a", value), ("b", "c"), change=change)
    assert rows_of(name) == [("a", shown), ("b", "c")]


def test_a_merged_cell_stands_in_each_of_its_rows():
    rows = ("context", "question", "answer"), ("story", "a", "b"), (None, "c", "d")
    name = workbook(*rows, change=lambda sheet: sheet.merge_cells("A2:A3"))
    assert rows_of(name) == [("story", "a", "b"), ("story", "c", "d")]


def test_merged_names_of_groups_are_no_header():
    def change(sheet):
        sheet.merge_cells("A1:B1")

    rows = ("Asked", None, "Given"), ("context", "question", "answer"), ("a", "b", "c")
    assert rows_of(workbook(*rows, change=change)) == [("a", "b", "c")]


def test_a_label_that_occurs_once_is_pointed_out():
    text = "text,label\n" + "".join(f"t{at},{at % 2}\n" for at in range(20)) + "last,10"
    with pytest.warns(LmtuiWarning, match="row 22 is the only one with the label '10'"):
        open_task(saved("d.csv", text))


def test_a_header_alone_is_said_to_have_no_rows():
    with pytest.raises(LmtuiError, match="no rows of data"):
        rows_of(saved("d.csv", "text,price,label\n"))


@pytest.mark.parametrize("slip", ["GOOD", "good.", "ｇｏｏｄ"])
def test_a_slip_in_a_label_is_no_class_and_does_not_rename_one(slip):
    text = f"text,label\na,{slip}\nb,bad\nc,good\nd,bad\ne,good\nf,bad"
    assert [label for _, label in rows_of(saved("d.csv", text))] == ["good", "bad"] * 3


def test_a_formula_with_no_value_is_named():
    with pytest.raises(LmtuiError, match=r"row 2 has the formula =1\+1 under 'answer'"):
        rows_of(workbook(("question", "answer"), ("a", "=1+1"), ("b", 3)))


def test_a_hidden_sheet_is_not_read():
    def change(sheet):
        old = sheet.parent.create_sheet("old", 0)
        old.append(("question", "answer"))
        old.append(("stale", "x"))
        old.sheet_state = "hidden"
        sheet.parent.active = 1

    assert rows_of(workbook(("question", "answer"), ("a", "b"), change=change)) == [("a", "b")]


def peak_megabytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_styled_cells_in_the_last_column_cost_nothing():
    def change(sheet):
        for row in range(1, 301):
            sheet[f"XFD{row}"].font = Font(bold=True)

    name = workbook(("question", "answer"), *((f"q{at}", at) for at in range(299)), change=change)
    assert peak_megabytes(lambda: rows_of(name)) < 10  # padded rows would take 39


def test_the_work_on_wide_rows_grows_with_their_width():
    def calls(width):
        cells = {f"k{at}": f"v{at}0" for at in range(width)}
        name = saved("d.jsonl", "\n".join(json.dumps(cells | {"label": at % 2}) for at in range(4)))
        with cProfile.Profile() as profile:
            assert len(rows_of(name)[0]) == width + 1
        return sum(each.callcount for each in profile.getstats())

    calls(2)  # imports
    assert calls(400) < 5 * calls(100)


def test_a_ready_made_text_that_holds_the_answer_is_no_input():
    rows = [
        {"instruction": asked, "output": said, "text": f"### {asked}\n### Response: {said}</s>"}
        for asked, said in (("Greet me.", "Hello."), ("Count.", "One, two."))
    ]
    assert open_task(saved("d.json", json.dumps(rows))).inputs == ["instruction"]


def test_parquets_short_floats_and_bytes_are_spelled_as_people_would():
    short = pyarrow.array([0.1, 2.5], pyarrow.float32())
    name = as_parquet(question=["café".encode(), b"b"], answer=short)
    assert rows_of(name) == [("café", "0.1"), ("b", "2.5")]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_small_parquet_file_is_refused_before_it_unpacks(is_nested):
    texts = pyarrow.DictionaryArray.from_arrays([0] * 500, ["a" * 2_000_000])
    column = pyarrow.ListArray.from_arrays(range(501), texts) if is_nested else texts
    table = pyarrow.table({"question": column, "answer": range(500)})
    parquet.write_table(table, "small.parquet", store_schema=False, compression="zstd")
    before = pyarrow.default_memory_pool().total_bytes_allocated()
    with pytest.raises(LmtuiError, match="limit of 100 MB"):
        rows_of("small.parquet")
    assert pyarrow.default_memory_pool().total_bytes_allocated() - before < 100_000_000


def test_a_label_in_two_unicode_forms_is_one_class(loaded, fake):
    labels = ["été", "hiver", unicodedata.normalize("NFD", "été"), "hiver"] * 2
    text = "text,label\n" + "\n".join(f"t{at},{label}" for at, label in enumerate(labels))
    with warnings.catch_warnings(action="ignore"):  # the model always gives one answer
        (run,) = loaded(fake, "llama").evaluate(saved("d.csv", text)).runs
    assert [item.gold for item in run.items] == ["été", "hiver"] * 4


def test_a_stray_byte_in_data_is_named():
    Path("d.csv").write_bytes("question,answer\ncafé,thé\n".encode() + b"3\x964,x")
    with pytest.raises(LmtuiError, match="line 3 is not UTF-8"):
        rows_of("d.csv")
