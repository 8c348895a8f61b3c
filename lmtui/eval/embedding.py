"""Sentence embeddings, for retrieving shots by meaning."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import safetensors.torch
import torch
import transformers

from lmtui.backends.pytorch.process import without_trace
from lmtui.models.source import ModelSource
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_FILES = ("config.json", "model.safetensors", "tokenizer*.json")
_MOST_TOKENS = 256
"""The model was made to read no more."""
_BATCH = 64


class Embeddings:
    """Ranks texts by the cosine of their embeddings: the last layer's mean over their tokens."""

    def __init__(self, texts: Sequence[str], report: Report) -> None:
        source = ModelSource(MODEL, report)
        revision = source.revision_of(path.name for path in source.fetch(*_FILES))
        with without_trace():
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder)
            self._model = transformers.AutoModel.from_pretrained(source.folder)
        name = hashlib.sha256(msgspec.json.encode([revision, texts])).hexdigest()[:16]
        cached = paths.embeddings_dir() / f"{name}.safetensors"
        try:
            self._vectors = safetensors.torch.load(cached.read_bytes())["vectors"]
        except (OSError, safetensors.SafetensorError):
            self._vectors = self._embed_all(texts, report)
            with suppress(LmtuiError):  # the cache only saves time
                storage.write_bytes(cached, safetensors.torch.save({"vectors": self._vectors}))

    def rank(self, query: str) -> list[int]:
        cosines = self._vectors @ self._embed([query])[0]
        return cosines.argsort(descending=True, stable=True).tolist()

    def _embed_all(self, texts: Sequence[str], report: Report) -> torch.Tensor:
        """Embeds texts.

        Texts of like length are batched together, so that little of a batch is padding.
        """
        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
        vectors = torch.empty(len(texts), self._model.config.hidden_size)
        for first in range(0, len(order), _BATCH):
            report(Progress("Embedding the examples", first, len(texts), "items"))
            places = order[first : first + _BATCH]
            vectors[places] = self._embed([texts[at] for at in places])
        return vectors

    def _embed(self, texts: list[str]) -> torch.Tensor:
        batch = self._tokenizer(
            texts, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt"
        )
        with torch.no_grad():
            hidden = self._model(**batch).last_hidden_state  # (texts, tokens, width)
        total = (hidden * batch["attention_mask"][..., None]).sum(dim=1)
        return torch.nn.functional.normalize(total, dim=-1)
