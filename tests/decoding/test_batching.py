"""Many sequences at once give what each gives alone."""

import pytest
from support import CAT, CAT_IDS, request_for, written

from lmtui import Done, LmtuiError, Settings, Token

SAMPLED = Settings(seed=3, top_p=0.95, max_tokens=12)
MIXED = [
    (CAT, SAMPLED),
    (CAT, Settings(temperature=0.0, max_tokens=12, stop=(" cat",))),
    ("The cat", Settings(seed=5, regex="[0-9]{3}")),
    ("A list of rivers:", Settings(seed=6, max_tokens=9, repetition_penalty=1.3, top_k=20)),
    (CAT, Settings(beams=2, max_tokens=3)),
    (CAT, Settings(max_tokens=0)),
]


@pytest.fixture
def model(loaded, fake_raw):
    return loaded(str(fake_raw), "llama")


def endings(events):
    return sorted((e for e in events if isinstance(e, Done)), key=lambda done: done.sample)


@pytest.mark.slow
def test_each_keeps_its_own_prompt_settings_seed_and_stop(exact):
    events = list(exact.generate_many(MIXED))
    for sample, (prompt, settings) in enumerate(MIXED):
        tokens, done = written(event for event in events if event.sample == sample)
        alone, expected = written(exact.generate(prompt, settings))
        assert (done.text, done.reason) == (expected.text, expected.reason)
        assert [token.p for token in tokens] == pytest.approx([t.p for t in alone], abs=1e-4)


@pytest.mark.slow
def test_samples_share_the_prompt_and_each_pass(gpt2):
    backend = gpt2.local.backend
    backend.reset()
    passes, tokens = backend.passes, backend.tokens_read
    settings = SAMPLED.replace(ban=sorted(gpt2.tokenizer.end_ids))
    texts = {done.text for done in endings(gpt2.generate(CAT, settings, samples=8))}
    assert len(texts) == 8
    assert backend.passes - passes == 1 + 12
    assert backend.tokens_read - tokens <= len(CAT_IDS) + 8 * 11


@pytest.mark.slow
def test_teacher_forcing_many_equals_one_at_a_time(exact):
    request, continuations = request_for(CAT_IDS), [[4314, 11, 290], [3996], [4314, 13]]
    together = list(exact.runner.teacher_force_many(request, continuations, "beam"))
    alone = [t for each in continuations for t in exact.runner.teacher_force(request, each, "beam")]
    assert [token.sample for token in together] == [0, 0, 0, 1, 2, 2]
    assert [token.p for token in together] == pytest.approx([t.p for t in alone], abs=1e-4)


def test_a_sample_is_the_answer_of_its_own_seed(model):
    together = endings(model.generate(CAT, SAMPLED, samples=6))
    assert [done.seed for done in together] == [3, 4, 5, 6, 7, 8]
    alone = [written(model.generate(CAT, SAMPLED, seed=d.seed))[1] for d in together]
    assert [done.text for done in together] == [done.text for done in alone]
    assert len({done.text for done in together}) > 1


def test_one_that_ends_makes_room_for_the_next(model, monkeypatch):
    monkeypatch.setattr(model.local.backend, "max_sequences", 2)
    endless = SAMPLED.replace(ban=sorted(model.tokenizer.end_ids))
    jobs = [(CAT, endless.replace(max_tokens=count)) for count in (5, 2, 2)]
    order = [event.sample for event in model.generate_many(jobs) if isinstance(event, Token)]
    assert order == [0, 1, 0, 1, 0, 2, 0, 2, 0]


def test_a_full_cache_preempts_sequences_and_loses_nothing(model, monkeypatch):
    settings = Settings(seed=1, temperature=3, max_tokens=80, ban=tuple(model.tokenizer.end_ids))
    roomy = endings(model.generate(CAT, settings, samples=4))
    monkeypatch.setattr(model.local.backend, "slots", 160)
    cramped = endings(model.generate(CAT, settings, samples=4))
    assert [done.text for done in cramped] == [done.text for done in roomy]


def test_the_number_of_samples_is_checked(model):
    with pytest.raises(LmtuiError, match="samples must be from 1"):
        model.generate(CAT, samples=10**9)


def test_the_command_numbers_every_event(cli, fake_raw):
    events = cli("generate", CAT, "-m", fake_raw, "--samples", 3, "--json").lines
    assert {event["sample"] for event in events if event["event"] == "token"} == {0, 1, 2}
    assert sorted(event["sample"] for event in events if event["event"] == "done") == [0, 1, 2]


def test_the_command_prints_whole_samples_in_order(cli, fake_raw):
    command = ("generate", CAT, "-m", fake_raw, "--max-tokens", 8, "--seed")
    alone = [cli(*command, seed).out for seed in (1, 2, 3)]
    assert cli(*command, 1, "--samples", 3).out == "\n".join(alone)
