"""Convert a checkpoint once per revision and quantization, and never leave half a file."""

import shutil
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gguf
from msgspec import Struct

from lmtui.backends.llama.conversion.families import architecture_of
from lmtui.backends.llama.conversion.quantizer import QuantizationRecipe, quantize
from lmtui.backends.llama.conversion.vocabulary import Vocabulary
from lmtui.backends.llama.conversion.writer import write_f16
from lmtui.backends.llama.header import is_whole, read_header
from lmtui.backends.llama.native import GgufModel
from lmtui.models.catalog import SCRATCH, converted_path
from lmtui.models.checkpoint import Checkpoint
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.util.errors import LmtuiError, UnsupportedModelError
from lmtui.util.progress import Progress, Report
from lmtui.util.storage import locked, make_folder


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
    """Make the cached GGUF file of a checkpoint, in place of one that is cut off."""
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
    """llama.cpp knows best which tensors an architecture has, and of what shapes."""
    try:
        model = GgufModel(path)
    except LmtuiError as error:
        cause = str(error).partition(f"{path}: ")[2].partition(". ")[0]
        raise UnsupportedModelError(f"its weights do not match its config ({cause})") from None
    vocabulary.verify(model)


@contextmanager
def _workshop(folder: Path, report: Report) -> Iterator[Path]:
    """A scratch folder that is ours alone. What a killed run left in it goes with it."""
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
