import math
from contextlib import suppress

import pytest
from support import GPT2, plain_logprobs

import lmtui
from lmtui import LmtuiError, LmtuiWarning, ModelOptions, Settings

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


def test_the_headline_is_the_greedy_answers_mean_log_probability(reciter):
    settings = Settings(seed=3, max_tokens=3)
    with pytest.warns(LmtuiWarning, match="unfinished"):
        result = lmtui.confidence(reciter, CAT, chat=False, settings=settings)
    assert result.greedy.text == "mat, and" and result.samples == 10
    assert result.mean_logprob == pytest.approx(math.log(0.5 * 0.8 * 0.99) / 3, abs=0.01)
    assert result.provenance.models == (reciter.info,) and result.provenance.seeds == (3,)
    assert result.warnings == result.notes != []


@pytest.mark.slow
def test_the_headline_equals_transformers(exact):
    ids, settings = exact.tokenizer.encode(CAT), Settings(seed=0, max_tokens=4)
    result = lmtui.confidence(exact, CAT, samples=2, settings=settings)
    rows = plain_logprobs(GPT2, ids + result.greedy.ids)[len(ids) - 1 : -1]
    assert result.greedy.ids == [int(row.argmax()) for row in rows]
    assert result.mean_logprob == pytest.approx(sum(float(row.max()) for row in rows) / 4, abs=1e-3)


def test_one_answer_among_blanks_does_not_read_as_certain(reciter):
    """Its likelier answers are stop strings. The loop finds a seed that leaves one other."""
    for seed in range(0, 1000, 10):
        settings = Settings(seed=seed, max_tokens=1, stop=(" mat", " bed", " roof"))
        with suppress(LmtuiError):
            result = lmtui.confidence(reciter, CAT, "floor", chat=False, settings=settings)
            if [len(each.samples) for each in result.groups] == [1]:
                break
    assert result.groups[0].share == result.answer_share == 0.1
    assert result.entropy_bits == pytest.approx(math.log2(10))
    assert result.greedy.text == "" and result.mean_logprob is None
    assert any("9 samples gave no answer" in each for each in result.warnings)


def test_a_model_that_is_only_named_is_measured_unquantized(fake):
    for quant, precision in ((None, "F16"), ("Q8_0", "Q8_0")):
        options = ModelOptions(model=str(fake), backend="llama", quant=quant)
        for result in (lmtui.confidence(options, "hi"), lmtui.attribute(options, "A. Who?")):
            assert result.provenance.models[0].precision == precision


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
