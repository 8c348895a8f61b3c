"""From a GGUF file to a llama.cpp backend that is ready to run."""

from functools import partial
from pathlib import Path

from lmtui.backends.llama.backend import LlamaBackend
from lmtui.backends.llama.header import stored_tensors
from lmtui.backends.llama.native import LIMIT_KEY, GgufModel
from lmtui.errors import LmtuiError
from lmtui.models.adapter import Adapter
from lmtui.models.options import ModelOptions

_DRAFTING_HEADS = ("eagle3", "dflash", "gemma4-assistant")


def open_gguf(path: Path) -> GgufModel:
    """A ready-made file, which may be something that only accompanies a model."""
    model = GgufModel(path)
    if model.architecture in _DRAFTING_HEADS or _lacks_first_layer(model):
        raise LmtuiError(
            f"{path} is a head that drafts tokens for another model, and cannot run alone. "
            "Give that model's file."
        )
    return model


def load_llama(model: GgufModel, adapter: Adapter | None, options: ModelOptions) -> LlamaBackend:
    if adapter:
        from lmtui.backends.llama.conversion.lora import load_lora  # gguf is slow to import

        load_lora(model, adapter, options.model)
    backend = LlamaBackend(model, options.context, options.threads)
    if adapter:
        backend.attach_adapter(partial(model.apply_adapter, backend.pointer))
    backend.note = _context_note(model, backend.context) or backend.note
    return backend


def _lacks_first_layer(model: GgufModel) -> bool:
    """As in a file that holds only the layers for multi-token prediction."""
    if not int(model.setting("nextn_predict_layers") or 0) or model.metadata("split.count"):
        return False
    return not any(each.name.startswith("blk.0.") for each in stored_tensors(model.path) or ())


def _context_note(model: GgufModel, context: int) -> str:
    if reason := model.metadata(LIMIT_KEY):
        limit = int(model.setting("context_length"))
        return f"the context ends at {limit:,} tokens: {reason}" if context == limit else ""
    original = int(model.setting("rope.scaling.original_context_length") or context)
    if model.architecture == "phi3" and original < int(model.setting("context_length")):
        return (
            f"with a cache past {original:,} tokens llama.cpp uses long RoPE from the first token, "
            "so a shorter text differs from PyTorch's"
        )
    return ""
