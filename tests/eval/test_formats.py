"""Equivalent formats, and the spread over them."""

import statistics

import pytest
from experiments import reviews, run_of

from lmtui import Design, LmtuiError
from lmtui.eval.experiment import Experiment
from lmtui.eval.formats import formats_of, in_format
from lmtui.eval.summary import summarize

PATTERN = "Review: {text}\nSentiment: {label}"


def test_every_format_keeps_the_fields_and_the_words():
    task = reviews(example=PATTERN)
    formats = formats_of(task)
    assert formats[0] == (PATTERN, "\n\n") and len(set(formats)) == len(formats) > 100
    for number in range(len(formats)):
        other = in_format(task, number)
        letters = "".join(filter(str.isalpha, other.example.lower()))
        assert other.pattern_fields == task.pattern_fields and letters == "reviewtextsentimentlabel"


def test_a_written_answer_is_never_closed_by_a_single_line_end():
    assert "\n" not in {separator for _, separator in formats_of(reviews(labels={}))}


def test_too_many_formats_are_refused_before_any_run():
    with pytest.raises(LmtuiError, match="4 equivalent formats"):
        Experiment(Design(task=reviews(example="{text} {label}"), formats=5))


def test_formats_are_runs_of_one_wording(loaded, fake_raw):
    results = loaded(fake_raw, "llama").evaluate(reviews(example=PATTERN), formats=3, limit=2)
    (point,) = results.summary()
    assert point.runs == len({run.prompt for run in results.runs}) == 3
    assert point.format_spread is not None and point.order_spread is None


def test_the_spread_over_formats_is_apart_from_that_over_orders():
    scores = {0: [1, 0, 0, 0], 1: [1, 1, 1, 0]}
    runs = [run_of(scores[form], order=order, format=form) for order in (0, 1) for form in (0, 1)]
    (point,) = summarize(runs, "raw")
    assert point.order_spread == 0
    assert point.format_spread == pytest.approx(statistics.stdev([0.25, 0.75]))
