"""A checkpoint's weights under llama.cpp's names, each read from the disk when it is wanted."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal

from lmtui.backends.llama.conversion.architectures import Architecture
from lmtui.backends.llama.conversion.layout import Tensor
from lmtui.models.adapter import text_weight_name
from lmtui.models.checkpoint import Checkpoint
from lmtui.util.errors import LmtuiError, UnsupportedModelError

EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"
_SOURCE_TYPES = ("F32", "F16", "BF16")
BUFFERS = re.compile(r".*\.((attn|attention)\.(masked_)?bias|inv_freq)")
"""Older checkpoints hold these too, and llama.cpp computes them itself."""
_EXPERT = re.compile(r".*layers\.(\d+)\.mlp\.experts\.(\d+)\.(gate|up|down)_proj\.weight")
_FUSED_EXPERTS = re.compile(r".*layers\.(\d+)\.mlp\.experts\.(gate_up|down)_proj")


class Weight(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], Tensor]


def find_weights(checkpoint: Checkpoint, architecture: Architecture) -> dict[str, Weight]:
    stored: dict[str, Weight] = {}
    for file in checkpoint.fetch_safetensors():
        for full_name, source in open_safetensors(file).items():
            name = text_weight_name(full_name)
            if name is not None and not BUFFERS.fullmatch(name):
                stored[name] = stored_weight(full_name, source)

    layout = architecture.layout
    weights = _experts(stored)
    for name, weight in stored.items():
        if _EXPERT.fullmatch(name) or _FUSED_EXPERTS.fullmatch(name):
            continue
        if (target := layout.gguf_name(name)) is None:
            raise UnsupportedModelError(f"it has an unexpected tensor, {name}")
        weights[target] = _arranged(weight, name, target, architecture)
    _settle_output(weights, checkpoint, architecture)
    return weights


def open_safetensors(file: Path) -> dict[str, LocalTensor]:
    try:
        tensors = SafetensorsLocal(file).tensors
        end = max(each.data_range.offset + each.data_range.size for each in tensors.values())
        if end > file.stat().st_size:
            raise ValueError("it ends before its last tensor")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise LmtuiError(f"{file} is cut off or corrupt ({error}). Get it again.") from None
    return tensors


def stored_weight(name: str, source: LocalTensor) -> Weight:
    if source.dtype not in _SOURCE_TYPES:
        raise UnsupportedModelError(f"it has an unexpected tensor, {name} ({source.dtype})")

    def read() -> Tensor:
        values = gguf.dequantize(source.mmap_bytes(), gguf.GGMLQuantizationType[source.dtype])
        return values.reshape(source.shape)

    return Weight(tuple(source.shape), read)


def _arranged(weight: Weight, name: str, target: str, architecture: Architecture) -> Weight:
    if architecture.is_transposed(name):
        return Weight(weight.shape[::-1], lambda: weight.read().T)
    layout = architecture.layout
    return Weight(
        weight.shape, lambda: layout.arrange(target, architecture.adjust(target, weight.read()))
    )


def _experts(stored: dict[str, Weight]) -> dict[str, Weight]:
    """Stacks the experts. llama.cpp wants a layer's experts as three tensors of (expert, out,
    in)."""
    weights = {}
    separate: dict[str, dict[int, Weight]] = defaultdict(dict)
    for name, weight in stored.items():
        if one := _EXPERT.fullmatch(name):
            separate[f"blk.{one[1]}.ffn_{one[3]}_exps.weight"][int(one[2])] = weight
        elif fused := _FUSED_EXPERTS.fullmatch(name):
            if fused[2] == "down":
                weights[f"blk.{fused[1]}.ffn_down_exps.weight"] = weight
            else:
                weights[f"blk.{fused[1]}.ffn_gate_exps.weight"] = _half(weight, 0)
                weights[f"blk.{fused[1]}.ffn_up_exps.weight"] = _half(weight, 1)
    for target, experts in separate.items():
        weights[target] = _stacked([experts[number] for number in sorted(experts)])
    return weights


def _half(fused: Weight, which: int) -> Weight:
    experts, rows, columns = fused.shape
    return Weight((experts, rows // 2, columns), lambda: np.split(fused.read(), 2, axis=1)[which])


def _stacked(experts: list[Weight]) -> Weight:
    return Weight((len(experts), *experts[0].shape), lambda: np.stack([e.read() for e in experts]))


def _settle_output(
    weights: dict[str, Weight], checkpoint: Checkpoint, architecture: Architecture
) -> None:
    """Settles whether there is an output tensor. Without an output tensor llama.cpp reuses the
    embedding, which is right only when tied."""
    if EMBEDDING not in weights or not (architecture.tied or OUTPUT in weights):
        raise LmtuiError(f"{checkpoint.name} lacks its embedding or output layer. Get it again.")
    if architecture.needs_output:
        weights.setdefault(OUTPUT, weights[EMBEDDING])
    # Like transformers, keep an output layer that the config calls tied but that differs.
    elif architecture.tied and OUTPUT in weights and _equal(weights[OUTPUT], weights[EMBEDDING]):
        del weights[OUTPUT]


def _equal(first: Weight, second: Weight) -> bool:
    return np.array_equal(first.read(), second.read())
