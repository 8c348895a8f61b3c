"""A model in transformers' layout, in a folder or on the Hub."""

import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from lmtui.models import adapter
from lmtui.models.adapter import Adapter
from lmtui.models.gguf_files import model_files, quant_in_name
from lmtui.models.options import ModelOptions
from lmtui.models.source import ModelSource
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

_DESCRIPTION = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
_OLDER_TOKENIZER = ("vocab.*", "merges.txt", "*.model", "*.tiktoken", "added_tokens.json")
_ENCODERS = re.compile(
    r".*bert.*|big_bird|canine|data2vec-text|electra|ernie|esm|fnet|funnel|layoutlm|longformer"
    r"|luke|mpnet|mra|nystromformer|roformer|xmod|yoso"
)
"""Model types that read in both directions, whatever head they are given."""


class Checkpoint(ModelSource):
    """A model's files. Opening one gets the small ones, and weights are fetched only when something
    needs them."""

    adapter: Adapter | None = None
    """The LoRA that is to go on it."""

    def __init__(
        self, name: str, report: Report, revision: str | None = None, refresh: bool = False
    ) -> None:
        super().__init__(name, report, revision, refresh)
        if "config.json" not in self.files:
            raise LmtuiError(f"{name} has no config.json. {self._remedy()}")
        self.revision = self.revision_of(self._model_files())
        self.fetch(*_DESCRIPTION)
        if "tokenizer.json" not in self.files:
            self.fetch(*_OLDER_TOKENIZER)
        self.config = self.read("config.json")
        if not isinstance(self.config.get("model_type", ""), str):
            raise LmtuiError(f"The model_type in {self.folder / 'config.json'} is not a name.")

    @classmethod
    def of(cls, options: ModelOptions, report: Report) -> Self:
        """Opens the model that the options name, with its adapter. An adapter's name finds its
        base."""
        name, revision, refresh = options.model, options.revision, options.refresh
        # A folder has no revisions, so with an adapter's folder the revision is its base's.
        own_revision = None if options.is_folder else revision
        named = ModelSource(name, report, own_revision, refresh)
        if adapter.CONFIG not in named.files:
            checkpoint = cls(name, report, revision)
            checkpoint.adapter = open_adapter(options, report)
            return checkpoint
        if options.adapter:
            raise LmtuiError(
                f"{name} is an adapter already, and one applies at a time. Leave out --adapter."
            )
        lora = Adapter(name, report, own_revision)
        if "config.json" in named.files and any(map(_is_weights, named.files)):
            checkpoint = cls(name, report, revision)  # it brings its base along
        else:
            of_base = revision if options.is_folder else None
            try:
                checkpoint = cls(lora.base, report, of_base or lora.config.get("revision"), refresh)
            except LmtuiError as error:
                raise LmtuiError(
                    f"Could not open the base of the adapter {name}. {error} "
                    f"To name the base yourself: -m MODEL --adapter {name}"
                ) from None
        checkpoint.adapter = lora
        return checkpoint

    @property
    def text_config(self) -> dict[str, Any]:
        """The language model's settings, which a multimodal checkpoint keeps in a table."""
        inner = self.config.get("text_config")
        return inner if isinstance(inner, dict) else self.config

    @property
    def is_multimodal(self) -> bool:
        return self.text_config is not self.config

    @property
    def has_vision(self) -> bool:
        return "vision_config" in self.config or "image_token_id" in self.config

    @property
    def is_masked(self) -> bool:
        """Whether it reads in both directions, as BERT does."""
        architectures = str(self.config.get("architectures"))
        if "MaskedLM" in architectures:
            return True
        model_type = str(self.config.get("model_type"))
        is_decoder = self.config.get("is_decoder") or model_type.endswith("decoder")
        return bool(_ENCODERS.fullmatch(model_type)) and not is_decoder

    @property
    def quantization(self) -> str | None:
        """The method by which its weights are quantized, if they are."""
        for config in (self.config, self.text_config):
            if isinstance(table := config.get("quantization_config"), dict):
                return str(table.get("quant_method", "bitsandbytes"))  # its older configs omit it
        return None

    @property
    def has_safetensors(self) -> bool:
        return any(fnmatch(file, "model*.safetensors") for file in self.files)

    @property
    def stored_bytes(self) -> int:
        return sum(self.size_of(file) for file in self.files if fnmatch(file, "model*.safetensors"))

    def fetch_safetensors(self) -> list[Path]:
        if "model.safetensors" in self.files:
            return self.fetch("model.safetensors")
        index = "model.safetensors.index.json"
        shards = set(self.read(index).get("weight_map", {}).values())
        missing = sorted(shards.difference(self.files)) if shards else [index]
        if missing:
            raise LmtuiError(f"{self.name} lacks {missing[0]}. Copy or download the model again.")
        return self.fetch(*shards)

    def _model_files(self) -> list[str]:
        return [f for f in self.files if f in _DESCRIPTION or f.endswith((".safetensors", ".bin"))]

    def _remedy(self) -> str:
        gguf = next(iter(model_files(self.files)), None)
        if gguf is None:
            return "Give a model in transformers' format, or a GGUF file."
        on_hub = f"{self.name}:{quant_in_name(gguf) or gguf}"
        example = self.folder / gguf if self.is_local else on_hub
        return f"It holds GGUF files; name one, as in -m {example}"


def open_adapter(options: ModelOptions, report: Report) -> Adapter | None:
    """Opens the adapter that --adapter names, if any."""
    if options.adapter is None:
        return None
    return Adapter(options.adapter, report, refresh=options.refresh)


def _is_weights(file: str) -> bool:
    return fnmatch(file, "model*.safetensors") or fnmatch(file, "pytorch_model*.bin")
