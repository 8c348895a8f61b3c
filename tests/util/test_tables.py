import csv
import io

import pytest

from lmtui.util.tables import as_csv


def exported(cell):
    _, (written,) = csv.reader(io.StringIO(as_csv(["text"], [[cell]])))
    return written


@pytest.mark.parametrize("number", ["-3", "+3", " -3", "-3.5", "-.5", "-1,250", "-1e-5", "-12%"])
def test_a_number_stays_as_it_is(number):
    assert exported(number) == number


@pytest.mark.parametrize(
    "formula", ["=1+1", "-3+2", "-3\n=1", "+A1", "@SUM(A1)", " =1", "\t1", "-", "-inf", "'-3"]
)
def test_a_formula_gets_an_apostrophe(formula):
    assert exported(formula) == "'" + formula


def test_control_codes_are_spelled_out_but_line_ends_and_tabs_stay():
    assert exported("\x1b[31mred\x07\x9b\r\n\tx\ud83d") == "^[[31mred^G\\u009b^M\n\tx\\ud83d"
