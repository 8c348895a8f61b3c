"""The GPU path's logits against plain passes, on small models of many architectures."""

from typing import Any

import torch

from lmtui.backends.pytorch.backend import WRONG_LOGITS
from lmtui.backends.pytorch.placement import choose_dtype
from lmtui.bench.budget import BenchFinding
from lmtui.bench.random_models import random_model, runner_for, slowdown
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import LocalRunner
from lmtui.decoding.settings import Settings

_TOLERANCES = {"fp32": 2e-3, "bf16": 0.15}
"""In nats, for one token's log-probability."""

_SMALL = {
    "vocab_size": 2000,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_size": 256,
    "num_hidden_layers": 2,
    "initializer_range": 0.05,
}
_HEADS = _SMALL | {"num_attention_heads": 4, "max_position_embeddings": 1024}
_GROUPED = _HEADS | {"num_key_value_heads": 2, "intermediate_size": 512, "head_dim": 64}
_WINDOWED = _GROUPED | {
    "sliding_window": 24,
    "layer_types": ["sliding_attention", "full_attention"],
}
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": 128,
    "short_factor": [1.0] * 32,
    "long_factor": [3.0] * 32,
}
CHECKED: dict[str, dict[str, Any]] = {
    "llama": _GROUPED,
    "gpt2": _HEADS,
    "gpt_neox": _HEADS | {"intermediate_size": 512},
    "qwen3": _GROUPED,
    "qwen3_moe": _GROUPED
    | {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 64},
    "mistral": _GROUPED | {"sliding_window": 24},
    "gemma2": _WINDOWED,
    "gemma3_text": _WINDOWED,
    "gemma4_text": _WINDOWED
    | {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
    | {"num_kv_shared_layers": 2, "global_head_dim": 128}
    | {"vocab_size_per_layer_input": 2000, "hidden_size_per_layer_input": 16},
    "llama4_text": _GROUPED
    | {"attention_chunk_size": 24, "no_rope_layers": [1, 0], "floor_scale": 16, "moe_layers": []}
    | {"intermediate_size_mlp": 512},
    "gpt_neo": _HEADS | {"attention_types": [[["global", "local"], 1]], "window_size": 24},
    "gpt_oss": _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 4},
    "phi3": _GROUPED | {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 128},
    "qwen3_5_text": _GROUPED | {"layer_types": ["linear_attention", "full_attention"]},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"]},
    "mamba": _SMALL,
}
"""Small ones, by model type. Every expert is used, so that rounding cannot change the routing."""


def check(kind: str, device: str, length: int = 250) -> BenchFinding:
    """Checks speculation after a text of `length` that outgrows the cache, then a batch of prompts
    of unequal lengths. The figures are the largest gaps from a plain fp32 pass."""
    fields = CHECKED[kind]
    if length > fields.get("max_position_embeddings", length):
        fields = fields | {"max_position_embeddings": 2 * length}
    plain = random_model(kind, fields, device, torch.float32)
    plain.load_state_dict({name: each.bfloat16() for name, each in plain.state_dict().items()})
    text = [10 + number * number % 17 + number // 300 for number in range(length)]
    settings = Settings(seed=1, top_p=0.95, max_tokens=16)
    batches = [
        [Request.after(text, settings)],
        [Request.after([*text[:-190], *text[at : 2 * at]], settings) for at in range(1, 6)],
    ]
    errors, notes = {}, []
    for dtype in dict.fromkeys([torch.float32, choose_dtype(device)]):
        model = random_model(kind, fields, device, dtype)
        model.load_state_dict(plain.state_dict())
        runner = runner_for(model, "captured", speculates=True)
        gaps = torch.cat([_gaps(runner, plain, batch) for batch in batches])
        errors[runner.info.precision] = float(gaps.max())  # which, unlike Python's, keeps a NaN
        notes.append(slowdown(runner) or "captured")
        runner.close()
    passed = all(error <= _TOLERANCES[precision] for precision, error in errors.items())
    # A step that cannot be recorded is only slow. One that the backend caught out is a fault.
    passed = passed and not any(WRONG_LOGITS in note for note in notes)
    listed = ", ".join(f"{error:.0e} in {precision}" for precision, error in errors.items())
    return BenchFinding(
        f"off by {listed}; {' or '.join(dict.fromkeys(notes))}",
        {f"error_{precision}": error for precision, error in errors.items()},
        "ok" if passed else "failed",
    )


def _gaps(runner: LocalRunner, plain: Any, requests: list[Request]) -> torch.Tensor:
    """Returns how far each written token's log-probability is from that of a plain pass."""
    written = [event for event in runner.generate(requests) if isinstance(event, Token)]
    gaps = []
    for sample, request in enumerate(requests):
        tokens = [token for token in written if token.sample == sample]
        ids = torch.tensor([request.ids + [token.id for token in tokens[:-1]]], device=plain.device)
        with torch.inference_mode():
            rows = plain(ids, use_cache=False).logits[0, -len(tokens) :].log_softmax(1)
        for token, row in zip(tokens, rows, strict=True):
            assert token.logprob is not None  # only a server's may lack it
            gaps.append(abs(token.logprob - float(row[token.id])))
    return torch.tensor(gaps)
