import pytest
from support import CAT, CAT_IDS

from lmtui import LmtuiError

pytestmark = pytest.mark.slow


def test_the_last_row_is_the_bars(either_gpt, gpt2):
    found, bars = either_gpt.lens(CAT_IDS), gpt2.next(CAT, top=5).candidates
    assert [each.p for each in found.rows[-1].candidates] == pytest.approx(
        [each.p for each in bars], abs=2e-3
    )
    assert found.answer == " floor"


def test_the_answer_first_leads_where_it_first_has_rank_one(gpt):
    found = gpt.lens(CAT)
    assert [row.answer_rank for row in found.rows].index(1) == found.first_leads


def test_every_row_is_the_same_on_both_backends(either_gpt, gpt):
    found, wanted = (each.lens(CAT, position=3).rows for each in (either_gpt, gpt))
    assert [row.answer_p for row in found] == pytest.approx([r.answer_p for r in wanted], abs=0.01)


def test_a_masked_model_has_no_lens(bert):
    with pytest.raises(LmtuiError, match="predicts no next token"):
        bert.lens(CAT)
