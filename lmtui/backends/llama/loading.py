"""From a GGUF file to a llama.cpp backend that is ready to run."""

from functools import partial
from pathlib import Path

from lmtui.backends.llama.backend import LlamaBackend
from lmtui.backends.llama.header import Header, read_header
from lmtui.backends.llama.native import LIMIT_KEY, GgufModel
from lmtui.errors import LmtuiError
from lmtui.models.adapter import Adapter
from lmtui.models.options import ModelOptions

_DRAFTING_HEADS = ("eagle3", "dflash", "gemma4-assistant")


def open_gguf(path: Path) -> GgufModel:
    """A ready-made file, which may be something that only accompanies a model."""
    header = read_header(path)
    if header and (companion := _companion(header)):
        raise LmtuiError(f"{path} is {companion}, and cannot run alone. Give the model's own file.")
    return GgufModel(path)


def load_llama(model: GgufModel, adapter: Adapter | None, options: ModelOptions) -> LlamaBackend:
    if adapter:
        from lmtui.backends.llama.conversion.lora import load_lora  # gguf is slow to import

        load_lora(model, adapter, options.model)
    backend = LlamaBackend(model, options.context, options.threads)
    if adapter:
        backend.attach_adapter(partial(model.apply_adapter, backend.pointer))
    backend.note = _context_note(model, backend.context) or backend.note
    return backend


def _companion(header: Header) -> str | None:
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
