import pytest
from fake_model import ANSWER, CONTINUATION, HEAD_PUSH, ODDS, fake_vector, pushed_odds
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


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_shows_ablation_and_steering(loaded, fake_raw, backend, tmp_path):
    model, vector = loaded(str(fake_raw), backend), fake_vector(tmp_path / "bed.gguf")
    for asked, push, likeliest in [
        ({"ablate": "2.2"}, HEAD_PUSH, " bed"),
        ({"ablate": "2.1"}, -HEAD_PUSH, " mat"),
        ({"ablate": ["1.1", "2.1", "2.2"]}, 0, " mat"),
        ({"steer": {vector: 2}}, 2 * HEAD_PUSH, " bed"),
        ({"steer": vector, "ablate": "2.1"}, 0, " mat"),
    ]:
        found = model.next(CAT, top=4, **asked).candidates
        assert found[0].text == likeliest
        odds = {each.text: each.p for each in found}
        assert odds == pytest.approx(pushed_odds(" the", push), abs=3e-3)
