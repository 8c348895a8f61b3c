"""Write a checkpoint as an F16 GGUF file, holding one tensor in memory at a time."""

import math
from pathlib import Path

import gguf
import numpy as np

from lmtui.backends.llama.conversion.architectures import Architecture
from lmtui.backends.llama.conversion.vocabulary import Vocabulary
from lmtui.backends.llama.conversion.weights import EMBEDDING, Weight, find_weights
from lmtui.models.checkpoint import Checkpoint
from lmtui.util.errors import UnsupportedModelError
from lmtui.util.progress import Progress, Report


def write_f16(
    checkpoint: Checkpoint,
    architecture: Architecture,
    vocabulary: Vocabulary,
    path: Path,
    report: Report,
) -> None:
    weights = find_weights(checkpoint, architecture)
    extra = architecture.extra_tensors()
    writer = gguf.GGUFWriter(path, architecture.arch)
    writer.add_name(vocabulary.model_name(Path(checkpoint.name).name or "model"))
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(architecture.layers)
    architecture.describe(writer)
    vocabulary.describe(writer, rows=weights[EMBEDDING].shape[0])

    for target, table in extra.items():
        writer.add_tensor_info(target, table.shape, table.dtype, table.nbytes)
    for target, weight in weights.items():
        dtype = _stored_type(target, weight)
        writer.add_tensor_info(
            target, weight.shape, dtype, math.prod(weight.shape) * dtype.itemsize
        )
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for table in extra.values():
            writer.write_tensor_data(table)
        for done, (target, weight) in enumerate(weights.items()):
            report(Progress("Converting to GGUF", done, len(weights), "tensors"))
            try:
                with np.errstate(over="raise"):
                    values = np.ascontiguousarray(weight.read(), _stored_type(target, weight))
            except FloatingPointError:
                raise UnsupportedModelError(f"{target} holds a number too large for F16") from None
            writer.write_tensor_data(values)
    finally:
        writer.close()


def _stored_type(target: str, weight: Weight) -> np.dtype[np.floating]:
    """llama.cpp wants norms, biases, positions and the experts' router in F32."""
    is_exact = target.endswith(("position_embd.weight", "ffn_gate_inp.weight"))
    return np.dtype(np.float32 if is_exact or len(weight.shape) == 1 else np.float16)
