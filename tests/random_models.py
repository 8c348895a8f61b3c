"""Tiny checkpoints with random weights and small vocabularies. Making one needs no download."""

import json

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

VOCABULARY = 320
_SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}
_ATTENTION = _SHAPE | {"num_attention_heads": 4, "max_position_embeddings": 128}
_DECODER = _ATTENTION | {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32}
_WINDOWS = {
    "sliding_window": 4,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
_GEMMA = _DECODER | _WINDOWS | {"query_pre_attn_scalar": 8}
_VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 3,
    "num_attention_heads": 1,
    "image_size": 8,
    "patch_size": 4,
}

CAUSAL = {
    "plain": ("llama", _DECODER),
    "learned positions": ("gpt2", _ATTENTION),
    "post-norm": ("openai-gpt", _ATTENTION),
    "sliding window": ("mistral", _DECODER | {"sliding_window": 4}),
    "soft cap": ("gemma2", _GEMMA | {"final_logit_softcapping": 2.0}),
    "scaled logits": ("granite", _DECODER | {"logits_scaling": 0.25, "embedding_multiplier": 3.0}),
    "output projection": (
        "opt",
        _ATTENTION | {"ffn_dim": 32, "word_embed_proj_dim": 16, "init_std": 0.2},
    ),
    "parallel blocks": ("gpt_neox", _ATTENTION | {"intermediate_size": 32}),
    "alibi": ("bloom", _SHAPE | {"n_head": 4}),
    "experts": (
        "qwen3_moe",
        _DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    ),
    "hybrid": ("lfm2", _DECODER | {"layer_types": ["conv", "full_attention", "conv"]}),
    "recurrent": ("mamba", _SHAPE | {"state_size": 4}),
    "wrapped": (
        "gemma3",
        {"text_config": _GEMMA, "vision_config": _VISION, "mm_tokens_per_image": 4},
    ),
}
"""By what sets each apart: its model type and its config. All have three layers."""
ATTENDING = {kind: [1, 2, 3] for kind in CAUSAL} | {"hybrid": [2], "recurrent": []}


def causal_checkpoint(folder, kind, **changes):
    model_type, fields = CAUSAL[kind]
    _save(folder, "AutoModelForCausalLM", model_type, fields | changes)
    core = _bytes_tokenizer(["<s>", "</s>"])
    _save_tokenizer(folder, core, bos_token="<s>", eos_token="</s>")
    return folder


def encoder_checkpoint(folder, model_type="bert", head="ForMaskedLM", **changes):
    """With WordPiece over letters, or for RoBERTa, byte-level BPE."""
    fields = _ATTENTION | {"intermediate_size": 32} | changes
    _save(folder, f"AutoModel{head}", model_type, fields)
    if model_type == "roberta":
        core = _bytes_tokenizer(["<s>", "<pad>", "</s>", "<mask>"])
        core.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
        _save_tokenizer(folder, core, mask_token="<mask>")
        return folder
    markers, letters = ["[CLS]", "[PAD]", "[SEP]", "[MASK]", "[UNK]"], "abcdefghijklmnopqrstuvwxyz"
    names = [*markers, *letters, *".,:", *(f"##{letter}" for letter in letters)]
    names += ["review", "sentiment", "positive", "negative", "good", "bad", "film"]
    core = Tokenizer(models.WordPiece({name: at for at, name in enumerate(names)}))
    core.normalizer = normalizers.BertNormalizer()
    core.pre_tokenizer, core.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    core.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    core.add_special_tokens(markers)
    _save_tokenizer(folder, core, mask_token="[MASK]")
    return folder


def plain(folder, auto_class="AutoModelForCausalLM"):
    """The checkpoint as transformers runs it, with none of our code."""
    import transformers

    kind = getattr(transformers, auto_class)
    model = kind.from_pretrained(folder, dtype="float32", attn_implementation="eager")
    return model.eval().requires_grad_(False)


def _save(folder, auto_class, model_type, fields):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **fields)
    model = getattr(transformers, auto_class).from_config(config)
    for weight in model.parameters():
        if weight.ndim == 1:  # norms start as the identity, and leaving one out would not show
            weight.data += torch.randn_like(weight) / 4
    model.save_pretrained(folder)


def _bytes_tokenizer(markers):
    """Each byte is a token, and so is " café", whose accent takes two bytes."""
    splitter, word = pre_tokenizers.ByteLevel(add_prefix_space=False), "ĠcafÃ©"
    merges = [(word[:at], word[at]) for at in range(1, len(word))]
    names = [*markers, *sorted(splitter.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({name: at for at, name in enumerate(names)}, merges))
    core.pre_tokenizer, core.decoder = splitter, decoders.ByteLevel()
    core.add_special_tokens(markers)
    return core


def _save_tokenizer(folder, core, **settings):
    core.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
