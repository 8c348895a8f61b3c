"""`lmtui bench gpu`: the GPU path's logits against plain passes, then its speed."""

from functools import partial
from time import perf_counter
from typing import Any

import torch
import transformers
from msgspec import Struct

from lmtui.backends.loading import LocalModel
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.capture import CudaGraphs
from lmtui.backends.pytorch.kernels import use_fast_kernels
from lmtui.backends.pytorch.placement import candidate_devices
from lmtui.bench.peers import rate, transformers_generate
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import LocalRunner
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report, ignore

_PROMPT, _LONG_PROMPT, _TOKENS, _BATCH = 32, 4000, 128, 32
_TOLERANCES = {"fp32": 2e-3, "bf16": 0.15}
"""In nats, for one token's log-probability."""
_LLAMA_3 = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}
_LLAMA_3 |= {"max_position_embeddings": 8192}
TIMED = {
    "1B": _LLAMA_3 | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "8B": _LLAMA_3 | {"hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 32},
}
"""The shapes of Llama 3.2 1B and Llama 3.1 8B."""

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
    "gpt_oss": _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 4},
    "phi3": _GROUPED | {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 128},
    "qwen3_5_text": _GROUPED | {"layer_types": ["linear_attention", "full_attention"]},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"]},
    "mamba": _SMALL,
}
"""Small ones, by model type. Every expert is used, so that rounding cannot change the routing."""


class Check(Struct, frozen=True):
    model_type: str
    path: str
    """Whether its steps are captured, or else why not."""
    errors: dict[str, float]
    """By precision, the largest gap from a plain fp32 pass in a token's log-probability."""
    passed: bool


class Speed(Struct, frozen=True, kw_only=True):
    """Speeds, in tokens a second."""

    shape: str
    mode: str
    one: float
    bandwidth_share: float
    long_context: float | None = None
    batch: float | None = None
    load_seconds: float | None = None


class Findings(Struct, frozen=True):
    machine: str
    bandwidth: float
    """Bytes a second, in summing a large tensor."""
    checks: list[Check]
    speeds: list[Speed]


def examine(wanted: str | None, report: Report) -> Findings:
    device = candidate_devices(wanted)[0]
    if not device.startswith("cuda"):
        raise LmtuiError("PyTorch sees no CUDA card here. `lmtui doctor` says why.")
    checks, speeds = [], []
    with torch.cuda.device(device):
        for done, kind in enumerate(CHECKED):
            report(Progress("Checking", done, len(CHECKED), "models"))
            checks.append(check(kind, device))
        bandwidth = _bandwidth(device)
        for shape, fields in TIMED.items():
            report(Progress(f"Timing the {shape} shape"))
            model = random_model("llama", fields, device, torch.bfloat16)
            speeds += time_model(shape, model, bandwidth)
            del model
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    return Findings(f"{torch.cuda.get_device_name(device)}, {versions}", bandwidth, checks, speeds)


def check(kind: str, device: str) -> Check:
    """Checks speculation that outgrows the cache, then a batch of prompts of unequal lengths."""
    plain = random_model(kind, CHECKED[kind], device, torch.float32)
    plain.load_state_dict({name: each.bfloat16() for name, each in plain.state_dict().items()})
    text = [10 + number * number % 17 for number in range(250)]
    settings = Settings(seed=1, top_p=0.95, max_tokens=16)
    batches = [
        [Request.after(text, settings)],
        [Request.after([*text[:60], *text[first : 2 * first]], settings) for first in range(1, 6)],
    ]
    errors = {}
    for dtype in (torch.float32, torch.bfloat16):
        model = random_model(kind, CHECKED[kind], device, dtype)
        model.load_state_dict(plain.state_dict())
        runner = _runner(model, "captured", speculates=True)
        errors[runner.info.precision] = max(_error(runner, plain, batch) for batch in batches)
    passed = all(error <= _TOLERANCES[precision] for precision, error in errors.items())
    return Check(kind, runner.model.backend.note or "captured", errors, passed)


def time_model(shape: str, model: Any, bandwidth: float) -> list[Speed]:
    model.lm_head.weight.data *= 3  # or else every token is as likely as any other, unlike text
    weights = sum(each.nbytes for each in model.parameters())
    share = (weights - model.get_input_embeddings().weight.nbytes) / bandwidth
    speeds = []
    for mode, cache in (("`generate`", None), ("`generate`, compiled", "static")):
        peer = partial(transformers_generate, model, list(range(_PROMPT)), _TOKENS, cache)
        peer()
        peer()  # a CUDA graph is recorded on the second run
        one = rate(peer, _TOKENS)
        speeds.append(Speed(shape=shape, mode=mode, one=one, bandwidth_share=one * share))
    for mode in ("eager", "captured", "compiled"):
        started = perf_counter()
        runner = _runner(model, mode)
        seconds, note = perf_counter() - started, runner.model.backend.note
        one = _decoding_speed(runner, _PROMPT, 1)
        speeds.append(
            Speed(
                shape=shape,
                mode=f"{mode} ({note})" if note else mode,
                one=one,
                bandwidth_share=one * share,
                long_context=_decoding_speed(runner, _LONG_PROMPT, 1),
                batch=_decoding_speed(runner, _PROMPT, _BATCH),
                load_seconds=seconds,
            )
        )
    return speeds


def as_markdown(found: Findings) -> str:
    lines = [
        f"{found.machine}; {found.bandwidth / 1e9:,.0f} GB/s.",
        "",
        "| Model type | Steps | Error in fp32 | In bf16 | |",
        "|---|---|---|---|---|",
    ]
    for each in found.checks:
        errors = " | ".join(f"{error:.0e}" for error in each.errors.values())
        verdict = "ok" if each.passed else "FAILED"
        lines.append(f"| {each.model_type} | {each.path} | {errors} | {verdict} |")
    lines += [
        "",
        f"| Shape | Mode | Tokens/s | Of bandwidth | At {_LONG_PROMPT:,} tokens | {_BATCH} at once "
        "| Added to loading |",
        "|---|---|---|---|---|---|---|",
    ]
    for speed in found.speeds:
        cells = [speed.shape, speed.mode, f"{speed.one:.0f}", f"{speed.bandwidth_share:.0%}"]
        if speed.batch is None:
            cells += ["", "", ""]
        else:
            cells += [
                f"{speed.long_context:.0f}",
                f"{speed.batch:,.0f} ({speed.batch / speed.one:.1f}×)",
                f"{speed.load_seconds:.1f} s",
            ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _runner(model: Any, mode: str, speculates: bool = False) -> LocalRunner:
    use_fast_kernels(model)
    backend = TorchBackend(model)
    if mode != "eager" and model.device.type == "cuda":
        backend.capture(CudaGraphs(model.device))
    if mode == "compiled":
        backend.fuse()
    info = ModelInfo(
        name="random",
        revision="",
        backend="torch",
        device=backend.device,
        precision=backend.precision,
        context=backend.context,
        has_chat_template=False,
    )
    tokenizer = NumberTokenizer(backend.vocabulary)
    return LocalRunner(LocalModel(backend, tokenizer, info, speculates), ignore)


def _error(runner: LocalRunner, plain: Any, requests: list[Request]) -> float:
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
    return max(gaps)


def _decoding_speed(runner: LocalRunner, prompt: int, count: int) -> float:
    """Times decoding from the first token to the last, on a run that follows one to warm up."""
    settings = Settings(seed=0, top_p=0.95, max_tokens=_TOKENS)
    ids = [100 + number % 500 for number in range(prompt)]
    requests = [Request.after(ids, settings.next_seed(by=number)) for number in range(count)]
    runner.complete(requests)
    events = runner.generate(requests)
    next(events)
    return rate(lambda: list(events), count * (_TOKENS - 1))


def _bandwidth(device: str) -> float:
    source = torch.ones(2**30, dtype=torch.bfloat16, device=device)

    def read() -> None:
        torch.stack([source.sum() for _ in range(10)]).tolist()

    return max(rate(read, 10 * source.nbytes) for _ in range(3))


class NumberTokenizer(Tokenizer):
    """Spells each id as its number."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.special_ids = self.end_ids = frozenset()

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        return list(map(int, text.split()))

    def piece(self, token: int) -> bytes:
        return b" %d" % token


def random_model(kind: str, fields: dict[str, Any], device: str, dtype: Any) -> Any:
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **fields)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
