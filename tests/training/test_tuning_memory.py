"""Tuning where memory is short: micro-batches, gradient checkpointing, and weights in few bits."""

from pathlib import Path

import peft
import pytest
import torch
import transformers
from msgspec import structs
from random_models import causal_checkpoint
from safetensors.torch import load_file

import lmtui
from lmtui import Conversation, LmtuiError, Message, ModelOptions, Plan, Preference, load_task
from lmtui.backends.loading import open_checkpoint
from lmtui.backends.pytorch.fp32_head import fp32_linear
from lmtui.training import micro_batches
from lmtui.training.objective import TuningObjective
from lmtui.training.results import Step
from lmtui.training.train import Tune
from lmtui.util.progress import ignore

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")]
TEXT = "the cat sat. a dog ran. we sing. " * 20
SOURCES = {
    "text": lambda: {"text": TEXT},
    "task": lambda: {"task": load_task("sentiment"), "shots": 1},
    "pairs": lambda: {"preferences": [Preference(f"{n}=", "y" * n, "no") for n in range(1, 11)]},
    "chats": lambda: {
        "conversations": [
            Conversation(messages=(Message("user", f"{n}="), Message("assistant", "ab" * n)))
            for n in range(1, 11)
        ]
    },
}


def plan_of(kind, output, **changes):
    return Plan(output=output, **{"steps": 3, "batch": 5, "limit": 2} | SOURCES[kind]() | changes)


def losses(tuned):
    return [step.loss for step in tuned.steps]


def held_out_block(model):
    """The last block of 64 tokens, of which each overlaps the one before by a token."""
    tokenizer = open_checkpoint(ModelOptions(model=str(model)), ignore)[1]
    ids = tokenizer.encode(TEXT)
    return tokenizer.start_ids + ids[(len(ids) - 2) // 63 * 63 :]


def small_card(monkeypatch, rows):
    """Fails as CUDA does on more than so many rows, when half of the gradients are written."""
    plain = TuningObjective.training_loss

    def refuse(gradient):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    def training_loss(self, batch):
        loss = plain(self, batch)
        if len(batch) > rows:
            weights = [each for each in self.model.parameters() if each.requires_grad]
            hook = weights[len(weights) // 2].register_hook(refuse)
            try:
                loss.backward()
            finally:
                hook.remove()
        return loss

    monkeypatch.setattr(TuningObjective, "training_loss", training_loss)


def saved_bytes(monkeypatch):
    """Returns a list that fills with the counter of each pass."""
    counters, plain = [], micro_batches.SavedTensors

    def noted(*arguments):
        counters.append(plain(*arguments))
        return counters[-1]

    monkeypatch.setattr(micro_batches, "SavedTensors", noted)
    return counters


def free_for_passes(monkeypatch, size):
    monkeypatch.setattr(micro_batches, "machine", type("Small", (), {"free_memory": lambda: size}))


@pytest.mark.parametrize("kind", SOURCES)
def test_halved_batches_train_as_whole_ones(kind, tiny_causal, monkeypatch):
    whole = lmtui.tune(tiny_causal, plan_of(kind, "whole"))
    small_card(monkeypatch, rows=2)
    parts = lmtui.tune(tiny_causal, plan_of(kind, "parts"))
    assert whole.steps[-1].micro_batch is None and parts.steps[-1].micro_batch
    assert losses(parts) == pytest.approx(losses(whole), abs=1e-4)
    assert parts.steps[-1].margin == pytest.approx(whole.steps[-1].margin, abs=1e-4)
    assert parts.table[-1].score == pytest.approx(whole.table[-1].score, rel=1e-4)


def test_a_classifier_goes_on_with_its_split_and_its_dropout(tiny_bert, monkeypatch):
    plan = plan_of("task", "parts")
    with monkeypatch.context() as small:
        small_card(small, rows=2)
        whole = lmtui.tune(tiny_bert, structs.replace(plan, output="whole"))
        events = Tune(ModelOptions(model=str(tiny_bert)), plan).events()
        next(each for each in events if isinstance(each, Step) and each.step == 2)
        events.close()
    assert lmtui.tune(tiny_bert, plan).steps == whole.steps


@pytest.mark.parametrize(
    ("model", "kind"), [("plain", "pairs"), ("hybrid", "text"), ("learned positions", "chats")]
)
def test_a_row_that_is_too_large_alone_is_checkpointed(model, kind, tmp_path, monkeypatch):
    model = causal_checkpoint(tmp_path / "base", model)
    counters = saved_bytes(monkeypatch)
    whole = lmtui.tune(model, plan_of(kind, "whole", batch=1, steps=2))
    free_for_passes(monkeypatch, int(1.8 * min(each.bytes for each in counters)))
    lean = lmtui.tune(model, plan_of(kind, "lean", batch=1, steps=2))
    assert [step.gradient_checkpointing for step in whole.steps + lean.steps] == [0, 0, 1, 1]
    assert losses(lean) == pytest.approx(losses(whole), abs=1e-5)
    assert lean.steps[-1].held_out == pytest.approx(whole.steps[-1].held_out, rel=1e-5)


def test_when_nothing_helps_the_remedy_is_named(tiny_causal, monkeypatch):
    free_for_passes(monkeypatch, 100)
    with pytest.raises(LmtuiError, match=r"ran out of memory.*--bits 4"):
        lmtui.tune(tiny_causal, plan_of("text", "out"))


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantized_model_is_tuned_into_an_adapter_that_scores_as_reported(bits, cli):
    Path("story.txt").write_text(TEXT)
    model, flags = "EleutherAI/pythia-70m", ["--steps", "2", "--batch", "1", "--bits", str(bits)]
    tuned = cli("tune", "story.txt", "-m", model, "-o", "out", "--json", *flags).json
    before, after = (row["score"] for row in tuned["table"])
    assert after < 0.9 * before and tuned["adapter"] == tuned["path"]
    assert not Path("out/model.safetensors").exists()
    assert all(each.any() for each in load_file("out/adapter_model.safetensors").values())
    with lmtui.load(model, adapter="out", bits=bits) as loaded:
        assert loaded.info.precision in ("nf4", "int8")
        text = loaded.tokenizer.decode(held_out_block(model))
        assert abs(loaded.score(text).perplexity - after) < 0.25 * (before - after)


def test_bits_are_refused_where_the_weights_must_change(tiny_causal, tiny_bert):
    with pytest.raises(LmtuiError, match="Leave out --bits"):
        lmtui.tune(ModelOptions(model=str(tiny_bert), bits=4), plan_of("task", "bert"))
    first = lmtui.tune(tiny_causal, plan_of("chats", "first", steps=1))
    options = ModelOptions(model=str(tiny_causal), adapter=first.adapter, bits=4)
    with pytest.raises(LmtuiError, match="cannot be merged into weights of 4 bits"):
        lmtui.tune(options, plan_of("text", "second"))


def test_in_bf16_the_adapter_is_saved_and_scored_beside_the_merged_model(tiny_causal):
    options = ModelOptions(model=str(tiny_causal), dtype="bfloat16")
    tuned = lmtui.tune(options, plan_of("text", "out", learning_rate=0.01))
    assert [row.method for row in tuned.table] == ["before", "as an adapter", "fine-tuned"]
    ids = torch.tensor([held_out_block(tiny_causal)])

    def loss(folder, adapter=None):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        model = peft.PeftModel.from_pretrained(model, adapter) if adapter else model
        head = model.get_output_embeddings()
        head.forward = lambda states: states.float() @ head.weight.float().T
        return model(input_ids=ids, labels=ids).loss.item()

    found = [loss(tiny_causal), loss(tiny_causal, tuned.adapter), loss(tuned.path)]
    assert [row.loss for row in tuned.table] == pytest.approx(found, abs=1e-5)


def test_a_cards_product_in_fp32_has_the_plain_gradient(monkeypatch):
    monkeypatch.setattr(torch, "mm", lambda a, b, out_dtype: a.to(out_dtype) @ b.to(out_dtype))
    draw = torch.Generator().manual_seed(0)
    weight, states = (torch.randn(n, 16, generator=draw).bfloat16() for n in (40, 3))
    ours, plain = states.clone().requires_grad_(), states.float().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        logits = fp32_linear(weight, None, ours)
    wanted = plain @ weight.float().T
    assert torch.equal(logits, wanted)
    for each in (logits, wanted):
        each.logsumexp(1).sum().backward()
    assert torch.allclose(ours.grad.float(), plain.grad, atol=0.02)
