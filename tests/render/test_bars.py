"""Each row's lengths are its probabilities, on one scale."""

import pytest

from lmtui.decoding.events import Candidate, Prediction
from lmtui.render import bars
from lmtui.render.lines import length, plain

EIGHTHS = " ▏▎▍▌▋▊▉█"


def prediction(*pairs, kept=1000):
    listed = [
        Candidate(at, f"t{at}", p, chance, None if chance else "top-p", at + 1)
        for at, (p, chance) in enumerate(pairs)
    ]
    rest = 1 - sum(p for p, _ in pairs)
    return Prediction(
        entropy_bits=1,
        rest=rest,
        vocabulary=1000,
        kept=kept,
        constraint_cut=None,
        candidates=listed,
    )


def lines_of(some, width):
    return bars.candidates(some, some.candidates, None, width, bars.columns(some))


def filled(line, role):
    """In cells: the bar's blocks, and the digits that it passes under."""
    blocks = "".join(text for text, own in line if own == f"{role} tile")
    under = "".join(text for text, own in line if own == f"{role} reverse")
    return sum(map(EIGHTHS.index, blocks)) / 8 + len(under)


@pytest.mark.parametrize("width", [27, 37, 57, 69])
def test_both_lengths_are_shares_of_the_same_full_bar(width):
    full = filled(lines_of(prediction((1.0, 1.0)), width)[1], "bar")
    for p, chance in [(0.03, 0.08), (0.3, 0.9), (0.62, 0.2), (0.97, 1.0)]:
        lines = lines_of(prediction((p, chance)), width)
        assert filled(lines[1], "bar") == pytest.approx(p * full, abs=0.5)
        assert filled(lines[1], "accent") == pytest.approx(chance * full, abs=0.5)
        assert {length(line) for line in lines} == {length(lines[0])} and length(lines[0]) <= width


def test_the_rest_has_no_chance_only_when_every_survivor_is_listed():
    assert bars.columns(prediction((0.6, 1.0), (0.2, 0), kept=1))[1].rest == 0
    assert bars.columns(prediction((0.6, 1.0), kept=2))[1].rest > 0
    assert bars.columns(prediction((0.6, 0.7), kept=9))[1].rest == pytest.approx(0.3)


def test_one_line_marks_the_cut():
    lines = lines_of(prediction((0.5, 0.6), (0.3, 0.4), (0.1, 0), (0.05, 0), (0.01, 0)), 57)
    assert ["cut by top-p" in plain([line]) for line in lines[1:6]] == [0, 0, 1, 0, 0]
    assert {length(line) for line in lines} == {length(lines[0])}
