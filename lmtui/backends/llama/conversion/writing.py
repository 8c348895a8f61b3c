"""Our own converter, which writes an F16 file a tensor at a time and needs no PyTorch."""

import math
from pathlib import Path

import gguf
import numpy as np

from lmtui.backends.llama.conversion.families import architecture_of
from lmtui.backends.llama.conversion.verdicts import ContextLimit
from lmtui.backends.llama.conversion.vocabulary import Vocabulary
from lmtui.backends.llama.conversion.weights import EMBEDDING, Weight, find_weights
from lmtui.backends.llama.native import LIMIT_KEY
from lmtui.models.checkpoint import Checkpoint
from lmtui.util.errors import UnsupportedModelError
from lmtui.util.progress import Progress, Report


def write_f16(
    checkpoint: Checkpoint,
    vocabulary: Vocabulary,
    path: Path,
    limit: ContextLimit | None,
    report: Report,
) -> None:
    architecture = architecture_of(checkpoint.config)
    weights = find_weights(checkpoint, architecture)
    extra = architecture.extra_tensors()
    writer = gguf.GGUFWriter(path, architecture.arch)
    writer.add_name(vocabulary.model_name(Path(checkpoint.name).name or "model"))
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(architecture.layers)
    architecture.describe(writer)
    write_limit(writer, limit)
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
    """Returns the type in which a weight is stored. llama.cpp wants norms, biases, positions and
    the experts' router in F32."""
    is_exact = target.endswith(("position_embd.weight", "ffn_gate_inp.weight"))
    return np.dtype(np.float32 if is_exact or len(weight.shape) == 1 else np.float16)


def write_limit(writer: gguf.GGUFWriter, limit: ContextLimit | None) -> None:
    """Shortens the context that the writer has been given."""
    if limit:
        for key in (f"{writer.arch}.context_length", LIMIT_KEY):
            writer.kv_data[0].pop(key, None)
        writer.add_context_length(limit.tokens)
        writer.add_string(LIMIT_KEY, limit.reason)
