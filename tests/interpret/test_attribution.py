import math

import pytest
from msgspec import structs
from support import GPT2, plain_logprobs

import lmtui
from lmtui import LmtuiError, Task
from lmtui.interpret.attribution.attribute import AttributionOptions

FACTS = ["Maren keeps bees.", " The door code is 4821.", " Her brother lives in Lyon."]
CUE = " To get in, type the door code, which is"


@pytest.fixture(scope="module")
def reciter(fake):
    with lmtui.load(fake, backend="llama") as model:
        yield model


@pytest.fixture
def scoring(reciter, monkeypatch):
    """Makes the log-probability of any answer a function of the prompt's text."""

    def install(score):
        def logprobs(continuations, intervention):
            return [score(reciter.tokenizer.decode(ids[:given])) for ids, given in continuations]

        monkeypatch.setattr(reciter.runner, "logprobs", logprobs)
        return reciter

    return install


@pytest.fixture(scope="module")
def plain_scores(loaded):
    encode = loaded(GPT2, "torch").tokenizer.encode

    def logprob(facts):
        ids, answer = encode("".join(facts) + CUE), encode(" 4821")
        rows = plain_logprobs(GPT2, ids + answer[:-1])[len(ids) - 1 :]
        return rows[range(len(answer)), answer].sum()

    return {
        fact.strip(): logprob(FACTS) - logprob([other for other in FACTS if other != fact])
        for fact in FACTS
    }


@pytest.mark.slow
def test_scores_are_those_of_plain_transformers(gpt2, plain_scores):
    prompt = "".join(FACTS) + CUE
    result = lmtui.attribute(gpt2, prompt, "4821")
    found = {prompt[each.start : each.end]: each.score for each in result.sources}
    assert found == pytest.approx(plain_scores, abs=0.05)
    assert (result.sources[0].text, result.verdict) == ("The door code is 4821.", "context")
    assert [each.text for each in result.question] == [CUE.strip()]


@pytest.mark.slow
def test_the_word_of_a_query_that_decides_its_label(smol):
    rows = [{"text": "I loved it", "label": "positive"}, {"text": "Dull", "label": "negative"}]
    labels = ["negative", "positive"]
    task = Task(
        example="Review: {text}\nSentiment: {label}", answer="label", labels=labels, examples=rows
    )
    result = lmtui.label_attributor(smol, task, "The film was wonderful", chat=False).attribute()
    of_query = [each.text for each in result.sources if each.where == "query"]
    assert (result.answer, of_query[0], len(of_query)) == ("positive", "wonderful", 4)
    ids = smol.prompt("The film was wonderful", template=task, chat=False).ids
    bad, good = smol.runner.logprobs(
        [(ids + smol.tokenizer.encode(f" {w}"), len(ids)) for w in labels]
    )
    assert result.logprob == pytest.approx(good - bad, abs=0.15)


def test_an_answer_that_ignores_its_context_is_said_to_come_from_memory(reciter):
    result = lmtui.attribute(reciter, "It rained. It snowed. Who sat?")
    assert result.answer == "The cat sat on the mat, and then it fell asleep."
    assert result.verdict == "memory" and not any(map(result.matters, result.sources))


def test_a_written_answer_leaves_out_its_stop_string(reciter):
    settings = lmtui.Settings(temperature=0.0, stop=(",",))
    result = lmtui.attribute(reciter, "The cat sat on the", chat=False, settings=settings)
    assert result.answer == " mat" and math.exp(result.logprob) == pytest.approx(0.5, abs=0.03)


def test_thoughts_are_a_source_of_the_answer_after_them(reciter):
    result = lmtui.attribute(reciter, "Who sat?", thinking=True)
    assert result.answer.startswith("The cat")
    assert [(each.where, each.text) for each in result.sources] == [("thoughts", "hmm")]


def test_a_fact_that_is_stated_twice_is_found_by_random_masks(scoring):
    model = scoring(lambda prompt: -0.1 if "Lyon" in prompt else -9.0)
    attributor = lmtui.attributor(model, "In Lyon. Bees hum. At Lyon. It rains. Where?", "x")
    steps = list(attributor.estimates(AttributionOptions()))
    assert [step.is_final for step in steps] == [False] * (len(steps) - 1) + [True]
    assert steps[-1].method == "random masks"
    assert {each.text for each in steps[-1].sources[:2]} == {"In Lyon.", "At Lyon."}
    assert attributor.attribute(method="leave-one-out").verdict == "together"


def test_many_sentences_take_fewer_masks_than_there_are_sentences(scoring):
    model = scoring(lambda prompt: -1.0 if "Item 77 " in prompt else -8.0)
    prompt = " ".join(f"Item {number} is here." for number in range(120)) + " Which?"
    result = lmtui.attribute(model, prompt, "x")
    assert result.masks < 70 and result.sources[0].text == "Item 77 is here."
    assert result.sources[0].score == pytest.approx(7, abs=0.2)


def test_a_context_that_only_hurts_is_not_called_irrelevant(scoring):
    model = scoring(lambda prompt: -6.0 if "Rome" in prompt else -1.0)
    assert lmtui.attribute(model, "It is Rome. Bees hum. Where?", "x").verdict == "against"


def test_refusals(reciter, monkeypatch):
    with pytest.raises(LmtuiError, match="answer is empty"):
        lmtui.attribute(reciter, "It sat. Who?", "")
    with pytest.raises(LmtuiError, match="context holds"):
        lmtui.attribute(reciter, "x" * 5000, "y")
    with pytest.raises(LmtuiError, match="by must be one of"):
        lmtui.attribute(reciter, "It sat. Who?", "y", by="line")
    info = structs.replace(reciter.info, raw_probabilities=False)
    monkeypatch.setattr(reciter.runner, "info", info)
    with pytest.raises(LmtuiError, match="after its sampler"):
        lmtui.attribute(reciter, "It sat. Who?", "y")
