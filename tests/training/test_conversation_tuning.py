"""Tuning on conversations, against a plain loop, TRL and PEFT."""

import json
import math
from pathlib import Path

import pytest
from support import plain_logprobs

import lmtui
from lmtui import ModelOptions
from lmtui.backends.loading import open_checkpoint
from lmtui.data.conversations import parse_conversation
from lmtui.text.template_files import swapped
from lmtui.training.preferences import from_row
from lmtui.util.progress import ignore

pytestmark = pytest.mark.slow


def said(role, text):
    return {"role": role, "content": text}


CALL = said("assistant", "") | {
    "tool_calls": [{"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}]
}
TURNS = [
    {
        "messages": [
            said("user", "a"),
            said("assistant", "b c"),
            said("user", "d"),
            said("assistant", "e"),
        ]
    },
    {"messages": [said("system", "Be kind."), said("user", "Why?"), said("assistant", "Naïve 🦦")]},
]
COMPLETIONS = [
    {"prompt": [said("user", "Hi")], "completion": [said("assistant", "Hello there.")]},
    {"prompt": [said("user", "What is the capital?")], "completion": [said("assistant", "Lima")]},
]
TEXTS = [
    {"prompt": "The sky is", "completion": " blue."},
    {"prompt": "1+1=", "completion": "2, yes"},
]
MARKED = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content + '<|im_end|>\n' }}{% endgeneration %}"
    "{% else %}{{ m.content + '<|im_end|>\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def objective(model, chat=None, template=None):
    from lmtui.training.objective import BaseModel
    from lmtui.training.sft import LoraOnChats

    options = ModelOptions(model=str(model))
    checkpoint, tokenizer = open_checkpoint(options, ignore)
    return LoraOnChats(BaseModel(checkpoint, swapped(tokenizer, template), options, ignore), chat)


@pytest.mark.parametrize("rows", [TURNS, COMPLETIONS, TEXTS], ids=["turns", "completions", "texts"])
def test_the_first_loss_is_trls_and_a_plain_loops(rows, tiny, monkeypatch):
    import datasets
    import transformers
    import trl

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    tokenizer, template = transformers.PreTrainedTokenizerFast.from_pretrained(tiny), None
    if rows is TURNS:
        Path(template := "marked.jinja").write_text(MARKED)
        tokenizer.chat_template = MARKED
    ours = objective(tiny, rows is not TEXTS, template)
    ours.prepare()
    settings = {"use_cpu": True, "bf16": False, "report_to": []}
    theirs = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(tiny),
        args=trl.SFTConfig("trl", assistant_only_loss=rows is TURNS, **settings),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    batch = theirs.data_collator(list(theirs.train_dataset))
    plain = []
    for ids, labels in zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True):
        logprobs = plain_logprobs(tiny, ids)
        plain += [-logprobs[at - 1, label] for at, label in enumerate(labels) if label >= 0]
    loss = ours.loss([parse_conversation(row) for row in rows]).item()
    assert loss == pytest.approx(theirs.compute_loss(theirs.model, batch).item(), abs=1e-4)
    assert loss == pytest.approx(sum(plain) / len(plain), abs=1e-4)


def test_the_adapter_loads_in_lmtui_and_in_peft(tiny, cli):
    import peft
    import torch
    import transformers

    rows = [{"instruction": f"Add {n}", "input": "to 1", "output": "No."} for n in range(10)]
    Path("alpaca.json").write_text(json.dumps(rows))
    flags = ("-m", tiny, "-o", "out", "--steps", 3, "--batch", 2, "--learning-rate", 0.01)
    before, after = cli("tune", "alpaca.json", *flags, "--json").json["table"]
    assert after["loss"] < before["loss"] - 0.3
    assert after["score"] == pytest.approx(math.exp(after["loss"]))
    assert not any(str(tiny) in each.read_text() for each in Path("out").glob("*_config.json"))
    with lmtui.load(tiny, backend="torch", adapter="out") as model:
        score = model.score(messages=rows[0], tokens=100)
        prompt = model.prompt(messages=rows[0])
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny)
    with torch.no_grad():
        logits = peft.PeftModel.from_pretrained(base, "out")(torch.tensor([prompt.ids])).logits
    first = logits[0, -1].log_softmax(0)[prompt.answer[0]].item()
    assert score.tokens[0].logprob == pytest.approx(first, abs=1e-4)
    assert abs(first - plain_logprobs(tiny, prompt.ids)[-1, prompt.answer[0]]) > 0.1
    assert lmtui.gains("Add 1", "out", max_tokens=1).tuned[0].nats != 0


def test_calls_are_trained_on_and_results_are_not(tiny):
    ours = objective(tiny, template="hermes")
    messages = [said("user", "1+1?"), CALL, said("tool", "2"), said("assistant", "Two.")]
    whole = parse_conversation(messages)
    ((ids, answers),) = ours._encode(whole)
    assert [ours.tokenizer.decode(ids[at] for at in each.places) for each in answers] == [
        '<tool_call>[{"name": "add", "arguments": {"a": 1}}]</tool_call><|im_end|>\n',
        "Two.<|im_end|>\n",
    ]
    ours.context = answers[1].places.start
    assert ours.truncate(whole).messages == whole.messages[:2]


def test_a_preference_may_choose_a_call(tiny):
    from lmtui.training.dpo import encode_pair

    tokenizer = swapped(open_checkpoint(ModelOptions(model=str(tiny)), ignore)[1], "hermes")
    asked = [said("user", "1+1?"), CALL, said("tool", "busy")]
    pair = from_row("", {"prompt": asked, "chosen": [CALL], "rejected": [said("assistant", "3")]})
    chosen, _, given = encode_pair(tokenizer, pair, None)
    assert "<tool_response>\nbusy" in tokenizer.decode(chosen[:given])
    assert tokenizer.decode(chosen[given:]).startswith('<tool_call>[{"name": "add"')
    assert from_row("", pair.as_row()) == pair


def test_the_requests_of_one_chat_are_held_out_together():
    from lmtui.training.tuning import split_conversations

    turns = [[said("user", str(n)), said("assistant", "a")] for n in range(10)]
    chats = [parse_conversation(each * times) for each in turns for times in (1, 2)]
    train, test = ({e.row.messages[0] for e in part} for part in split_conversations(chats, 0))
    assert len(test) == 2 and train.isdisjoint(test)
    with pytest.raises(lmtui.LmtuiError, match="two different"):
        split_conversations(chats[:1] * 2, 0)
