"""Tiny random checkpoints under the fake model's small tokenizer, so that nothing is downloaded."""

import json
import shutil

import numpy as np

import lmtui

TEXT = {
    "vocab_size": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.15,
}
EYES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 8,
}
IDS = list(range(20, 180))


def checkpoint(folder, tokenizer, kind, *, wrapper=None, save=None, **fields):
    """Saves a model, and returns it as plain transformers runs it.

    `wrapper` holds the fields of a multimodal config, of which `fields` are then the text config.
    """
    import torch
    import transformers

    torch.manual_seed(0)
    auto, fields = transformers.AutoModelForCausalLM, TEXT | fields
    if wrapper is not None:
        auto, fields = transformers.AutoModelForImageTextToText, {"text_config": fields} | wrapper
    config = transformers.AutoConfig.for_model(kind, **fields)
    model = auto.from_config(config, attn_implementation="eager")
    for weight in model.parameters():
        if weight.ndim == 1:  # so that a norm or a bias in the wrong place shows
            weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder, **save or {})
    for file in ("tokenizer.json", "tokenizer_config.json"):
        if tokenizer:
            shutil.copyfile(tokenizer / file, folder / file)
    return model.eval()


def edit_json(path, drop=(), **changes):
    content = {key: value for key, value in json.loads(path.read_text()).items() if key not in drop}
    path.write_text(json.dumps(content | changes))


def reference(model, ids=IDS):
    """Log-probabilities from one uncached pass: (positions, vocabulary)."""
    import torch

    with torch.no_grad():
        return (
            model(input_ids=torch.tensor([ids]), use_cache=False).logits[0].log_softmax(1).numpy()
        )


def logprobs(model, ids=IDS):
    """The same from one of our models."""
    logits = np.concatenate(
        [rows.numpy() for rows in model.local.backend.rows(ids, 1)], dtype=float
    )
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def load(name, backend, **options):
    return lmtui.load(name, backend=backend, quant="F16", threads=1, **options)
