"""Write a checkpoint as an F16 GGUF file, holding one tensor in memory at a time."""

import math
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal

from lmtui.backends.llama.conversion.architectures import Architecture, Tensor
from lmtui.backends.llama.conversion.vocabulary import Vocabulary
from lmtui.errors import LmtuiError, UnsupportedModelError
from lmtui.models.checkpoint import Checkpoint
from lmtui.progress import Progress, Report

_SOURCE_TYPES = ("F32", "F16", "BF16")


def write_f16(
    checkpoint: Checkpoint,
    architecture: Architecture,
    vocabulary: Vocabulary,
    path: Path,
    report: Report,
) -> None:
    tensors = _find_tensors(checkpoint, architecture)
    extra = architecture.extra_tensors()
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture.arch])
    writer.add_name(Path(checkpoint.name).name or "model")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(architecture.layers)
    architecture.describe(writer)
    vocabulary.describe(writer, rows=tensors["token_embd.weight"][1].shape[0])

    for target, table in extra.items():
        writer.add_tensor_info(target, table.shape, table.dtype, table.nbytes)
    for target, (name, source) in tensors.items():
        dtype = _stored_type(target, source)
        size = math.prod(source.shape) * dtype.itemsize
        writer.add_tensor_info(target, architecture.shape(name, source.shape), dtype, size)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for table in extra.values():
            writer.write_tensor_data(table)
        for done, (target, (name, source)) in enumerate(tensors.items()):
            report(Progress("Converting to GGUF", done, len(tensors), "tensors"))
            tensor = architecture.arrange(name, _read(source))
            writer.write_tensor_data(np.ascontiguousarray(tensor, _stored_type(target, source)))
    finally:
        writer.close()


def _find_tensors(
    checkpoint: Checkpoint, architecture: Architecture
) -> dict[str, tuple[str, LocalTensor]]:
    """GGUF name -> the checkpoint's name for it, and where it lies."""
    names = gguf.get_tensor_name_map(architecture.arch, architecture.layers)
    tensors = {}
    for file in checkpoint.fetch_safetensors():
        for name, source in _open(file).items():
            if not architecture.is_weight(name):
                continue
            spellings = (name, f"model.{name}")
            target = next(
                filter(None, (names.get_name(s, (".weight", ".bias")) for s in spellings)), None
            )
            if target is None or source.dtype not in _SOURCE_TYPES:
                raise UnsupportedModelError(f"it has an unexpected tensor, {name} ({source.dtype})")
            tensors[target] = (name, source)
    # Without an output tensor llama.cpp reuses the embedding, which is right only when tied.
    if architecture.tied and "token_embd.weight" in tensors:
        tensors.pop("output.weight", None)
    elif not {"token_embd.weight", "output.weight"} <= tensors.keys():
        raise LmtuiError(f"{checkpoint.name} lacks its embedding or output layer. Get it again.")
    return tensors


def _open(file: Path) -> dict[str, LocalTensor]:
    try:
        tensors = SafetensorsLocal(file).tensors
        end = max(each.data_range.offset + each.data_range.size for each in tensors.values())
        if end > file.stat().st_size:
            raise ValueError("it ends before its last tensor")
    except ValueError as error:
        raise LmtuiError(f"{file} is cut off or corrupt ({error}). Get it again.") from None
    return tensors


def _read(source: LocalTensor) -> Tensor:
    values = gguf.dequantize(source.mmap_bytes(), gguf.GGMLQuantizationType[source.dtype])
    return values.reshape(source.shape)


def _stored_type(target: str, source: LocalTensor) -> np.dtype[np.floating]:
    """llama.cpp wants norms, biases and positions in F32."""
    is_matrix = len(source.shape) == 2 and target != "position_embd.weight"
    return np.dtype(np.float16 if is_matrix else np.float32)
