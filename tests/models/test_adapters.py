"""A LoRA on either backend gives what PEFT gives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from random_models import causal_checkpoint, plain
from tiny_checkpoints import EYES, IDS, checkpoint, edit_json, load, logprobs, reference

import lmtui
from lmtui import LmtuiError, ModelOptions
from lmtui.backends.intervention import Intervention
from lmtui.decoding.request import Request
from lmtui.util.progress import ignore

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_cache")]
BOTH = pytest.mark.parametrize("backend", ["torch", "llama"])
TOLERANCE = {"torch": 1e-4, "llama": 0.04}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 4, "sliding_window": 8}


@pytest.fixture
def trained(tmp_path, tokenizer):
    """Saves `base` and `lora`, and returns the log-probabilities without and with the adapter."""

    def make(kind="llama", model=None, **lora):
        import peft
        import torch

        base = checkpoint(tmp_path / "base", tokenizer, kind, **model or {})
        before = reference(base)
        config = peft.LoraConfig(
            **{"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | lora
        )
        adapted = peft.get_peft_model(base, config).eval()
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight.data += 0.05 * torch.randn_like(weight)
        adapted.save_pretrained(tmp_path / "lora")
        edit_json(tmp_path / "lora/adapter_config.json", base_model_name_or_path="base")
        after = reference(adapted)
        assert np.abs(after - before).max() > 0.2
        return before, after

    return make


def assert_close(model, wanted):
    np.testing.assert_allclose(logprobs(model), wanted, atol=TOLERANCE[model.info.backend])


@BOTH
@pytest.mark.parametrize(
    ("kind", "model", "lora"),
    [
        ("llama", {}, {}),
        (
            "llama",
            {},
            {"use_rslora": True, "layers_to_transform": [1], "target_modules": ["q_proj"]},
        ),
        ("qwen3", {}, {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {r"1\.mlp\..*": 30}}),
        ("gpt2", {}, {"fan_in_fan_out": True}),
        ("gpt_neox", {"num_key_value_heads": 4}, {}),
        ("phi3", {}, {}),
        ("gemma2", GEMMA, {}),
        (
            "gemma3",
            GEMMA | {"wrapper": {"vision_config": EYES, "mm_tokens_per_image": 4}},
            {"alpha_pattern": {"v_proj": 30}},
        ),
    ],
)
def test_it_matches_peft(trained, backend, kind, model, lora):
    _, after = trained(kind, model, **lora)
    assert_close(load("base", backend, adapter="lora"), after)


@BOTH
def test_a_request_switches_it_off_and_on(trained, backend):
    before, after = trained()
    runner = load("base", backend, adapter="lora").runner
    for on, wanted in ((True, after), (False, before), (True, after)):
        request = Request.after(IDS, lmtui.Settings(), intervention=Intervention(adapter=on))
        found = runner.predict(request).candidates
        np.testing.assert_allclose(
            np.log([each.p for each in found]),
            wanted[-1, [each.id for each in found]],
            atol=TOLERANCE[backend],
        )


@BOTH
def test_its_folder_finds_the_base(trained, backend):
    _, after = trained()
    model = load("lora", backend)
    assert_close(model, after)
    assert model.info.short_name == "base+lora"


@BOTH
def test_one_beside_its_base_applies_once(trained, backend):
    _, after = trained()
    shutil.copytree("lora", "base", dirs_exist_ok=True)
    assert_close(load("base", backend), after)


def test_a_ready_made_gguf_takes_it(trained):
    _, after = trained()
    assert_close(load(lmtui.convert("base", quant="F16").path, "llama", adapter="lora"), after)


@BOTH
def test_one_saved_under_an_older_wrappers_names_applies(trained, backend):
    from safetensors.numpy import load_file, save_file

    _, after = trained("gemma3", GEMMA | {"wrapper": {"vision_config": EYES}})
    weights = load_file("lora/adapter_model.safetensors")
    older = {
        name.replace("model.model.language_model", "model.language_model.model"): weight
        for name, weight in weights.items()
    }
    assert older.keys() != weights.keys()
    save_file(older, "lora/adapter_model.safetensors")
    assert_close(load("base", backend, adapter="lora"), after)


@pytest.mark.parametrize(
    ("model", "lora", "named"),
    [
        ({}, {"use_dora": True}, "use_dora"),
        ({}, {"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"tie_word_embeddings": True}, {"target_modules": ["lm_head"]}, "lm_head"),
        ({"tie_word_embeddings": True}, {"target_modules": ["embed_tokens"]}, "embed_tokens"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_llama_cpp_cannot_apply_runs_on_pytorch(trained, model, lora, named):
    from lmtui.backends.pytorch.loading import causal_class, load_network
    from lmtui.models.checkpoint import Checkpoint

    _, after = trained("llama", model, **lora)
    with pytest.raises(LmtuiError, match=named):
        load("base", "llama", adapter="lora")
    chosen = lmtui.load("base", adapter="lora", threads=1)
    assert chosen.info.backend == "torch"
    assert_close(chosen, after)

    options = ModelOptions(model="lora", threads=1)
    opened = Checkpoint.of(options, ignore)
    merged = load_network(causal_class(opened, options), opened, options, ignore)
    np.testing.assert_allclose(reference(merged), after, atol=1e-4)


@BOTH
def test_inspection_sees_it(trained, backend):
    _, after = trained()
    options = ModelOptions(model="base", adapter="lora", backend=backend, quant="F16", threads=1)
    found = lmtui.inspect(options).lens(IDS).rows[-1].candidates
    np.testing.assert_allclose(
        np.log([each.p for each in found]),
        after[-1, [each.id for each in found]],
        atol=TOLERANCE[backend],
    )


@BOTH
@pytest.mark.parametrize("other", [{"hidden_size": 64}, {"num_hidden_layers": 1}])
def test_another_base_is_refused(trained, tokenizer, tmp_path, backend, other):
    trained()
    checkpoint(tmp_path / "other", tokenizer, "llama", **other)
    with pytest.raises(LmtuiError, match=r"does not fit other: .* made for base"):
        load("other", backend, adapter="lora")


@BOTH
def test_a_cut_off_one_is_refused(trained, tmp_path, backend):
    trained()
    file = tmp_path / "lora/adapter_model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(LmtuiError, match="cut off"):
        load("lora", backend)


@pytest.mark.parametrize(
    "change",
    [
        {"peft_type": "IA3"},
        {"task_type": "SEQ_CLS"},
        {"init_lora_weights": "pissa"},
        {"bias": "all"},
        {"alora_invocation_tokens": [5]},
    ],
)
def test_what_cannot_be_right_is_refused_by_name(trained, tmp_path, change):
    trained()
    edit_json(tmp_path / "lora/adapter_config.json", **change)
    with pytest.raises(LmtuiError, match=next(iter(change))):
        load("lora", "torch")


def test_a_pattern_that_backtracks_is_refused(trained, tmp_path):
    trained()
    edit_json(tmp_path / "lora/adapter_config.json", rank_pattern={r"(.|.|\w)+\d{9}": 2})
    with pytest.raises(LmtuiError, match="bad r or rank_pattern"):
        load("lora", "llama")


def test_pickled_weights_need_the_flag(trained, tmp_path):
    import torch
    from safetensors.torch import load_file

    _, after = trained()
    file = tmp_path / "lora/adapter_model.safetensors"
    torch.save(load_file(file), file.with_suffix(".bin"))
    file.unlink()
    with pytest.raises(LmtuiError, match="--allow-pickle"):
        load("lora", "torch")
    assert_close(load("lora", "torch", allow_pickle=True), after)


def test_its_chat_template_is_used(trained, tmp_path):
    trained()
    (tmp_path / "lora/chat_template.jinja").write_text("Q: {{ messages[-1].content }} A:")
    assert load("lora", "llama").prompt("hi").text == "Q: hi A:"


@BOTH
def test_a_new_token_with_no_embedding_is_refused(trained, tmp_path, backend):
    trained()
    added = {"added_tokens": [{"id": 5000, "content": "<tool>"}]}
    (tmp_path / "lora/tokenizer.json").write_text(json.dumps(added))
    with pytest.raises(LmtuiError, match=r"<tool>.*no embedding"):
        load("lora", backend)


def with_a_new_token(tied=False, **lora):
    """Saves `base`, and a `lora` that was trained after the vocabulary grew by <tool>."""
    import peft
    import torch
    import transformers

    causal_checkpoint(Path("base"), "plain", vocab_size=263, tie_word_embeddings=tied)
    model, tokenizer = plain("base"), transformers.PreTrainedTokenizerFast.from_pretrained("base")
    tokenizer.add_tokens(["<tool>"])
    assert len(tokenizer) > model.config.vocab_size
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(**{"target_modules": ["q_proj"]} | lora))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    model.save_pretrained("lora", save_embedding_layers=True)
    tokenizer.save_pretrained("lora")
    return model.eval(), tokenizer


def next_logprobs(model, ids):
    import torch

    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0, -1].log_softmax(0).numpy()


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"tied": True},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": [263]},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_one_with_a_new_token_matches_peft_on_the_default_backend(kind):
    adapted, tokenizer = with_a_new_token(**kind)
    model = lmtui.load("lora", threads=1)
    ids = model.prompt("use <tool> now").ids
    assert ids == tokenizer.encode("use <tool> now") and 263 in ids
    for on, peer, given in ((True, adapted, ids), (False, plain("base"), ids[:3])) * 2:
        request = Request.after(given, top=5, intervention=Intervention(adapter=on))
        found, wanted = model.runner.predict(request).candidates, next_logprobs(peer, given)
        np.testing.assert_allclose(
            np.log([each.p for each in found]),
            wanted[[each.id for each in found]],
            atol=1e-4 if on else 1 / 263,  # the most that the mean logit can take
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_llama_cpp_declines_a_new_token_and_its_base_stays_as_it_was():
    with_a_new_token()
    Path("lora/chat_template.jinja").write_text("Q: {{ messages[-1].content }} A:")
    with pytest.raises(LmtuiError, match="--backend torch"):
        load("lora", "llama")
    converted = lmtui.convert("base", quant="F16").path
    assert load(converted, "llama").prompt("hi").text == "hi"
    with pytest.raises(LmtuiError, match=r"<tool>.*not with a GGUF"):
        load(converted, "llama", adapter="lora")


def test_convert_does_not_drop_it_in_silence(trained):
    trained()
    with pytest.raises(LmtuiError, match="would lack the adapter"):
        lmtui.convert("lora")


def test_the_info_tells_it_apart_and_opens_it_again(trained, tmp_path):
    trained()
    plain, adapted = load("base", "llama").info, load("base", "llama", adapter="lora").info
    assert "base+lora" in adapted.summary
    assert adapted.shares_ids_with(plain)
    assert ModelOptions().as_loaded(adapted) == ModelOptions(
        model="base", adapter=str(tmp_path / "lora")
    )
    edit_json(tmp_path / "lora/adapter_config.json", lora_alpha=100)
    assert load("base", "llama", adapter="lora").info != adapted


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_one_on_the_experts_runs_on_pytorch_alone(trained):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    fused = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    _, after = trained("qwen3_moe", experts, target_modules=["q_proj"], target_parameters=fused)
    assert_close(load("lora", "torch"), after)
    with pytest.raises(LmtuiError, match="target_parameters"):
        load("lora", "llama")
