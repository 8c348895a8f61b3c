"""A model in transformers' layout, in a folder or on the Hub."""

import hashlib
import json
import re
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from lmtui.errors import LmtuiError
from lmtui.models.hub import Repo
from lmtui.progress import Report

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


class Checkpoint:
    """Opening one gets its small files. Weights are fetched only when something needs them."""

    def __init__(self, name: str, report: Report) -> None:
        self.name = name
        self._report = report
        self._repo: Repo | None = None
        path = Path(name).expanduser()
        if path.is_dir():
            self.folder = path.resolve()
            self.files = sorted(file.name for file in self.folder.iterdir() if file.is_file())
            self.revision = fingerprint(self.folder / file for file in self._model_files())
        elif path.exists():
            raise LmtuiError(f"{name} is not a .gguf file. Give the folder that holds the model.")
        elif name.startswith((".", "/", "~")):
            raise LmtuiError(f"There is no model folder at {name}. Check the path.")
        else:
            self._repo = Repo(name, report)
            self.folder, self.revision = self._repo.folder, self._repo.commit
            self.files = sorted(file for file in self._repo.sizes if "/" not in file)
        if "config.json" not in self.files:
            raise LmtuiError(f"{name} has no config.json. {self._remedy()}")
        self.fetch(*_DESCRIPTION, *(() if "tokenizer.json" in self.files else _OLDER_TOKENIZER))
        self.config = self.read("config.json")

    def read(self, file: str) -> dict[str, Any]:
        """One of the JSON files, which is empty if the checkpoint lacks it."""
        if file not in self.files:
            return {}
        try:
            return dict(json.loads(self.read_bytes(file)))
        except (ValueError, TypeError, RecursionError) as error:
            raise LmtuiError(f"{self.folder / file} is not a JSON object: {error}.") from None

    def read_bytes(self, file: str) -> bytes:
        (path,) = self.fetch(file)
        try:
            return path.read_bytes()
        except OSError as error:
            raise LmtuiError(f"Could not read {path}: {error.strerror}.") from None

    def fetch(self, *patterns: str) -> list[Path]:
        files = [file for file in self.files if any(fnmatch(file, each) for each in patterns)]
        if self._repo:
            self._repo.fetch(files, self._report)
        return [self.folder / file for file in files]

    @property
    def is_local(self) -> bool:
        return self._repo is None

    @property
    def text_config(self) -> dict[str, Any]:
        """The language model's settings, which a multimodal checkpoint keeps in a table."""
        inner = self.config.get("text_config")
        return inner if isinstance(inner, dict) else self.config

    @property
    def is_multimodal(self) -> bool:
        return self.text_config is not self.config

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
    def has_safetensors(self) -> bool:
        return any(fnmatch(file, "model*.safetensors") for file in self.files)

    def fetch_safetensors(self) -> list[Path]:
        if "model.safetensors" in self.files:
            return self.fetch("model.safetensors")
        index = "model.safetensors.index.json"
        self.fetch(index)
        shards = set(self.read(index).get("weight_map", {}).values())
        if missing := sorted(shards.difference(self.files)) if shards else [index]:
            raise LmtuiError(f"{self.name} lacks {missing[0]}. Copy or download the model again.")
        return self.fetch(*shards)

    def _model_files(self) -> list[str]:
        return [f for f in self.files if f in _DESCRIPTION or f.endswith((".safetensors", ".bin"))]

    def _remedy(self) -> str:
        gguf = next((file for file in self.files if file.endswith(".gguf")), None)
        if gguf is None:
            return "Give a model in transformers' format, or a .gguf file."
        example = f"{self.name}:Q4_K_M" if self._repo else self.folder / gguf
        return f"It holds GGUF files; name one, as in -m {example}"


def fingerprint(files: Iterable[Path]) -> str:
    """The revision of local files: it changes whenever one of them is written."""
    facts = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha1(repr(facts).encode()).hexdigest()
