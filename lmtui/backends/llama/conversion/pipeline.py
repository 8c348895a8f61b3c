"""Convert a checkpoint once per revision and quantization, and never leave half a file."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import gguf
from msgspec import Struct, structs

from lmtui.backends.llama.conversion import quantizing
from lmtui.backends.llama.conversion.converters import Conversion
from lmtui.backends.llama.conversion.verdicts import (
    OURS,
    ConversionVerdict,
    cached_file,
    checks_our_own,
    read_verdict,
    save_verdict,
)
from lmtui.backends.llama.header import is_whole, read_header
from lmtui.models.catalog import SCRATCH, converted_path
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import DEFAULT_QUANT, ModelOptions
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.util import machine
from lmtui.util.children import Child, ChildError
from lmtui.util.errors import DeclinedError, LmtuiError, UnsupportedModelError
from lmtui.util.progress import Progress, Report
from lmtui.util.storage import locked, make_folder


class GgufFile(Struct, frozen=True):
    """A GGUF file, as read back from the disk."""

    path: str
    bytes: int
    bits_per_weight: float
    tensor_types: dict[str, int]
    """How many tensors have each type."""
    converter: str
    """Whose converter made it: `lmtui` or `llama.cpp`."""
    deviation: float | None
    """The nats between its log-probabilities at F16 and PyTorch's, or null if it is unchecked."""


def describe(path: Path, verdict: ConversionVerdict | None) -> GgufFile:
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
    return GgufFile(
        str(path.resolve()),
        path.stat().st_size,
        bits,
        dict(types.most_common()),
        verdict.converter if verdict else OURS,
        verdict.deviation if verdict else None,
    )


def converted(
    checkpoint: Checkpoint, tokenizer: CheckpointTokenizer, options: ModelOptions, report: Report
) -> Path:
    """Makes the cached GGUF file of a checkpoint, in place of one that is cut off or unchecked."""
    if not checkpoint.has_safetensors:
        raise DeclinedError(checkpoint.name, "it has no weights in safetensors form")
    quant, threads = options.quant or DEFAULT_QUANT, options.threads or machine.default_threads()
    options = structs.replace(options, threads=threads)
    target = converted_path(checkpoint.name, checkpoint.revision, quant)
    with _explained(checkpoint, target), _workshop(target.parent, report) as scratch:
        if cached_file(checkpoint, options):  # another instance made it while we waited
            return target
        finished = _trusted_f16(checkpoint, tokenizer, options, scratch, report)
        if quant != "F16":
            f16, finished = finished, scratch / f"{quant}.partial"
            with Child(quantizing.__name__, f16, finished, quant, threads) as child:
                child.result(report)
        finished.replace(target)
    return cached_file(checkpoint, options) or target  # which warns if it is unchecked


def _trusted_f16(
    checkpoint: Checkpoint,
    tokenizer: CheckpointTokenizer,
    options: ModelOptions,
    scratch: Path,
    report: Report,
) -> Path:
    verdict = read_verdict(checkpoint, options)
    cached = converted_path(checkpoint.name, checkpoint.revision, "F16")
    if (verdict or not checks_our_own()) and is_whole(cached):
        return cached
    with closing(Conversion(checkpoint, tokenizer, options, scratch, report)) as conversion:
        if verdict and not verdict.cause:
            conversion.write(verdict.converter, verdict.limit)
        elif verdict := conversion.write_and_check():
            save_verdict(checkpoint, options, verdict)
            if not verdict.converter:
                raise DeclinedError(checkpoint.name, verdict.cause)
    return conversion.path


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
    except DeclinedError:
        raise
    except UnsupportedModelError as error:
        raise DeclinedError(checkpoint.name, str(error)) from None
    except ChildError as error:
        raise LmtuiError(
            f"The conversion of {checkpoint.name} was cut off ({error}). "
            "Check the free memory, and try again."
        ) from None
    except OSError as error:
        raise LmtuiError(
            f"Could not write {target}: {error.strerror or error}. "
            "Free some space, or point XDG_CACHE_HOME at another disk."
        ) from None
