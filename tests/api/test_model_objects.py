"""`load` takes a script's own transformers model, and leaves it and the process as they were."""

import copy
import json
import logging
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from random_models import CAUSAL, _bytes_tokenizer
from support import CAT, GPT2, plain_model

import lmtui
from lmtui import LmtuiError
from lmtui.backends.pytorch.module_copy import fingerprint
from lmtui.util import paths, process

pytestmark = pytest.mark.slow
TEXT = "The ferry leaves at six"
ROWS = [{"text": f"row {at}", "label": "ab"[at % 2]} for at in range(12)]
TOKENIZER = transformers.PreTrainedTokenizerFast(
    tokenizer_object=_bytes_tokenizer(["<s>", "</s>"]), bos_token="<s>", eos_token="</s>"
)


def made(kind="plain", **changes):
    """A model with no name, in training mode, whose dropout would show."""
    torch.manual_seed(0)
    model_type, fields = CAUSAL[kind]
    changes = {"attention_dropout": 0.5, "max_position_embeddings": 256} | changes
    config = transformers.AutoConfig.for_model(model_type, **fields | changes)
    return transformers.AutoModelForCausalLM.from_config(config).train()


def with_lora(model):
    import peft

    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config)


def own_logprob(model, context="The ferry", continuation=" leaves at six"):
    given, ids = len(TOKENIZER.encode(context)), TOKENIZER.encode(context + continuation)
    modes = {each: each.training for each in model.modules()}
    with torch.no_grad():
        rows = model.eval()(torch.tensor([ids])).logits[0].float().log_softmax(1)
    for each, mode in modes.items():
        each.training = mode
    return sum(float(rows[at - 1, ids[at]]) for at in range(given, len(ids)))


def assert_follows(ours, model, tolerance=1e-3):
    (found,) = ours.loglikelihood([("The ferry", " leaves at six")])
    assert found.logprob == pytest.approx(own_logprob(model), abs=tolerance)
    return found.logprob


def state_of(model):
    """All that a script could see change, in its model or its process."""
    modules = [
        (type(each), {k: copy.copy(v) if isinstance(v, dict) else v for k, v in vars(each).items()})
        for each in model.modules()
    ]
    tensors = [*model.parameters(), *model.buffers()]
    return {
        "modules": [(kind, repr({k: id(v) if torch.is_tensor(v) else v for k, v in own.items()}))
                    for kind, own in modules],
        "tensors": [(each.dtype, each.requires_grad, each.tolist()) for each in tensors],
        "gradients": [each.grad is None or each.grad.tolist() for each in model.parameters()],
        "config": repr(vars(model.config)),
        "threads": torch.get_num_threads(),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "torch's random": torch.get_rng_state().tolist(),
        "logging": [logging.getLogger(name).level for name in ("", "transformers", "lm_eval")],
        "bars": transformers.logging.is_progress_bar_enabled(),
        "sdpa": transformers.AttentionInterface()["sdpa"],
        "sdpa's mask": transformers.AttentionMaskInterface()["sdpa"],
    }  # fmt: skip


@pytest.fixture
def script(monkeypatch):
    """A process that is not ours, with settings of its own."""
    monkeypatch.setattr(process, "is_ours", False)
    threads, level = torch.get_num_threads(), transformers.logging.get_verbosity()
    torch.set_num_threads(3)
    transformers.logging.set_verbosity_warning()
    yield
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity(level)


def task():
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return "rows.jsonl"


def test_gpt2_as_an_object_gives_the_reference_values():
    found = lmtui.load(plain_model(GPT2)).next(CAT)
    assert [each.p for each in found.candidates[:2]] == pytest.approx([0.0764, 0.0653], abs=1e-4)
    (info,) = found.provenance.models
    assert info.in_memory is True and info.short_name.startswith("python:")


def test_a_model_in_training_and_the_process_stay_as_they_were(script, monkeypatch):
    monkeypatch.setenv("LMTUI_THREADS", "1")
    model, threads = with_lora(made(attn_implementation="eager")), set()
    layers = model.base_model.model.model.layers
    layers[0].register_forward_hook(lambda *_: threads.add(torch.get_num_threads()))
    layers[1].eval()
    ids = torch.tensor([TOKENIZER.encode(TEXT)])
    model(ids, labels=ids).loss.backward()
    threads.clear()
    before = state_of(model)
    with lmtui.load(model, tokenizer=TOKENIZER) as ours:
        list(ours.generate(TEXT, samples=2, max_tokens=3, ablate="1.1"))
        ours.next(TEXT, adapter=False)
        ours.evaluate(task(), limit=2)
        ours.hidden_states(TEXT)
        lmtui.inspect(ours).attention(TEXT)
    assert state_of(model) == before and threads == {1}
    model(ids, labels=ids).loss.backward()


@pytest.mark.parametrize("kind", ["plain", "hybrid", "learned positions"])
def test_each_call_sees_the_weights_as_they_are_then(kind):
    model = made(kind)
    ours, names = lmtui.load(model, tokenizer=TOKENIZER), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    ids = torch.tensor([TOKENIZER.encode(TEXT)])

    def train():
        model(ids, labels=ids).loss.backward()
        optimizer.step()

    for change in (lambda: None, train, lambda: model.get_input_embeddings().weight.data.neg_()):
        change()
        assert_follows(ours, model)
        names.append(ours.next(TEXT).provenance.models[0].name)
    assert len(set(names)) == 3
    passes = ours.local.backend.passes
    assert ours.next(TEXT).provenance.models[0].name == names[-1]
    assert ours.local.backend.passes == passes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_no_small_or_balanced_change_of_a_large_weight_goes_unseen(dtype):
    module = torch.nn.Module()
    noise = torch.randn(300, 256, generator=torch.Generator().manual_seed(0))
    module.register_buffer("weight", weight := (20 * noise).to(dtype))
    hashes = [fingerprint(module)]
    bits = weight.view({4: torch.int32, 2: torch.int16, 1: torch.int8}[dtype.itemsize])
    for change in (
        lambda: bits[7, 9].add_(1),
        lambda: weight[:2].neg_(),
        lambda: weight[3].copy_(weight[3].flip(0)),
        lambda: weight.copy_(weight.flip(0)),
    ):
        change()
        hashes.append(fingerprint(module))
    assert len(set(hashes)) == 5 and fingerprint(module) == hashes[-1]


def test_hooks_run_with_their_own_modules_and_their_latest_state():
    model, strengths = made(), {}
    layer = model.model.layers[1]
    strengths[layer] = 0.0
    handle = layer.register_forward_hook(lambda module, _, output: output + strengths[module])
    ours = lmtui.load(model, tokenizer=TOKENIZER)
    plain = assert_follows(ours, model)
    strengths[layer] = 2.0
    assert assert_follows(ours, model) != pytest.approx(plain) and ours.info.hooks == 1
    handle.remove()
    assert assert_follows(ours, model) == pytest.approx(plain)


def test_a_replaced_forward_runs_without_dropout():
    model = made()
    attention = model.model.layers[0].self_attn
    usual = attention.forward
    attention.forward = lambda *given, **named: (2 * usual(*given, **named)[0], None)
    assert_follows(lmtui.load(model, tokenizer=TOKENIZER), model)
    assert attention.training


def test_half_precision_and_a_training_config():
    model = made(use_cache=False, output_hidden_states=True).bfloat16()
    model.gradient_checkpointing_enable()
    ours = lmtui.load(torch.nn.DataParallel(model), tokenizer=TOKENIZER, name="step 10")
    assert_follows(ours, model, tolerance=0.2)
    assert ours.info.precision == "bf16" and ours.info.name.startswith("python:step 10#")


def test_the_adapter_is_on_or_off_as_peft_has_it():
    model = with_lora(made())
    ours = lmtui.load(model, tokenizer=TOKENIZER)
    adapted, without = assert_follows(ours, model), ours.next(TEXT, adapter=False).candidates
    with model.disable_adapter():
        assert assert_follows(ours, model) != pytest.approx(adapted)
        plain = [each.p for each in ours.next(TEXT).candidates]
        assert plain == pytest.approx([each.p for each in without], abs=1e-6)
    model.merge_adapter()
    with pytest.raises(LmtuiError, match="merged"):
        ours.next(TEXT, adapter=False)
    assert assert_follows(ours, model) == pytest.approx(adapted, abs=1e-3)


def stopped_run(ours):
    def stop(progress):
        if progress.unit == "items" and progress.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lmtui.evaluate(task(), ours, report=stop)


def label_logprobs(ours):
    return [item.logprobs for item in ours.evaluate(task(), keep=False).runs[0].items]


def test_a_stopped_run_is_taken_for_no_other_weights():
    model = made()
    ours = lmtui.load(model, tokenizer=TOKENIZER)
    first = label_logprobs(ours)
    stopped_run(ours)
    assert list(paths.experiments_dir().glob("*.jsonl"))
    model.lm_head.weight.data *= 2
    assert label_logprobs(ours) == label_logprobs(lmtui.load(model, tokenizer=TOKENIZER)) != first

    scale = [1.0]
    model.model.norm.register_forward_hook(lambda module, inputs, output: output * scale[0])
    stopped_run(ours)
    scale[0] = 0.5
    assert label_logprobs(ours) == first


def test_no_cache_of_an_object_goes_to_the_disk():
    assert lmtui.load(made(), tokenizer=TOKENIZER).local.backend.identity == ""


def test_two_objects_are_two_models_and_cannot_be_rerun():
    one, other = (lmtui.load(made(), tokenizer=TOKENIZER) for _ in range(2))
    results = lmtui.evaluate(task(), [one, other], limit=2)
    assert len({run.model.short_name for run in results.runs}) == 2
    assert one.info.name in results.table("csv")
    with pytest.raises(LmtuiError, match="object in a script's memory"):
        lmtui.rerun(results.id)


@pytest.mark.parametrize("backend", ["object", "llama"])
def test_one_model_serves_every_function(backend, tiny, monkeypatch):
    if backend == "object":
        ours = lmtui.load(made(), tokenizer=TOKENIZER)
    else:
        ours = lmtui.load(tiny, backend=backend, quant="F16", context=128)
    monkeypatch.setattr("lmtui.backends.loading._load", None)
    monkeypatch.setattr("lmtui.backends.loading.open_checkpoint", None)
    best = ours.next(TEXT, chat=False).candidates[0]
    lens = lmtui.inspect(ours).lens(TEXT)
    assert lens.rows[-1].candidates[0].p == pytest.approx(best.p, rel=0.02)
    assert lmtui.compare(TEXT, ours, ours).mean_kl == pytest.approx(0, abs=1e-5)
    assert lmtui.drift(TEXT, ours, ours).layers[-1].error == pytest.approx(0, abs=1e-3)
    side = lmtui.Side(ours, lmtui.Settings(max_tokens=3))
    first, second = lmtui.race(TEXT, side, side)
    assert [each.id for each in first] == [each.id for each in second]
    assert lmtui.replay(ours, TEXT, max_tokens=3, vs_model=ours).changed == 0
    assert lmtui.gains(TEXT, ours, ours, max_tokens=2).tuned_model == ours.info.short_name
    assert [each.id for each in lmtui.tokens(TEXT, [ours])[0].pieces] == ours.tokenizer.encode(TEXT)
    assert lmtui.anatomy(ours).parameters == ours.info.parameters
    assert lmtui.attribute(ours, "One. Two.", "x").sources
    assert ours.next(TEXT, chat=False).candidates[0].id == best.id
    ours.close()


def test_an_inspector_follows_the_object():
    model = made()
    ours = lmtui.load(model, tokenizer=TOKENIZER)
    inspector = lmtui.inspect(ours, ablate="1.1")
    before = inspector.lens(TEXT)
    model.lm_head.weight = torch.nn.Parameter(-model.lm_head.weight.detach())
    after, best = inspector.lens(TEXT), ours.next(TEXT, ablate="1.1").candidates[0]
    assert after.rows[-1].candidates[0].p == pytest.approx(best.p, abs=1e-5)
    assert after.provenance.models[0].revision != before.provenance.models[0].revision


def prefix_tuned():
    import peft

    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    return peft.get_peft_model(made(), config)


def masked():
    config = transformers.BertConfig(**CAUSAL["learned positions"][1], intermediate_size=8)
    return transformers.BertForMaskedLM(config)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lmtui.load(made()), "Pass it as tokenizer="),
        (lambda: lmtui.load(made(), tokenizer=[]), "tokenizer must be"),
        (lambda: lmtui.load(made(), tokenizer=TOKENIZER, dtype="float16"), "dtype= cannot apply"),
        (lambda: lmtui.load(made(), tokenizer=TOKENIZER, backend="llama"), "backend= cannot"),
        (lambda: lmtui.load(made().model, tokenizer=TOKENIZER), "not a causal language model"),
        (lambda: lmtui.load(made().to("meta"), tokenizer=TOKENIZER), "offloaded"),
        (lambda: lmtui.load(masked(), tokenizer=TOKENIZER), "see those after it"),
        (lambda: lmtui.load(prefix_tuned(), tokenizer=TOKENIZER), "PROMPT_TUNING adapter"),
        (lambda: lmtui.load(torch.nn.Linear(1, 1)), "not a transformers model"),
        (lambda: lmtui.load(TOKENIZER), "model must be a name, a path or a transformers model"),
        (lambda: lmtui.load([GPT2]), "not list"),
        (lambda: lmtui.load(GPT2, tokenizer=TOKENIZER), "brings its own tokenizer"),
        (lambda: lmtui.inspect(made()), "Pass what lmtui.load"),
        (lambda: lmtui.inspect(print), "model must be"),
        (lambda: lmtui.evaluate("sentiment", made()), "Pass what lmtui.load"),
        (lambda: lmtui.evaluate("sentiment", [made()]), "Pass what lmtui.load"),
        (lambda: lmtui.compare(TEXT, [GPT2], GPT2), "first must be"),
        (lambda: lmtui.tokens(TEXT, [made()]), "Pass what lmtui.load"),
        (lambda: lmtui.ladder(TEXT, lmtui.load(made(), tokenizer=TOKENIZER)), "save_pretrained"),
    ],
)
def test_what_cannot_be_taken_gets_a_clear_error(call, message):
    with pytest.raises(LmtuiError, match=message):
        call()


def test_loading_by_name_leaves_a_scripts_process_alone(script, tiny, monkeypatch):
    model = made()
    before = state_of(model)
    lmtui.load(tiny, backend="torch").close()
    assert state_of(model) == before
    monkeypatch.setenv("LMTUI_THREADS", "2")
    lmtui.load(tiny, backend="torch").close()
    assert torch.get_num_threads() == 2
    monkeypatch.setenv("LMTUI_THREADS", "many")
    with pytest.raises(LmtuiError, match="LMTUI_THREADS must be"):
        lmtui.load(tiny, backend="torch")
