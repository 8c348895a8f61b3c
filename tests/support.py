"""Names, tiny models and plain transformers, for the tests to share."""

import json
import shutil
import subprocess
import sys
from functools import cache

import numpy as np

from lmtui.decoding.events import Done, Token
from lmtui.decoding.request import Request
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelInfo
from lmtui.util.progress import ignore

GPT2 = "openai-community/gpt2"
DISTIL = "distilbert/distilgpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT = "google-bert/bert-base-uncased"
CAT = "The cat sat on the"
CAT_IDS = [464, 3797, 3332, 319, 262]
SMALL = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
}


def folder_of(name):
    checkpoint = Checkpoint(name, ignore)
    checkpoint.fetch_safetensors()
    return checkpoint.folder


@cache
def plain_model(name, kind="AutoModelForCausalLM"):
    import transformers

    return (
        getattr(transformers, kind)
        .from_pretrained(folder_of(str(name)), dtype="float32", attn_implementation="eager")
        .eval()
    )


def plain_logprobs(name, ids):
    """One uncached transformers pass: (positions, vocabulary)."""
    import torch

    with torch.inference_mode():
        return plain_model(name)(torch.tensor([ids])).logits[0].log_softmax(1).numpy()


def softmax(row):
    weights = np.exp(np.asarray(row, np.float64) - np.max(row))
    return weights / weights.sum()


def tiny_model(folder, kind, tokenizer=SMOL, **config):
    """Random weights under a real tokenizer."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = {"vocab_size": 49152, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2} | config
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **config)
    )
    for name, weight in model.named_parameters():
        if name.endswith("proj.bias"):
            torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(folder)
    if tokenizer:
        for file in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(Checkpoint(tokenizer, ignore).folder / file, folder / file)
    return folder


def sentencepiece_tokenizer(folder):
    """Llama 2's kind: spaces as U+2581, bytes as a fallback, and BOS before every text."""
    from tokenizers import Tokenizer, decoders, models, normalizers, processors

    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("r", "e"), ("re", "d"), ("▁", "red")]
    names = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{n:02X}>" for n in range(256)),
        *"▁abcdefghijklmnopqrstuvwxyz",
    ]
    names += map("".join, merges)
    core = Tokenizer(models.BPE({n: at for at, n in enumerate(names)}, merges, byte_fallback=True))
    core.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [
        decoders.Replace("▁", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1, 0),
    ]
    core.decoder = decoders.Sequence(steps)
    core.add_special_tokens(names[:3])
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    core.save(str(folder / "tokenizer.json"))
    template = "{{ bos_token }}{% for m in messages %}[{{ m.content }}]{% endfor %}"
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return len(names)


def info_of(context=1024, **fields):
    """The `ModelInfo` of a model that does not exist."""
    usual = {"name": "m", "revision": "r", "backend": "torch", "device": "cpu"}
    usual |= {"precision": "float32", "has_chat_template": False}
    return ModelInfo(context=context, **usual | fields)


def request_for(ids, settings=None, **fields):
    return Request.after(list(ids), settings, **fields)


def written(events):
    events = list(events)
    return [each for each in events if isinstance(each, Token)], next(
        e for e in events if isinstance(e, Done)
    )


def run_lmtui(*arguments, **options):
    command = [sys.executable, "-m", "lmtui", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)
