"""Rows and prompts that are longer than the context, which is 128 tokens here."""

from pathlib import Path

import pytest

import lmtui
from lmtui import LmtuiError, Plan, load_task
from lmtui.util.errors import LmtuiWarning

pytestmark = pytest.mark.slow
TASK = """
example = "review: {text}\\nsentiment: {label}"
answer = "label"
train = "train.csv"
test = "test.csv"
labels = {good = "good", bad = "bad"}
"""


def plan_for(train, test, shots=1):
    """Each row has as many words as its number says."""
    for name, lengths in (("train", train), ("test", test)):
        rows = (f"{name[1]} {'film ' * length},good\n" for length in lengths)
        Path(f"{name}.csv").write_text("text,label\n" + "".join(rows))
    Path("task.toml").write_text(TASK)
    return Plan(task=load_task("task.toml"), output="out", steps=2, batch=2, shots=shots)


def test_shots_are_dropped_until_berts_prompt_fits(tiny_bert):
    with pytest.warns(LmtuiWarning, match="the 4-shot prompts hold 2.0"):
        tuned = lmtui.tune(tiny_bert, plan_for([35, 36, 37, 38], [30], shots=4))
    table = tuned.table
    assert "hold 2.0" in tuned.warnings[0] and tuned.provenance.models[0].engine == "PyTorch fp32"
    assert table[2].shots == 2 and table[2].prompt_tokens <= 128
    assert table[-1].method == "fine-tuned"


def test_a_row_too_long_for_bert_is_cut_and_named(tiny_bert):
    with pytest.warns(LmtuiWarning) as caught:
        table = lmtui.tune(tiny_bert, plan_for([1, 2, 500], [300])).table
    training, test = (str(each.message) for each in caught if "cut short" in str(each.message))
    assert "train.csv, row 4" in training and "test.csv, row 2" in test
    assert 120 < table[1].prompt_tokens <= 128


@pytest.mark.filterwarnings("ignore:Shots were dropped")
def test_a_row_too_long_for_a_causal_model_is_left_out_and_named(tiny_causal):
    with pytest.warns(LmtuiWarning, match=r"One training row was left out.*train.csv, row 3\."):
        lmtui.tune(tiny_causal, plan_for([1, 500, 2], [3]))


def test_if_no_row_fits_the_first_are_named(tiny_causal):
    with pytest.raises(LmtuiError, match=r"No test row fits.*test.csv, row 2;.*and 1 more"):
        lmtui.tune(tiny_causal, plan_for([1], [90, 91, 92, 93]))
