"""What the workbench measures of one prompt."""

import math

import pytest
from experiments import ROWS, reviews
from support import GPT2, plain_logprobs

from lmtui.eval.probe import probe

pytestmark = pytest.mark.slow

FLAWED = {
    "two spaces": {"example": "Review: {text}\nIt is  {label}"},
    "equal labels": {"labels": {"0": "same", "1": "same"}},
    "the query is a shot": {"examples": ROWS[:2]},
    "a merged token": {"example": "{text} un{label}", "labels": {"0": "able", "1": "kind"}},
    "no room": {"examples": [{"text": "long " * 1100, "label": "0"}, ROWS[1]]},
}


def test_a_shot_left_out_equals_the_task_without_it(exact):
    task = reviews()
    analysis = list(probe(exact.runner, task, ROWS[0], None))[-1]
    alone = list(probe(exact.runner, task.with_examples(task.examples[:1]), ROWS[0], None))[-1]
    assert analysis.without[1] == pytest.approx(alone.p_target, abs=1e-4)
    assert len(analysis.orders) == 2


def test_with_no_labels_it_follows_the_gold_answers_probability(exact):
    task, row = reviews(labels={}, examples=[]), {"text": "dull", "label": "a"}
    analysis = list(probe(exact.runner, task, row, None))[-1]
    *prompt, answer = exact.tokenizer.encode("Review: dull\nIt is a")
    expected = math.exp(plain_logprobs(GPT2, prompt)[-1, answer])
    assert analysis.p_target == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("changes", FLAWED.values(), ids=FLAWED)
def test_each_flaw_is_found_and_its_fix_mends_it(exact, changes):
    (warning,) = next(probe(exact.runner, reviews(**changes), ROWS[0], None)).warnings
    assert not next(probe(exact.runner, warning.fixed, ROWS[0], None)).warnings


def test_reading_the_prompt_in_other_passes_is_no_effect(smol):
    shots = [{"text": f"Film {n} is fine, if long. " * 3, "label": str(n % 2)} for n in range(3)]
    task, chances = reviews(examples=shots), []
    for query in (ROWS[1], None):  # after a prompt that begins alike, and as after a restart
        if query:
            next(probe(smol.runner, task, query, False))
        else:
            smol.local.backend.reset()
        analysis = next(each for each in probe(smol.runner, task, ROWS[0], False) if each.without)
        chances.append(analysis.p_target)
    assert not analysis.differ(*chances) and analysis.differ(0.2, 0.8)
