"""The task that is guessed for a bare data file."""

from pathlib import Path

import pytest

from lmtui import LmtuiError
from lmtui.data.header import UnclearColumnsError
from lmtui.tasks.starter import describe_guess, open_task
from lmtui.tasks.task_file import read_rows
from lmtui.util.errors import LmtuiWarning

NEWS = (
    "Class Index,Title,Description\n"
    "3,Oil up,It rose.\n2,Cup won,At last.\n3,Tin down,It fell.\n2,Draw,Dull.\n"
)


def guess(text, name="data.csv", **options):
    Path(name).write_text(text)
    return open_task(name, **options)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("label,text\n1,fine\n0,dull", ["text", "label"]),
        ("country,capital\nPeru,Lima\nChad,N'Djamena", ["country", "capital"]),
        ("land,stadt\nPeru,Lima\nMali,Bamako", ["land", "stadt"]),
        ("a,b\n4 5 6,7", ["a", "b"]),
        ("Satz,Urteil\n" + "".join(f"s{n}x,{'ab'[n % 2]}\n" for n in range(8)), ["satz", "urteil"]),
        ("id,premise,hypothesis,label\n1,a,b,yes", ["premise", "hypothesis", "label"]),
    ],
)
def test_a_clear_guess(text, fields):
    assert guess(text).pattern_fields == fields


@pytest.mark.parametrize(
    "text",
    [
        NEWS,
        "question,label,answer\nwhy,1,so\nwho,0,me\nhow,1,thus",
        "kind,body_text\nspam,buy now\nham,see you\nspam,big sale\nham,at noon",
        "summary,text\nshort,a long text\nbrief,another long text",
    ],
)
def test_an_unclear_answer_is_asked_for(text):
    with pytest.raises(UnclearColumnsError, match="--answer") as asked:
        guess(text)
    assert asked.value.missing == "answer"
    chosen = asked.value.cells[0]
    assert guess(text, answer=chosen).answer == chosen


def test_the_answer_may_be_named_as_the_file_spells_it():
    task = guess(NEWS, answer="Class Index")
    assert (task.inputs, list(task.labels)) == (["title", "description"], ["2", "3"])


def test_a_mistyped_answer_gets_advice():
    with pytest.raises(LmtuiError, match="Did you mean 'class_index'"):
        guess(NEWS, answer="clas_index")


@pytest.mark.parametrize(
    "text",
    [
        "a fine film,1\na dull mess,0\ngreat fun,1",
        "a fine film,good\na dull mess,bad\ngreat fun,good",
        "so so,neutral\na dull mess,bad\nawful,bad\nfun,good\nsuperb,good",
        "Peru,Lima\nMali,Bamako",
        "word,mot\ncat,chat\ndog,chien",
        "Who wrote it?,Ann\nWhere is it?,Here",
        '[["fine", 1], ["dull", 0]]',
    ],
)
def test_a_first_row_of_data_is_never_taken_for_names(text):
    name = "data.json" if text.startswith("[") else "data.csv"
    with pytest.raises(UnclearColumnsError, match="--columns") as asked:
        guess(text, name)
    task = guess(text, name, columns="text,label")
    assert asked.value.missing == "columns"
    assert read_rows(Path(name), task)[0]["text"] == asked.value.cells[0]


def test_naming_the_answer_confirms_a_header():
    assert guess("Land,Stadt\nPeru,Lima\nMali,Bamako", answer="Stadt").pattern_fields == [
        "land",
        "stadt",
    ]


def test_one_and_one_point_zero_are_one_class():
    task = guess("text,label\na,1.0\nb,0\nc,1\nd,0.0\ne,\uff11\nf,0")
    assert task.labels == {"0": "0", "1": "1"}
    assert [row["label"] for row in read_rows(Path(task.test), task)] == [*"101010"]


def test_a_total_under_the_labels_is_left_out():
    with pytest.warns(LmtuiWarning, match="row 22: left out, as a row of totals"):
        guess("text,label\n" + "fine,1\ndull,0\n" * 10 + "Total,10")


def test_a_column_that_spells_the_answer_is_left_out():
    task = guess("text,label,label_text\na,1,good\nb,0,bad\nc,1,good\nd,0,bad")
    assert task.inputs == ["text"] and "Left out: label_text" in describe_guess(task)


def test_a_guess_is_described_with_its_first_prompt():
    described = describe_guess(guess(NEWS, answer="class_index"))
    assert "4 rows" in described and "Input: title, description" in described
    assert "    Title: Oil up\n    Description: It rose.\n    Class index:\n" in described


def test_a_task_file_has_no_use_for_an_answer():
    with pytest.raises(LmtuiError, match="names its own answer"):
        open_task("sentiment", answer="text")
