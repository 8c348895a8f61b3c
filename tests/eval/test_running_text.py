"""Whole sentences, the channel, `stop`, and prompts that come as a file."""

import copy
import json
import math
from pathlib import Path

import pytest
from fake_model import END_ID
from msgspec import structs

from lmtui import LmtuiError, Task
from lmtui.eval.encoding import Encoder
from lmtui.eval.probe import probe

PAIRS = Task(
    example="{right}",
    answer="right",
    choices=["{good}", "{bad}"],
    fields={"right": "0"},
)
CHANNEL = Task(
    example="It was {label}. {text}",
    answer="label",
    channel=True,
    labels={"0": "terrible", "1": "very great"},
)


def plain_sum(model, ids, given):
    """Scores with transformers alone."""
    import torch

    with torch.no_grad():
        rows = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return sum(float(rows[at - 1, ids[at]]) for at in range(given, len(ids)))


@pytest.fixture(scope="module")
def plain(tiny):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(tiny)


@pytest.mark.parametrize("backend", ["torch", "llama"])
def test_whole_sentences_and_the_channel_equal_plain_transformers(loaded, tiny, plain, backend):
    model = loaded(str(tiny), backend)
    encode, start = model.tokenizer.encode, [model.tokenizer.bos_id]
    (run,) = model.evaluate(PAIRS, test=[{"good": "Dogs bark.", "bad": "A dogs barks."}]).runs
    wanted = {text: plain_sum(plain, start + encode(text), 1) for text in run.items[0].logprobs}
    assert run.items[0].logprobs == pytest.approx(wanted, abs=0.02) and len(wanted) == 2
    assert "acc_pmi" not in run.metrics

    shot = "It was terrible. Dull.\n\n"
    task = CHANNEL.with_examples([{"label": "0", "text": "Dull."}])
    (run,) = model.evaluate(task, test=[{"label": 1, "text": "A fine film"}]).runs
    for word, found in run.items[0].logprobs.items():
        before = model.tokenizer.start_ids + encode(f"{shot}It was {word}")
        own = plain_sum(plain, before + encode(". A fine film"), len(before))
        assert found == pytest.approx(own, abs=0.02)


def test_a_whole_text_follows_the_start_token_or_else_the_end_token(loaded, fake):
    model = loaded(str(fake), "llama")
    task = Task(example="{text}", answer="text", metric="likelihood")
    (run,) = model.evaluate(task, test=[{"text": "The cat sat"}]).runs
    assert not run.chat and run.prompt == "<|im_start|>"
    (tokenizer := copy.copy(model.tokenizer)).bos_id = None
    assert Encoder(tokenizer, task, None).encode([], {"text": "The"}).ids == [END_ID]
    assert run.metrics["perplexity"] == pytest.approx(1 / (0.9 * 0.7 * 0.99), rel=0.01)
    *_, analysis = probe(model.runner, task, task.row_from("The dog"), None)
    assert analysis.p_target == pytest.approx(0.9 * 0.29, rel=0.01)
    with pytest.raises(LmtuiError, match="scores running text"):
        model.evaluate(task, test=[{"text": "The cat sat"}], chat=True)


def test_the_channel_takes_an_option_that_begins_its_sentence(loaded, fake):
    model = loaded(str(fake), "llama")
    rows = [{"sentence": "_ cat sat", "option1": "The dog", "option2": "The", "answer": "2"}]
    (run,) = model.evaluate("winogrande", test=rows).runs
    assert run.metrics["acc"] == 1 and not {"acc_norm", "acc_pmi"} & set(run.metrics)
    assert run.items[0].logprobs["The"] == pytest.approx(math.log(0.7 * 0.99), abs=0.01)
    with pytest.raises(LmtuiError, match="channel = true"):
        model.prompt("a\nb\nc\nd", template="winogrande")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"example": "{text} {label}"}, "after it the text to score"),
        ({"labels": {}}, "needs labels or choices"),
        ({"channel": False}, "set channel = true"),
        ({"stop": ["."]}, "generates none"),
        ({"stop": [""]}, "none of them empty"),
    ],
)
def test_keys_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(LmtuiError, match=message):
        structs.replace(CHANNEL, **changes)


@pytest.mark.parametrize("backend", ["torch", "llama"])
@pytest.mark.parametrize("chat", [False, True])
def test_stop_ends_the_answer_and_wordings_that_differ_in_it_both_run(loaded, fake, backend, chat):
    task = Task(example="{q}{a}", answer="a", stop=[",", " fell"], metric="squad_em")
    other, rows = structs.replace(task, stop=" on"), [{"q": "Go!", "a": "cat sat on a mat."}]
    runs = loaded(str(fake), backend).evaluate(task, test=rows, chat=chat, templates=other).runs
    assert [run.items[0].output for run in runs] == ["The cat sat on the mat", "The cat sat"]
    assert [run.metrics["squad_em"] for run in runs] == [1, 0]


def test_big_bench_hards_files_work_as_they_are(cli, fake_raw):
    prompt = "Count.\n\nQ: 1 2\nA: Let's think step by step.\nOne, two.\nSo the answer is 2."
    Path("count.txt").write_text(f"NOT FOR TRAINING. canary GUID 0-0\n-----\n{prompt}\n")
    rows = {"canary": "canary GUID 0-0", "examples": [{"input": "a b", "target": "mat"}]}
    Path("count.json").write_text(json.dumps(rows))
    Path("count.toml").write_text(
        'instruction_file = "count.txt"\nanswer = "target"\ntest = "count.json"\n'
        'example = "Q: {input}\\nA: Let\'s think step by step:{target}"\n'
        'extract = "on the (\\\\w+)"\nstop = ["\\n\\n", "Q:"]\n'
    )
    (run,) = cli("eval", "count.toml", "-m", fake_raw, "-b", "llama", "--json").json["runs"]
    assert run["prompt"] == f"{prompt}\n\nQ: a b\nA: Let's think step by step:"
    assert run["items"][0]["score"] == 1
