"""From options to a running backend. Each engine is imported only when it is the one chosen."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from lmtui import machine
from lmtui.backends.base import Backend
from lmtui.errors import LmtuiError, UnsupportedModelError, needing
from lmtui.models.catalog import converted_path
from lmtui.models.checkpoint import Checkpoint, fingerprint
from lmtui.models.hub import fetch_gguf
from lmtui.models.options import DEFAULT_QUANT, ModelInfo, ModelOptions
from lmtui.progress import Progress, Report
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.text.tokenizer import Tokenizer, same_vocabulary, vocabulary

NEEDS_LOGITS = (
    "This needs the model's whole distribution, and a server gives only its top candidates. "
    "Use --backend torch or llama."
)
NEEDS_INSIDES = (
    "This looks inside the model, which only PyTorch allows. "
    "Use --backend torch, with a model that is not a GGUF."
)


class Loaded(NamedTuple):
    backend: Backend
    tokenizer: Tokenizer
    info: ModelInfo
    speculates: bool = False
    drafter: Backend | None = None


def load(options: ModelOptions, report: Report) -> Loaded:
    name = choose_backend(options)
    backend: Backend
    tokenizer: Tokenizer
    if options.is_gguf:
        backend, tokenizer, revision = _load_gguf(options, report)
    else:
        checkpoint, tokenizer = open_checkpoint(options, report)
        revision = checkpoint.revision
        if checkpoint.is_masked:
            raise LmtuiError(
                f"{checkpoint.name} reads in both directions and was trained to fill gaps, so it "
                "cannot continue text or chat. Choose a GPT-style model, or try `lmtui fill` "
                "(`lmtui classify`, if it was tuned)."
            )
        try:
            backend = _LOADERS[name](checkpoint, tokenizer, options, report)
        except UnsupportedModelError:
            if options.backend != "auto" or options.quant:
                raise
            name, backend = "torch", _load_torch(checkpoint, tokenizer, options, report)
    info = ModelInfo(
        name=options.model,
        revision=revision,
        backend=name,
        device=backend.device,
        precision=backend.precision,
        context=backend.context,
        has_chat_template=tokenizer.chat_template is not None,
        parameters=backend.parameters,
        note=backend.note,
    )
    drafter = _load_drafter(options, info, tokenizer, report) if options.draft else None
    return Loaded(backend, tokenizer, info, options.speculation, drafter)


@contextmanager
def for_a_while(options: ModelOptions, report: Report) -> Iterator[Loaded]:
    """One of several models that take turns in memory. It makes no guesses."""
    model = load(structs.replace(options, draft=None, speculation=False), report)
    with closing(model.backend):
        yield model


def choose_backend(options: ModelOptions) -> str:
    """`auto` follows any option that only one backend has, and otherwise the hardware."""
    if options.backend == "server":
        raise LmtuiError(NEEDS_LOGITS)
    wants_gpu = options.device not in (None, "auto", "cpu")
    options.check_backend()
    if options.is_gguf or options.backend == "llama":
        if wants_gpu:
            raise LmtuiError(
                f"llama.cpp runs on the CPU, not on the device '{options.device}'. "
                "Leave out --device, or use --backend torch."
            )
        return "llama"
    if options.backend != "auto":
        return options.backend
    if wants_gpu or options.dtype:
        return "torch"
    if options.quant or options.device == "cpu" or not machine.has_gpu():
        return "llama"
    return "torch"


def open_checkpoint(
    options: ModelOptions, report: Report
) -> tuple[Checkpoint, CheckpointTokenizer]:
    checkpoint = Checkpoint(options.model, report)
    if "tokenizer.json" in checkpoint.files:
        return checkpoint, CheckpointTokenizer(checkpoint)
    with needing("torch"):
        from lmtui.backends.pytorch.loading import rebuild_tokenizer

    return checkpoint, CheckpointTokenizer(checkpoint, rebuild_tokenizer(checkpoint, options))


def open_tokenizer(options: ModelOptions, report: Report) -> Tokenizer:
    """Without the weights."""
    if not options.is_gguf:
        return open_checkpoint(options, report)[1]
    with needing("llama"):
        from lmtui.backends.llama.native import GgufModel
        from lmtui.backends.llama.tokenizer import GgufTokenizer
    return GgufTokenizer(GgufModel(_gguf_path(options, report), vocab_only=True))


def _gguf_path(options: ModelOptions, report: Report) -> Path:
    on_hub = options.hub_gguf
    return fetch_gguf(*on_hub, report) if on_hub else Path(options.model).expanduser().resolve()


def gguf_of(
    checkpoint: Checkpoint, tokenizer: CheckpointTokenizer, options: ModelOptions, report: Report
) -> Path:
    quant = options.quant or DEFAULT_QUANT
    if (path := converted_path(checkpoint.name, checkpoint.revision, quant)).exists():
        return path  # without importing the converter
    with needing("llama"):
        from lmtui.backends.llama.conversion.pipeline import converted

    threads = options.threads or machine.default_threads()
    return converted(checkpoint, tokenizer, quant, threads, report)


def _load_drafter(
    options: ModelOptions, info: ModelInfo, tokenizer: Tokenizer, report: Report
) -> Backend:
    assert options.draft is not None
    wanted = structs.replace(options, model=options.draft, draft=None, backend=info.backend)
    small = load(wanted, report)
    if not same_vocabulary(vocabulary(small.tokenizer), vocabulary(tokenizer)):
        raise LmtuiError(
            f"The draft model {options.draft} has another vocabulary than {options.model}. "
            "Choose a smaller model of the same family."
        )
    return small.backend


def _load_torch(
    checkpoint: Checkpoint, tokenizer: CheckpointTokenizer, options: ModelOptions, report: Report
) -> Backend:
    report(Progress("Starting PyTorch"))
    with needing("torch"):
        from lmtui.backends.pytorch.loading import load_torch

    return load_torch(checkpoint, options, report)


def _load_llama(
    checkpoint: Checkpoint, tokenizer: CheckpointTokenizer, options: ModelOptions, report: Report
) -> Backend:
    with needing("llama"):
        from lmtui.backends.llama.backend import LlamaBackend
        from lmtui.backends.llama.native import GgufModel

    path = gguf_of(checkpoint, tokenizer, options, report)
    report(Progress(f"Loading {checkpoint.name}"))
    return LlamaBackend(GgufModel(path), options.context, options.threads)


def _load_gguf(options: ModelOptions, report: Report) -> tuple[Backend, Tokenizer, str]:
    with needing("llama"):
        from lmtui.backends.llama.backend import LlamaBackend
        from lmtui.backends.llama.native import GgufModel
        from lmtui.backends.llama.tokenizer import GgufTokenizer

    path = _gguf_path(options, report)
    report(Progress(f"Loading {path.name}"))
    model = GgufModel(path)
    backend = LlamaBackend(model, options.context, options.threads)
    return backend, GgufTokenizer(model), fingerprint([path])


_LOADERS = {"torch": _load_torch, "llama": _load_llama}
