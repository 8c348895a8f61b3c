"""Scoring and comparing the assistant's turns."""

import json
import math
from pathlib import Path

import pytest
from fake_model import ANSWER, END
from msgspec import structs
from support import SMOL, plain_logprobs

import lmtui
from lmtui.comparison.comparison import Ladder


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]


CHATS = [chat("Hi", ANSWER, "Again?", "A dog sat"), chat("Why?", "The cat", "Unanswered")]


@pytest.fixture(autouse=True)
def file(home):
    Path("chats.jsonl").write_text("".join(json.dumps({"messages": c}) + "\n" for c in CHATS))


@pytest.fixture
def run(cli, fake):
    return lambda name, *more: cli(name, "-m", fake, "-q", "F16", "--messages", *more)


@pytest.mark.slow
def test_the_score_is_that_of_a_plain_loop_over_the_answers(smol, tiny):
    import transformers

    tokenizer, wanted = transformers.AutoTokenizer.from_pretrained(tiny), []
    for messages in CHATS:
        for at in range(1, len(messages), 2):
            prompt = tokenizer.apply_chat_template(messages[:at], add_generation_prompt=True)
            start = len(prompt["input_ids"])
            ids = tokenizer.apply_chat_template(messages[: at + 1])["input_ids"][:-1]
            assert ids[-1] == tokenizer.eos_token_id
            rows = plain_logprobs(tiny, ids)
            wanted += [rows[place - 1, ids[place]] for place in range(start, len(ids))]
    with lmtui.load(tiny, backend="torch") as model:
        score = model.score(messages="chats.jsonl", tokens=1000)
    assert [each.logprob for each in score.tokens] == pytest.approx(wanted, abs=1e-4)
    assert (score.scored_tokens, score.conversations, score.turns) == (len(wanted), 2, 3)
    assert score.logprob == pytest.approx(sum(wanted), abs=1e-3)
    assert score.perplexity == pytest.approx(math.exp(-sum(wanted) / len(wanted)), rel=1e-4)
    right, wrong = (
        smol.score(messages=chat("What is the capital of France?", f"The capital is {city}."))
        for city in ("Paris", "Rome")
    )
    assert right.model.name == SMOL and right.logprob > wrong.logprob + 2


def test_score_and_compare_measure_the_same_tokens(run):
    score = run("score", "chats.jsonl", "--json", "--tokens").json
    assert "".join(t["text"] for t in score["tokens"]) == f"{ANSWER}{END}A dog sat{END}The cat{END}"
    assert (score["tokens"][-1]["conversation"], score["tokens"][-1]["turn"]) == (2, 1)
    compared = run("compare", "chats.jsonl", "--vs-quant", "Q8_0", "--json").json
    assert compared["first"]["logprob"] == pytest.approx(score["logprob"], abs=1e-3)
    assert len(compared["tokens"]) == score["scored_tokens"] and 0 < compared["mean_kl"] < 0.05
    layers = run("compare", "chats.jsonl", "--vs-quant", "Q8_0", "--layers", "--json").json
    assert layers["tokens"] == score["scored_tokens"]
    assert "1 assistant turn in 1 conversation" in run("score", "chats.jsonl:2").out


def test_an_answer_past_the_context_is_left_out_and_named(run):
    long = chat("Hi", "The cat", "x y " * 200, "A dog")
    Path("long.json").write_text(json.dumps(long))
    done = run("score", "long.json", "--context", 256, "--json")
    assert done.json["turns"] == 1 and "in conversation 1" in done.json["warnings"][-1]


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["asked.json"], "nothing to score"),
        (["chats.jsonl", "--window", 8], "read whole"),
        (["chats.jsonl", "asked.json"], "either"),
        (["asked.json:1", "-o", "asked.json"], "asked.json"),
    ],
)
def test_mistakes_are_named(run, arguments, told):
    Path("asked.json").write_text(text := json.dumps(chat("Hi")))
    done = run("score", *arguments)
    assert done.status and told in done.err and Path("asked.json").read_text() == text


def test_the_ladder_recommends_the_smallest_that_is_close_enough(fake):
    sides = (lmtui.ModelOptions(model=str(fake), quant=quant) for quant in ("F16", "Q8_0"))
    found = lmtui.compare(None, *sides, messages=CHATS)

    def rung(name, size, kl, same):
        model = structs.replace(found.second.model, precision=name)
        second = structs.replace(found.second, model=model, weight_bytes=size)
        return structs.replace(found, second=second, mean_kl=kl, top1_agreement=same)

    far = [rung("Q5_K_M", 5, 0.01, 0.9), rung("Q4_0", 4, 0.03, 0.99)]
    ladder = Ladder.of([rung("F16", 16, 0, 1), rung("Q8_0", 8, 0.02, 0.95), *far])
    assert ladder.recommended == "Q8_0" and "smallest" in ladder.recommendation
    assert "Use Q5_K_M" in Ladder.of(far).recommendation and "none" in Ladder.of(far).recommendation


@pytest.mark.slow
def test_the_ladder_takes_conversations(fake):
    ladder = lmtui.ladder(model=fake, quants=["F16"], messages="chats.jsonl")
    assert ladder.recommended == "F16" and ladder.rungs[0].second.turns == 3
