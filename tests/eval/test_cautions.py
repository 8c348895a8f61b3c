"""Signs that a score misleads, and that they reach every form of a result."""

import csv
import json
from pathlib import Path

import pytest
from experiments import reviews

import lmtui
from lmtui import LmtuiWarning, Task

LEAK = "the gold answer is in the query"


@pytest.fixture
def model(loaded, fake_raw):
    return loaded(str(fake_raw), "llama")


def cats(text="Cat", answer="mat", **fields):
    """The model answers "on the mat, and then it fell asleep."."""
    rows = [{"text": f"{text} {n}", "answer": answer} for n in range(8)]
    return Task(example="{text} sat {answer}", answer="answer", test=rows, **fields)


def letters():
    rows = [{"q": f"Q{n}", "a": "x", "b": "y", "c": "z", "gold": "ABC"[n % 3]} for n in range(9)]
    example = "{q}\n{choices}\nAnswer: {gold}"
    return Task(
        example=example, answer="gold", choices=["{a}", "{b}", "{c}"], letters=True, test=rows
    )


@pytest.mark.parametrize(
    ("task", "design", "told"),
    [
        (lambda: cats("A pillow", "pillow"), {}, f"In 8 of 8 test rows {LEAK}"),
        (letters, {"rotate": True}, "Position bias: .* place A 100% of the time"),
        (lambda: cats(extract="#### (.*)"), {}, "finds nothing in 8 of 8 answers"),
        (cats, {}, "0% of the answers match, but 100% contain"),
        (lambda: cats(answer="['bed', 'rug']"), {}, "a list written as text"),
    ],
)
def test_python_raises_each_caution(model, task, design, told):
    with pytest.warns(LmtuiWarning, match=told):
        model.evaluate(task(), **design)
    with pytest.warns(LmtuiWarning, match=told):
        lmtui.open_results()


def test_a_sound_experiment_has_none(model):
    assert model.evaluate(reviews()).runs[0].cautions == []


def test_rescoring_takes_away_the_caution_that_it_mends(model):
    rescored = model.evaluate(cats()).rescore("contains")
    assert not any("may mislead" in each for each in rescored.warnings)


def test_warnings_and_the_engine_are_in_every_form(model):
    results = model.evaluate(cats("A pillow", "pillow"))
    forms = [results.table(kind) for kind in ("markdown", "latex", "csv", "html")]
    forms += [repr(results), *(str(results.records(per=per)) for per in ("item", "run", "point"))]
    caption = results.caption()
    for text in [*forms, " ".join(caption.split())]:
        assert LEAK in text and "llama.cpp F16" in text
    document = json.loads(results.save("out.json").read_text())
    assert document["warnings"] == results.warnings
    assert document["provenance"]["data_sha256"] == results.runs[0].data_sha256
    with results.save("out.csv").open(encoding="utf-8-sig") as file:
        assert all(LEAK in row["warnings"] for row in csv.DictReader(file))


def test_commands_show_them_and_what_reading_the_data_raised(cli, fake_raw):
    rows = "".join(f"A pillow case {n},pillow\n" for n in range(8))
    Path("rows.csv").write_bytes(f"text,answer\n{rows}".encode() + b"\xff,pillow\n")
    Path("t.toml").write_text(
        'example = "{text} sat {answer}"\nanswer = "answer"\ntest = "rows.csv"'
    )
    ran = cli("eval", "t.toml", "-m", fake_raw, "-b", "llama")
    for result in (ran, cli("results", "show"), cli("results", "compare", "last", "last")):
        text = " ".join((result.out + result.err).split())
        assert LEAK in text and "UTF-8" in text and "llama.cpp F16" in text
