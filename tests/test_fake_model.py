import pytest
from fake_model import ANSWER, CONTINUATION, ODDS
from support import CAT

BACKENDS = ["llama", pytest.param("torch", marks=pytest.mark.slow)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_recites_its_text_and_ends_its_turn(loaded, fake, fake_raw, backend):
    *_, chat = loaded(str(fake), backend).generate("Hello", temperature=0)
    *_, raw = loaded(str(fake_raw), backend).generate(CAT, temperature=0)
    assert (chat.text, chat.reason) == (ANSWER, "end")
    assert (raw.text, raw.reason) == (CONTINUATION, "end")


@pytest.mark.parametrize("backend", BACKENDS)
def test_its_odds_are_as_written(loaded, fake_raw, backend):
    candidates = loaded(str(fake_raw), backend).next(CAT).candidates[:4]
    assert {each.text: each.p for each in candidates} == pytest.approx(ODDS[" the"], abs=3e-3)
