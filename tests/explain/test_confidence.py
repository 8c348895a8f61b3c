import math

import pytest

import lmtui
from lmtui import LmtuiError, Settings

CAT = "The cat sat on the"
ONE_WORD = Settings(seed=0, max_tokens=1)


@pytest.fixture(scope="module")
def reciter(fake):
    with lmtui.load(fake, backend="llama", quant="F16") as model:
        yield model


def test_shares_and_entropy_follow_the_models_own_odds(reciter):
    before = reciter.local.backend.passes
    result = lmtui.confidence(reciter, CAT, chat=False, samples=200, settings=ONE_WORD)
    shares = {group.text: group.share for group in result.groups[:3]}
    assert shares == pytest.approx({"mat": 0.5, "bed": 0.3, "floor": 0.15}, abs=0.07)
    assert sum(group.share for group in result.groups) == pytest.approx(1)
    assert result.entropy_bits == pytest.approx(
        -sum(g.share * math.log2(g.share) for g in result.groups)
    )
    assert result.groups[0].samples[0].mean_logprob == pytest.approx(math.log(0.5), abs=0.01)
    assert reciter.local.backend.passes - before < 40
    assert "unfinished" in result.notes[-1]


def test_a_sample_is_what_its_seed_writes(reciter):
    result = lmtui.confidence(reciter, "hi", samples=4, settings=Settings(seed=5))
    for sample in (each for group in result.groups for each in group.samples):
        *_, done = reciter.generate("hi", result.settings, seed=sample.seed)
        assert done.text.strip() == sample.text


@pytest.mark.parametrize("changes", [{"temperature": 0.0}, {"top_k": 1}, {"beams": 2}])
def test_settings_that_always_give_one_answer_do_not_pass_for_certainty(reciter, changes):
    result = lmtui.confidence(reciter, CAT, chat=False, settings=ONE_WORD.replace(**changes))
    assert result.entropy_bits > 0.5 and "temperature 1" in result.notes[0]


def test_thoughts_that_never_end_do_not_pass_for_agreement(reciter):
    with pytest.raises(LmtuiError, match="None of the 10 samples gave an answer"):
        lmtui.confidence(reciter, "hi", thinking=True, settings=ONE_WORD)


@pytest.mark.slow
def test_a_known_fact_has_less_entropy_than_an_unknowable_one(smol):
    settings = Settings(seed=0, max_tokens=3, temperature=0.7, stop=(".", ","))
    known, unknown = (
        lmtui.confidence(smol, prompt, chat=False, samples=8, settings=settings)
        for prompt in ("The capital of France is the city of", "My neighbour's name is")
    )
    assert known.groups[0].text == "Paris" and known.entropy_bits + 1 < unknown.entropy_bits
