"""Tables, figures and records."""

import csv
import io
import sys
from pathlib import Path

import pytest
from experiments import model_info, reviews, run_of

from lmtui import Design, Evaluation, LmtuiError

ODD = r"a_b&$x$|<i>\end"


@pytest.fixture
def results():
    runs = [run_of([1, 0] * 10, model_info(f"o/{ODD}")), run_of([1] * 20, model_info("o/=big"))]
    return Evaluation(runs, design=Design(task=reviews()))


def test_names_stay_text_in_every_table(results):
    name = r"a\_b\&\$x\$\textbar{}\textless{}i\textgreater{}\textbackslash{}end"
    assert f"{name} & 0 & 50.0 & 11.5 & 1 & 20 \\\\" in results.table("latex")
    assert r"| a\_b\&\$x\$\|\<i\>\\end | 0 | 50.0 |" in results.table("markdown")
    assert "&lt;i&gt;" in results._repr_html_() and "<i>" not in results._repr_html_()
    rows = list(csv.DictReader(io.StringIO(results.table("csv").removeprefix("\ufeff"))))
    assert [(row["model"], row["accuracy"]) for row in rows] == [(ODD, "0.5"), ("'=big", "1.0")]


def test_records_are_flat(results):
    items, runs = results.records(), results.records(per="run")
    assert len(items) == 40 and sum(each["score"] for each in items) == 30
    assert items[0]["row.text"] == "dull" and [each["score"] for each in runs] == [0.5, 1]
    assert items[0]["p.very bad"] == items[0]["p_gold"] == items[0]["confidence"] == 0.5
    records = items + runs + results.records(per="point")
    assert not any(isinstance(value, list | dict) for each in records for value in each.values())


def test_only_a_report_is_replaced(results):
    results.save("table.tex")
    results.save("table.tex")
    Path("paper.tex").write_text(r"\documentclass{article}")
    with pytest.raises(LmtuiError, match="does not replace"):
        results.save("paper.tex")
    assert Path("paper.tex").read_text() == r"\documentclass{article}"


@pytest.mark.slow
def test_a_figure_has_the_scores_and_the_claim(results):
    figure = results.figure()
    bars = figure.axes[0].containers
    assert [each.lines[0].get_ydata()[0] for each in bars] == [50, 100]
    assert not figure.texts and "by 50.0 points on 20 rows" in results.caption()
    for suffix, start in {"svg": b"<?xml", "pdf": b"%PDF", "png": b"\x89PNG"}.items():
        assert results.save(f"figure.{suffix}").read_bytes().startswith(start)
    results.save("figure.pdf")
    assert results.caption() in Path("figure.caption.txt").read_text()
    Path("figure.caption.txt").write_text("My own words.")
    with pytest.raises(LmtuiError, match="does not replace"):
        results.save("figure.png")


def test_without_matplotlib_the_extra_is_named(results, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(LmtuiError, match=r"lmtui\[figures\]"):
        results.save("figure.svg")
