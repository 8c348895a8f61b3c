import json
import math
import shutil
from pathlib import Path

import pytest
from support import DISTIL, SMOL, plain_logprobs

import lmtui
from lmtui import Message, ModelOptions, Plan, Preference, read_preferences
from lmtui.backends.loading import open_checkpoint
from lmtui.training.preferences import from_row
from lmtui.util.progress import ignore

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:With only")]
TEXTS = [
    Preference("The sky is", " blue.", " a deep shade of green, they say.", raw=True),
    Preference("Two and tw", "o make four.", "elve make\n\nfourteen.<|im_end|>", raw=True),
    Preference("Hello", " there", ", and goodbye", raw=True),
]
CHATS = [
    Preference((Message("user", "Hi"),), "Hello.", "Well, hello to you too!"),
    Preference(
        (Message("system", "Be kind."), Message("user", "Why?")), "Because.", "I could not say."
    ),
    Preference(
        (Message("user", "a"), Message("assistant", "b"), Message("user", "c")), "d", "Naïve 🦦"
    ),
]
SUMS = [Preference(f"{n}+1=", "yes", "no, never") for n in range(20)]


@pytest.mark.parametrize("pairs", [TEXTS, CHATS], ids=["text", "chat"])
def test_the_losses_are_trls_on_the_same_rows(pairs, tiny, monkeypatch):
    import datasets
    import torch
    import transformers
    import trl

    from lmtui.training.dpo import Dpo
    from lmtui.training.objective import BaseModel

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    options = ModelOptions(model=str(tiny))
    ours = Dpo(BaseModel(*open_checkpoint(options, ignore), options, ignore), 0.3, None)
    torch.manual_seed(0)  # for the adapter's first weights
    ours.prepare()
    Path("rows.jsonl").write_text("".join(json.dumps(each.as_row()) + "\n" for each in pairs))
    theirs = trl.DPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(tiny),
        transformers.AutoModelForCausalLM.from_pretrained(tiny),
        args=trl.DPOConfig("trl", beta=0.3, use_cpu=True, bf16=False, report_to=[]),
        train_dataset=datasets.Dataset.from_json("rows.jsonl", cache_dir="cache"),
        processing_class=transformers.PreTrainedTokenizerFast.from_pretrained(tiny),
    )
    batch = theirs.data_collator(list(theirs.train_dataset))
    optimizer = torch.optim.AdamW([w for w in ours.model.parameters() if w.requires_grad], 1e-3)
    losses = []
    for _ in range(3):
        with ours.as_saved(), torch.no_grad():
            state = {k.replace(".base_layer", ""): v for k, v in ours.model.state_dict().items()}
            theirs.model.load_state_dict(state, strict=False)
            wanted = theirs.compute_loss(theirs.model, batch).item()
        loss = ours.loss(read_preferences("rows.jsonl"))
        assert loss.item() == pytest.approx(wanted, abs=1e-4)
        losses.append(loss.item())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert losses[0] == pytest.approx(math.log(2), abs=1e-6) and losses[2] < losses[0] - 0.1


@pytest.fixture(scope="module")
def tuned(tiny_causal, tmp_path_factory):
    output = str(tmp_path_factory.mktemp("dpo"))
    plan = Plan(preferences=SUMS, output=output, steps=5, batch=4, learning_rate=0.01)
    return lmtui.tune(tiny_causal, plan)


def test_the_held_out_pairs_come_to_be_ranked_right(tuned):
    assert [(row.method, row.score) for row in tuned.table] == [("chance", 0.5), ("fine-tuned", 1)]
    assert tuned.steps[0].margin == 0 and tuned.steps[-1].held_out_margin > 0.1


def test_gains_are_the_two_models_own_log_probabilities(tuned, tiny_causal):
    found = lmtui.gains("3+1=", tuned.path, max_tokens=5, seed=1)
    prompt = lmtui.load(tiny_causal, backend="torch").prompt("3+1=").ids
    for tokens in (found.base, found.tuned):
        ids = [each.id for each in tokens]
        for name, side in ((tiny_causal, "base"), (tuned.path, "tuned")):
            rows = plain_logprobs(name, prompt + ids)[len(prompt) - 1 :]
            wanted = [rows[at, token] for at, token in enumerate(ids)]
            assert [getattr(each, side) for each in tokens] == pytest.approx(wanted, abs=1e-4)


def test_gains_need_a_base_with_the_same_tokens(tuned, tiny, cli):
    assert "--base" in cli("gains", "hi", "-m", tiny).err
    other = cli("gains", "hi", "-m", tuned.path, "--base", tiny, "--max-tokens", 1)
    assert "other tokens" in other.err
    assert "most moved" in cli("gains", "hi", "-m", tuned.path, "--max-tokens", 3).out


def test_a_real_model_with_dropout_starts_at_ln_2(cli):
    flags = ("-m", DISTIL, "-o", "out", "--steps", 1, "--batch", 2, "--limit", 1, "--json")
    done = cli("tune", "short-answers", "--preferences", *flags)
    assert done.json["steps"][0]["loss"] == pytest.approx(math.log(2), abs=1e-6)
    shutil.rmtree("out")


def test_text_goes_through_a_chat_template_and_stays_text():
    from lmtui.training.dpo import encode_pair

    tokenizer = open_checkpoint(ModelOptions(model=SMOL), ignore)[1]
    pair = from_row("", {"prompt": "Hi", "chosen": " a<|im_end|>b", "rejected": "c"})
    chosen, _, given = encode_pair(tokenizer, pair, None)
    assert tokenizer.decode(chosen[given:]) == "a<|im_end|>b<|im_end|>\n"
    assert sum(token in tokenizer.special_ids for token in chosen[given:]) == 1
    assert tokenizer.decode(encode_pair(tokenizer, pair, False).rejected) == "Hic<|im_end|>"


def test_no_prompt_is_both_trained_on_and_held_out():
    from lmtui.training.tuning import split_pairs

    pairs = [Preference(str(n % 10), "a", "b" * n) for n in range(1, 41)]
    train, test = ({each.row.prompt for each in part} for part in split_pairs(pairs, 0))
    assert len(train) == 8 and len(test) == 2 and train.isdisjoint(test)
    with pytest.raises(lmtui.LmtuiError, match="two prompts"):
        split_pairs([Preference("a", "b", "c"), Preference("a", "b", "d")], 0)
