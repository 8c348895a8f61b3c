"""From a GGUF file to a llama.cpp backend that is ready to run."""

from pathlib import Path

import llama_cpp

from lmtui.backends.llama.backend import DEFAULT_CONTEXT, LlamaBackend
from lmtui.backends.llama.header import GgufHeader, read_header
from lmtui.backends.llama.native import LIMIT_KEY, GgufModel
from lmtui.models.adapter import Adapter
from lmtui.models.options import ModelOptions
from lmtui.util.errors import LmtuiError, warn

_DRAFTING_HEADS = ("eagle3", "dflash", "gemma4-assistant")


def open_gguf(path: Path) -> GgufModel:
    """Opens a ready-made file, which may be something that only accompanies a model."""
    header = read_header(path)
    if header and (companion := _companion(header)):
        raise LmtuiError(f"{path} is {companion}, and cannot run alone. Give the model's own file.")
    return GgufModel(path)


def load_llama(model: GgufModel, adapter: Adapter | None, options: ModelOptions) -> LlamaBackend:
    if adapter:
        from lmtui.backends.llama.conversion.lora import load_lora  # gguf is slow to import

        load_lora(model, adapter, options.model)
    faithful = None if options.context else _faithful_context(model)
    backend = LlamaBackend(model, options.context or faithful, options.threads)
    if adapter:
        backend.attach_adapter(backend.switch_adapter)
    limit, reason = int(model.setting("context_length") or 0), model.metadata(LIMIT_KEY)
    if reason and backend.context == limit:
        backend.note = f"the context ends at {limit:,} tokens: {reason}"
    elif departure := _departure(model, backend):
        backend.note = departure
        warn(f"{model.path.name}: {departure}.")
    elif faithful:
        backend.note = (
            f"the context ends at {faithful:,} tokens: with a longer --context, llama.cpp gives "
            "other numbers than PyTorch"
        )
    return backend


def _companion(header: GgufHeader) -> str | None:
    if header.kind == "adapter":
        return "an adapter"
    if header.architecture == "clip":
        return "an image encoder"
    # A file for multi-token prediction has only the layers that come after its model's.
    layers = {each.name.split(".")[1] for each in header.tensors if each.name.startswith("blk.")}
    lacks_first_layer = layers and "0" not in layers and not header.is_split
    if header.architecture in _DRAFTING_HEADS or lacks_first_layer:
        return "a head that drafts tokens for another model"
    return None


def _faithful_context(model: GgufModel) -> int | None:
    """Returns the longest context with no `_departure`, if the usual default would have one."""
    usual = min(DEFAULT_CONTEXT, int(model.setting("context_length") or 0))
    limits = (model.short_rope_limit, _ignored_window(model))
    return min((limit for limit in limits if limit and limit < usual), default=None)


def _ignored_window(model: GgufModel) -> int:
    is_ignored = model.architecture == "phi3"
    return int(model.setting("attention.sliding_window") or 0) if is_ignored else 0


def _departure(model: GgufModel, backend: LlamaBackend) -> str | None:
    """Returns where llama.cpp is known to run a ready-made file otherwise than transformers its
    source."""
    original = model.short_rope_limit
    if original and llama_cpp.llama_n_ctx_seq(backend.pointer) > original:
        return (
            "at this context llama.cpp uses long RoPE from the first token, so a text of up to "
            f"{original:,} tokens gets other numbers than on PyTorch"
        )
    if 0 < (window := _ignored_window(model)) < backend.context:
        return (
            f"llama.cpp ignores its sliding window, so a text past {window:,} tokens gets other "
            "numbers than on PyTorch"
        )
    return None
