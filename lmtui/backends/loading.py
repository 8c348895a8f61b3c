"""From options to a running backend. Each engine is imported only when it is the one chosen."""

import platform
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import UNSET, structs

from lmtui.backends.base import Backend
from lmtui.backends.llama.status import llama_status, on_pytorch_warning, require_llama
from lmtui.backends.vision import needs_pytorch, text_only
from lmtui.models.adapter import Adapter
from lmtui.models.checkpoint import Checkpoint, open_adapter
from lmtui.models.hub import Repo, fetch_gguf
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.models.source import fingerprint
from lmtui.result import Provenance
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer, adopt_chat_format
from lmtui.text.template_files import read_chat_template, swapped, template_record
from lmtui.text.tokenizer import Tokenizer, same_vocabulary, vocabulary, vocabulary_hash
from lmtui.util import machine
from lmtui.util.errors import (
    DeclinedError,
    LmtuiError,
    UnsupportedModelError,
    needing,
    recording_warnings,
    warn,
)
from lmtui.util.files import user_path
from lmtui.util.progress import Progress, Report

NEEDS_LOGITS = (
    "This needs the model's whole distribution, and a server gives only its top candidates. "
    "Use --backend torch or llama."
)


class LocalModel(NamedTuple):
    backend: Backend
    tokenizer: Tokenizer
    info: ModelInfo
    speculates: bool = False
    drafter: Backend | None = None
    is_lent: bool = False
    """Whether it has another owner, who closes it."""

    def close(self) -> None:
        if not self.is_lent:
            self.backend.close()
            if self.drafter:
                self.drafter.close()


_lent: ContextVar[tuple[tuple[ModelOptions, LocalModel], ...]] = ContextVar("lent", default=())


@contextmanager
def lending(options: ModelOptions, model: LocalModel) -> Iterator[None]:
    """Has a job that would load these options use this model, which is loaded already."""
    token = _lent.set((*_lent.get(), (_without_drafts(options), model)))
    try:
        yield
    finally:
        _lent.reset(token)


def lent_model(options: ModelOptions) -> LocalModel | None:
    for own, model in _lent.get():
        if own == _without_drafts(options):
            return model._replace(speculates=False, drafter=None, is_lent=True)
    return None


def _without_drafts(options: ModelOptions) -> ModelOptions:
    return structs.replace(options, draft=None, speculation=False)


def load(options: ModelOptions, report: Report) -> LocalModel:
    if lent := lent_model(options):
        return lent
    with recording_warnings([]) as raised:
        model = _load(options, report)
    return model._replace(info=structs.replace(model.info, warnings=tuple(raised) or UNSET))


def _load(options: ModelOptions, report: Report) -> LocalModel:
    name = choose_backend(options)
    if options.chat_template:
        read_chat_template(options.chat_template)  # before the slow load
    tokenizer: Tokenizer
    base, has_vision = None, False
    if options.is_gguf:
        adapter = open_adapter(options, report)
        backend, tokenizer, revision = _load_gguf(options, adapter, report)
    else:
        checkpoint, tokenizer = open_checkpoint(options, report)
        has_vision = checkpoint.has_vision
        if options.vision and has_vision and options.backend == "auto" and not options.quant:
            name = "torch"
        name, backend = _load_checkpoint(name, checkpoint, tokenizer, options, report)
        revision, adapter = checkpoint.revision, checkpoint.adapter
        if checkpoint.name != options.model:
            base = checkpoint.name
    tokenizer = swapped(tokenizer, options.chat_template)  # late, so that no GGUF holds it
    backend.name = options.model
    backend.no_vision = _why_no_images(options, name, has_vision)
    if options.repeatable:
        backend.make_repeatable()
    info = describe(
        options,
        tokenizer,
        adapter,
        revision=revision,
        backend=name,
        device=backend.device,
        precision=backend.precision,
        context=backend.context,
        asked_context=options.context or UNSET,
        parameters=backend.parameters,
        note=backend.note,
        base=base or UNSET,
        vision=backend.vision is not None if has_vision else UNSET,
    )
    backend.identity = _identity(options, info)
    drafter = _load_drafter(options, info, tokenizer, report) if options.draft else None
    return LocalModel(backend, tokenizer, info, options.speculation, drafter)


def _identity(options: ModelOptions, info: ModelInfo) -> str:
    """Names all that decides a loaded model's logits. Its backend adds its cache's settings."""
    facts: list[object] = [
        info.revision,
        info.adapter_revision,
        info.backend,
        info.precision,
        info.context,
    ]
    facts += [options.trust_remote_code, Provenance.of(info).versions]
    if options.repeatable:  # other hardware rounds otherwise
        threads = options.threads or machine.default_threads()
        if info.backend == "torch":  # in a script, that may be the script's own number
            threads = sys.modules["torch"].get_num_threads()
        facts += [platform.node(), threads]
    return repr(facts)


def describe(
    options: ModelOptions, tokenizer: Tokenizer, adapter: Adapter | None, **fields: Any
) -> ModelInfo:
    """Returns the record of a model that has loaded. `fields` are those that its engine tells."""
    return ModelInfo(
        name=options.model,
        has_chat_template=tokenizer.chat_template is not None,
        branch=options.revision or UNSET,
        adapter=adapter.address if adapter and options.adapter else UNSET,
        adapter_revision=adapter.revision if adapter else UNSET,
        vocabulary=vocabulary_hash(tokenizer),
        **template_record(options.chat_template, tokenizer),
        **fields,
    )


def check_takes_images(options: ModelOptions, report: Report) -> None:
    """Refuses a model that takes no images, before any weights are fetched."""
    backend = options.backend
    if backend == "auto" and (options.is_gguf or options.quant):
        backend = "llama"
    if options.capabilities.is_remote or options.is_gguf:
        raise LmtuiError(needs_pytorch(options.on(backend).capabilities.title))
    has_vision = Checkpoint.of(options, report).has_vision
    if not has_vision or not options.on(backend).capabilities.takes_images:
        raise LmtuiError(_why_no_images(options, backend, has_vision))


def _why_no_images(options: ModelOptions, backend: str, has_vision: bool) -> str:
    if not has_vision and not options.is_gguf:
        return text_only(options.model)
    if not (can := options.on(backend).capabilities).takes_images:
        return needs_pytorch(can.title)
    if not options.vision:
        return f"{options.model} was loaded for text alone. Load it with vision=True."
    return f"{options.model} reads images in a way that lmtui cannot follow. It still takes text."


@contextmanager
def for_a_while(options: ModelOptions, report: Report) -> Iterator[LocalModel]:
    """Loads one of several models that take turns in memory, and then frees it. It does not
    speculate."""
    with closing(load(_without_drafts(options), report)) as model:
        yield model


def choose_backend(options: ModelOptions) -> str:
    """Returns the backend's name. `auto` follows any option that only one backend has, and
    otherwise the hardware."""
    if not options.capabilities.full_logits:
        raise LmtuiError(NEEDS_LOGITS)
    wants_gpu = options.device not in (None, "auto", "cpu")
    options.check_backend()
    if options.is_gguf or not options.capabilities.uses_gpu:
        if wants_gpu:
            raise LmtuiError(
                f"llama.cpp runs on the CPU, not on the device '{options.device}'. "
                "Leave out --device, or use --backend torch."
            )
        return "llama"
    if options.backend != "auto":
        return options.backend
    if wants_gpu or options.dtype or options.bits:
        return "torch"
    if options.quant or options.device == "cpu" or not machine.has_gpu():
        return "llama"
    return "torch"


def open_checkpoint(
    options: ModelOptions, report: Report
) -> tuple[Checkpoint, CheckpointTokenizer]:
    checkpoint = Checkpoint.of(options, report)
    if "tokenizer.json" in checkpoint.files:
        return checkpoint, CheckpointTokenizer(checkpoint)
    with needing("torch"):
        from lmtui.backends.pytorch.loading import rebuild_tokenizer

    return checkpoint, CheckpointTokenizer(checkpoint, rebuild_tokenizer(checkpoint, options))


def open_tokenizer(options: ModelOptions, report: Report) -> Tokenizer:
    """Opens a model's tokenizer, without the weights."""
    if lent := lent_model(options):
        return lent.tokenizer
    if not options.is_gguf:
        return open_checkpoint(options, report)[1]
    require_llama(report)
    with needing("llama"):
        from lmtui.backends.llama.native import GgufModel
        from lmtui.backends.llama.tokenizer import GgufTokenizer
    return GgufTokenizer(GgufModel(_gguf_path(options, report), vocab_only=True))


def _gguf_path(options: ModelOptions, report: Report) -> Path:
    if options.hub_gguf:
        name, quant = options.hub_gguf
        return fetch_gguf(Repo(name, report, options.revision, options.refresh), quant, report)
    if options.revision:
        raise LmtuiError(
            f"{options.model} is a file, and only a model on the Hub has revisions. "
            "Leave out --revision."
        )
    return user_path(options.model).absolute()  # a link's own name leads to a split file's parts


def gguf_of(
    checkpoint: Checkpoint, tokenizer: CheckpointTokenizer, options: ModelOptions, report: Report
) -> Path:
    """Returns the cached file, which is made if it is missing, cut off or unchecked."""
    require_llama(report)
    with needing("llama"):
        from lmtui.backends.llama.conversion.verdicts import cached_file

    if path := cached_file(checkpoint, options):
        return path  # without importing the converter
    with needing("llama"):
        from lmtui.backends.llama.conversion.pipeline import converted

    return converted(checkpoint, tokenizer, options, report)


def _load_drafter(
    options: ModelOptions, info: ModelInfo, tokenizer: Tokenizer, report: Report
) -> Backend:
    assert options.draft is not None
    wanted = structs.replace(options.with_model(options.draft), draft=None, backend=info.backend)
    small = load(wanted, report)
    if not same_vocabulary(vocabulary(small.tokenizer), vocabulary(tokenizer)):
        raise LmtuiError(
            f"The draft model {options.draft} has another vocabulary than {options.model}. "
            "Choose a smaller model of the same family."
        )
    return small.backend


def _load_checkpoint(
    name: str,
    checkpoint: Checkpoint,
    tokenizer: CheckpointTokenizer,
    options: ModelOptions,
    report: Report,
) -> tuple[str, Backend]:
    """Loads on the backend `name`, or on PyTorch if that was only our choice and cannot serve."""
    if checkpoint.is_masked:
        raise LmtuiError(
            f"{checkpoint.name} reads in both directions and was trained to fill gaps, so it "
            "cannot continue text or chat. Choose a GPT-style model, or try `lmtui fill` "
            "(`lmtui classify`, if it was tuned)."
        )
    may_change = options.backend == "auto" and not options.quant
    if may_change and name == "llama" and (status := llama_status()).state != "ready":
        warn(on_pytorch_warning(status))
        name = "torch"
    try:
        backend = _LOADERS[name](checkpoint, tokenizer, options, report)
    except UnsupportedModelError as error:
        if not may_change:
            raise
        backend = _load_torch(checkpoint, tokenizer, options, report)
        if isinstance(error, DeclinedError):
            backend.note = backend.note or f"not converted for llama.cpp: {error.cause}"
        return "torch", backend
    trained = checkpoint.text_config.get("max_position_embeddings") or 0
    if not may_change or backend.context >= min(options.context or 0, trained):
        return name, backend
    backend.close()  # its conversion ends the context short of what was asked for
    return "torch", _load_torch(checkpoint, tokenizer, options, report)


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
    require_llama(report)
    with needing("llama"):
        from lmtui.backends.llama.loading import load_llama
        from lmtui.backends.llama.native import GgufModel

    path = gguf_of(checkpoint, tokenizer, options, report)
    report(Progress(f"Loading {checkpoint.name}"))
    return load_llama(GgufModel(path), checkpoint.adapter, options)


def _load_gguf(
    options: ModelOptions, adapter: Adapter | None, report: Report
) -> tuple[Backend, Tokenizer, str]:
    require_llama(report)
    with needing("llama"):
        from lmtui.backends.llama.loading import load_llama, open_gguf
        from lmtui.backends.llama.tokenizer import GgufTokenizer

    path = _gguf_path(options, report)
    report(Progress(f"Loading {path.name}"))
    model = open_gguf(path)
    tokenizer = GgufTokenizer(model)
    if adapter:
        adopt_chat_format(tokenizer, adapter)
    revision = fingerprint([path if options.hub_gguf else path.resolve()])
    return load_llama(model, adapter, options), tokenizer, revision


_LOADERS = {"torch": _load_torch, "llama": _load_llama}
