"""Convert a checkpoint once per revision and quantization, and never leave half a file."""

import json
import math
import os
import re
import shutil
import struct
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import gguf
import llama_cpp
import numpy as np
from msgspec import Struct

from lmtui.backends.llama.conversion.architectures import Architecture
from lmtui.backends.llama.conversion.families import architecture_of
from lmtui.backends.llama.conversion.vocabulary import Vocabulary
from lmtui.backends.llama.conversion.weights import EMBEDDING, Weight, find_weights
from lmtui.backends.llama.header import is_whole, read_header
from lmtui.backends.llama.native import LOG_ERROR, GgufModel
from lmtui.models.catalog import SCRATCH, converted_path
from lmtui.models.checkpoint import Checkpoint
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.util.errors import LmtuiError, UnsupportedModelError
from lmtui.util.progress import Progress, Report
from lmtui.util.storage import locked, make_folder

_STEP = re.compile(rb"\[ *(\d+)/ *(\d+)\]")


class GgufFile(Struct, frozen=True):
    """A GGUF file, as read back from the disk."""

    path: str
    bytes: int
    bits_per_weight: float
    tensor_types: dict[str, int]
    """How many tensors have each type."""


def describe(path: Path) -> GgufFile:
    header = read_header(path)
    if header is None:
        raise LmtuiError(f"{path} is cut off or corrupt. Delete it, and convert the model again.")
    tensors = [(gguf.GGMLQuantizationType(each.kind), each.size) for each in header.tensors]
    weights = 0
    for kind, size in tensors:
        block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        weights += size // block_bytes * block_weights
    bits = 8 * sum(size for _, size in tensors) / weights
    types = Counter(kind.name for kind, _ in tensors)
    return GgufFile(str(path.resolve()), path.stat().st_size, bits, dict(types.most_common()))


def converted(
    checkpoint: Checkpoint, tokenizer: CheckpointTokenizer, quant: str, threads: int, report: Report
) -> Path:
    """Makes the cached GGUF file of a checkpoint, in place of one that is cut off."""
    target = converted_path(checkpoint.name, checkpoint.revision, quant)
    with _explained(checkpoint, target):
        architecture = architecture_of(checkpoint.config)
        vocabulary = Vocabulary(tokenizer.without_adapter())  # the file serves every adapter
        if not checkpoint.has_safetensors:
            raise UnsupportedModelError("it has no weights in safetensors form")
        with _workshop(target.parent, report) as scratch:
            if is_whole(target):  # another instance made it while we waited
                return target
            f16 = converted_path(checkpoint.name, checkpoint.revision, "F16")
            if not is_whole(f16):
                f16 = scratch / "F16.partial"
                write_f16(checkpoint, architecture, vocabulary, f16, report)
                _verify(f16, vocabulary)
            finished = scratch / f"{quant}.partial"
            if quant != "F16":
                quantize(
                    f16,
                    finished,
                    QuantizationRecipe(quant, threads, architecture.fragile_output),
                    report,
                )
            finished.replace(target)
    return target


def _verify(path: Path, vocabulary: Vocabulary) -> None:
    """Has llama.cpp check the file, since it knows best which tensors an architecture has, and of
    what shapes."""
    try:
        model = GgufModel(path)
    except LmtuiError as error:
        cause = str(error).partition(f"{path}: ")[2].partition(". ")[0]
        raise UnsupportedModelError(f"its weights do not match its config ({cause})") from None
    vocabulary.verify(model)


@contextmanager
def _workshop(folder: Path, report: Report) -> Iterator[Path]:
    """Makes a scratch folder that is ours alone. What a killed run left in it goes with it."""
    scratch = folder / SCRATCH
    make_folder(folder)
    waiting = Progress("Waiting for another lmtui to finish converting")
    with locked(scratch, lambda: report(waiting)):
        try:
            make_folder(scratch)
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _explained(checkpoint: Checkpoint, target: Path) -> Iterator[None]:
    try:
        yield
    except UnsupportedModelError as error:
        raise _refusal(checkpoint, str(error)) from None
    except KeyError as error:
        raise _refusal(checkpoint, f"its config.json lacks {error}") from None
    except (TypeError, ValueError, ArithmeticError, AttributeError, struct.error) as error:
        raise _refusal(
            checkpoint, f"its config.json has a value that cannot be right ({error})"
        ) from None
    except OSError as error:
        raise LmtuiError(
            f"Could not write {target}: {error.strerror or error}. "
            "Free some space, or point XDG_CACHE_HOME at another disk."
        ) from None


def _refusal(checkpoint: Checkpoint, cause: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{checkpoint.name} cannot be converted for llama.cpp: {cause}. Use a ready-made GGUF "
        "(-m owner/repo:Q4_K_M, or -m model.gguf), or run it with --backend torch."
    )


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
    """Returns the type in which a weight is stored. llama.cpp wants norms, biases, positions and
    the experts' router in F32."""
    is_exact = target.endswith(("position_embd.weight", "ffn_gate_inp.weight"))
    return np.dtype(np.float32 if is_exact or len(weight.shape) == 1 else np.float16)


class QuantizationRecipe(NamedTuple):
    quant: str
    threads: int
    spare_output: bool


def quantize(source: Path, target: Path, recipe: QuantizationRecipe, report: Report) -> None:
    quant = recipe.quant
    command = [sys.executable, "-P", "-m", __name__, str(source), str(target), json.dumps(recipe)]
    last_words = b""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            for line in process.stdout or ():
                if step := _STEP.match(line):
                    report(
                        Progress(f"Quantizing to {quant}", int(step[1]), int(step[2]), "tensors")
                    )
                else:
                    last_words = line.strip() or last_words
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        cause = last_words.decode(errors="replace") or f"status {process.returncode}"
        raise LmtuiError(f"Quantizing to {quant} failed ({cause}). Check the free disk space.")


def _main(source: str, target: str, recipe: QuantizationRecipe) -> int:
    @llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
    def relay(level: int, text: bytes, _: object) -> None:
        try:
            if level == LOG_ERROR or _STEP.match(text):
                os.write(1, text + b"\n")
        except BrokenPipeError:
            os._exit(1)  # the parent is gone

    llama_cpp.llama_log_set(relay, None)
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{recipe.quant}")
    params.nthread = recipe.threads
    params.quantize_output_tensor = not recipe.spare_output
    if recipe.spare_output:  # where the two are tied, the embedding is the output layer
        params.token_embedding_type = llama_cpp.GGML_TYPE_F16
    return int(llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), params))


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1], sys.argv[2], QuantizationRecipe(*json.loads(sys.argv[3]))))
