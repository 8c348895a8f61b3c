"""A tiny Llama whose weights are set by hand, so that it recites a known text with known odds.

It is a real checkpoint, which both backends load, and making it needs no download and no PyTorch.
Its next token depends on the last token alone: no layer adds anything to the residual stream.

One direction of that stream favours " bed". Head 2.1 writes along it and head 2.2 against it, so
they cancel until one is ablated. `fake_vector` steers along it, and `pushed_odds` gives the result.
"""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from vectors import foreign_vector

START, END = "<|im_start|>", "<|im_end|>"
START_ID, END_ID = 0, 1
CONTEXT = 4096

ANSWER = "The cat sat on the mat, and then it fell asleep."
"""The greedy answer to any chat message. The end token follows it."""
CONTINUATION = " mat, and then it fell asleep."
"""What greedy decoding adds to the raw prompt "The cat sat on the"."""

ANY_OTHER = ""
ODDS = {
    ANY_OTHER: {"The": 0.9, "A": 0.09},
    "The": {" cat": 0.7, " dog": 0.29},
    "A": {" dog": 0.7, " cat": 0.29},
    " cat": {" sat": 0.99},
    " dog": {" sat": 0.99},
    " sat": {" on": 0.99},
    " on": {" the": 0.99},
    " the": {" mat": 0.5, " bed": 0.3, " floor": 0.15, " roof": 0.04},
    " mat": {",": 0.8, ".": 0.19},
    " bed": {".": 0.8, ",": 0.19},
    " floor": {".": 0.8, ",": 0.19},
    " roof": {".": 0.8, ",": 0.19},
    ",": {" and": 0.99},
    " and": {" then": 0.9, " it": 0.09},
    " then": {" it": 0.99},
    " it": {" fell": 0.6, " sat": 0.39},
    " fell": {" asleep": 0.99},
    " asleep": {".": 0.99},
    ".": {END: 0.9, "\n": 0.09},
    END: {START: 0.99},
    "<think>": {" hmm": 0.99},
    " hmm": {"</think>": 0.99},
}
"""After each token, the probabilities of the next. All other tokens share the last 1% equally.

They are exact on PyTorch, nearly so at F16, and within about three points at Q8_0.
"""

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking %}<think>{% endif %}{% endif %}"
)

HEAD_PUSH = 0.25
"""How far ablating head 2.2 pushes towards " bed", and ablating 2.1 away from it."""

_WIDTH = 32
_BED, _BED_LOGIT = _WIDTH - 1, 8.0
"""The direction that favours " bed", and its weight in the output layer."""


def fake_model(folder, template=TEMPLATE, context=CONTEXT):
    """Write the checkpoint to a folder. With no template, the model only continues text."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file(_weights(tokenizer), folder / "model.safetensors", {"format": "pt"})
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": _WIDTH,
        "intermediate_size": _WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": context,
        "rms_norm_eps": 1e-9,
        "tie_word_embeddings": False,
        "bos_token_id": START_ID,
        "eos_token_id": END_ID,
    }
    (folder / "config.json").write_text(json.dumps(config))
    settings = {"bos_token": START, "eos_token": END, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def fake_adapter(folder, base):
    """A PEFT LoRA for the fake model, which changes none of its odds."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": str(base),
        "r": 2,
        "lora_alpha": 2,
        "target_modules": ["q_proj"],
    }
    (folder / "adapter_config.json").write_text(json.dumps(config))
    weights = {
        f"base_model.model.model.layers.{layer}.self_attn.q_proj.{name}.weight": np.full(
            shape, 0.1, np.float32
        )
        for layer in (0, 1)
        for name, shape in (("lora_A", (2, _WIDTH)), ("lora_B", (_WIDTH, 2)))
    }
    save_file(weights, folder / "adapter_model.safetensors", {"format": "pt"})
    return folder


def fake_vector(path):
    """Writes a steering vector that pushes by `HEAD_PUSH` towards " bed", at strength 1."""
    return foreign_vector(path, {1: HEAD_PUSH * np.eye(_WIDTH)[_BED]})


def pushed_odds(last, push):
    """Returns what becomes of `ODDS[last]` under a push towards " bed"."""
    size, listed = _tokenizer().get_vocab_size(), ODDS[last]
    unlisted = (1 - sum(listed.values())) / (size - len(listed))
    logits = {word: np.log(p / unlisted) for word, p in listed.items()}
    logits[" bed"] = logits.get(" bed", 0) + push * _BED_LOGIT
    weights = {word: np.exp(logit / np.hypot(1, push)) for word, logit in logits.items()}
    total = sum(weights.values()) + size - len(weights)
    return {word: float(weights[word] / total) for word in listed}


def _tokenizer():
    """Every byte is a token, and so is each word of the text with each of its beginnings."""
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    names, merges = [START, END, *sorted(splitter.alphabet())], []
    for word in ODDS:
        if word.strip().isalpha():
            spelled = splitter.pre_tokenize_str(word)[0][0]
            for length in range(2, len(spelled) + 1):
                if spelled[:length] not in names:
                    names.append(spelled[:length])
                    merges.append((spelled[: length - 1], spelled[length - 1]))
    tokenizer = Tokenizer(models.BPE({name: at for at, name in enumerate(names)}, merges))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    tokenizer.add_special_tokens([START, END])
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def _weights(tokenizer):
    """A token's embedding picks one column of the output layer, which holds its successors."""
    size = tokenizer.get_vocab_size()
    columns, output = np.zeros(size, int), np.zeros((size, _WIDTH))
    for column, (last, following) in enumerate(ODDS.items()):
        columns[tokenizer.encode(last).ids] = column
        unlisted = (1 - sum(following.values())) / (size - len(following))
        for word, p in following.items():
            (token,) = tokenizer.encode(word).ids
            output[token, column] = np.log(p / unlisted)
    output[tokenizer.encode(" bed").ids, _BED] = _BED_LOGIT
    weights = {
        "model.embed_tokens.weight": np.eye(_WIDTH)[columns],
        "model.norm.weight": np.full(_WIDTH, _WIDTH**-0.5),  # undoes the norm's scaling
        "lm_head.weight": output,
    }
    random, square = np.random.default_rng(0), (_WIDTH, _WIDTH)
    for layer in ("model.layers.0", "model.layers.1"):
        for name in ("input_layernorm", "post_attention_layernorm"):
            weights[f"{layer}.{name}.weight"] = np.ones(_WIDTH)
        for name in ("self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"):
            weights[f"{layer}.{name}_proj.weight"] = random.normal(0, 0.2, square)
        for name in ("self_attn.o", "mlp.down"):
            weights[f"{layer}.{name}_proj.weight"] = np.zeros(square)
    _add_opposed_heads(weights)
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


def _add_opposed_heads(weights):
    """Both attend alike and read 1 from every token, so they cancel exactly in any precision."""
    q, k, v, o = (weights[f"model.layers.1.self_attn.{name}_proj.weight"] for name in "qkvo")
    second = _WIDTH // 2
    q[second:], k[second:] = q[:second], k[:second]
    v[[0, second]] = _WIDTH**-0.5
    o[_BED, [0, second]] = HEAD_PUSH, -HEAD_PUSH
