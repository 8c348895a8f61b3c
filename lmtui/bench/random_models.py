"""Models with random weights, which need no download, and runners for them."""

from typing import Any, Literal

import torch
import transformers

from lmtui.backends.loading import LocalModel
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.capture import CudaGraphs
from lmtui.backends.pytorch.kernels import use_fast_kernels
from lmtui.decoding.runner import LocalRunner
from lmtui.models.options import ModelInfo
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.progress import ignore

Mode = Literal["eager", "unsplit", "captured", "fused"]
""""unsplit" is captured, with attention that is not split over the keys."""

_LLAMA_3 = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}
_LLAMA_3 |= {"max_position_embeddings": 32_768}
TIMED = {
    "8B": _LLAMA_3 | {"hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 32},
    "1B": _LLAMA_3 | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
}
"""The shapes of Llama 3.1 8B and Llama 3.2 1B."""


def random_model(kind: str, fields: dict[str, Any], device: str, dtype: torch.dtype) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **fields)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def runner_for(model: Any, mode: Mode, speculates: bool = False) -> LocalRunner:
    """Returns a runner. On the CPU, a step that is captured just runs again."""
    use_fast_kernels(model)
    backend = TorchBackend(model)
    if mode != "eager":
        is_card = model.device.type == "cuda"
        backend.capture(CudaGraphs(model.device) if is_card else lambda step: step)
    if mode == "unsplit" and backend.captured:
        backend.captured.is_split = False
        backend.captured.forget()
    if mode == "fused":
        backend.fuse(torch.compile)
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


def slowdown(runner: LocalRunner) -> str:
    """Returns why a runner's steps are not all of the kind that was asked for, if they are not."""
    backend = runner.model.backend
    assert isinstance(backend, TorchBackend)
    fault = backend.captured and backend.captured.fault
    return backend.note or (f"a later recording {fault}" if fault else "")


class NumberTokenizer(Tokenizer):
    """Spells each id as its number."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.special_ids = self.end_ids = frozenset()

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        return list(map(int, text.split()))

    def piece(self, token: int) -> bytes:
        return b" %d" % token
