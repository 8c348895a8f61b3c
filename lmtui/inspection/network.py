"""A PyTorch model that is open to inspection, whether it reads one way or both."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
import transformers

from lmtui.analysis.results import Guess
from lmtui.backends.loading import NEEDS_INSIDES, Loaded, open_checkpoint
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.kernels import use_fast_kernels
from lmtui.backends.pytorch.loading import check_causal, load_network, trained_length
from lmtui.errors import LmtuiError
from lmtui.inspection.results import MAX_INSPECTED_TOKENS
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.progress import Report
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer


class Network:
    def __init__(self, name: str, model: Any, tokenizer: CheckpointTokenizer, causal: bool) -> None:
        self.name, self.model, self.tokenizer, self.causal = name, model, tokenizer, causal
        self.limit = min(trained_length(model) or MAX_INSPECTED_TOKENS, MAX_INSPECTED_TOKENS)
        if getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None):
            self.limit -= 2  # RoBERTa's positions start after its padding id

    @classmethod
    def open(cls, options: ModelOptions, report: Report) -> Self:
        if options.is_gguf or options.backend in ("llama", "server"):
            raise LmtuiError(NEEDS_INSIDES)
        checkpoint, tokenizer = open_checkpoint(options, report)
        model = load_network(kind_of(checkpoint, options), checkpoint, options, report)
        use_fast_kernels(model)
        return cls(checkpoint.name, model, tokenizer, not checkpoint.is_masked)

    @classmethod
    def of(cls, loaded: Loaded) -> Self:
        """The model that is loaded already, with no second copy."""
        backend, tokenizer = loaded.backend, loaded.tokenizer
        if not isinstance(backend, TorchBackend) or not isinstance(tokenizer, CheckpointTokenizer):
            raise LmtuiError(NEEDS_INSIDES)
        return cls(loaded.info.name, backend.model, tokenizer, causal=True)

    def encode(self, text: str) -> Any:
        """With the markers that the model was trained with, and each token's characters."""
        if not text.strip():
            raise LmtuiError("The text is empty. Type a sentence.")
        self.tokenizer.core.encode_special_tokens = True
        return self.tokenizer.core.encode(text[: 100 * self.limit])

    def run(self, ids: Sequence[int], *, head: bool = False, **options: Any) -> Any:
        if not 0 < len(ids) <= self.limit:
            raise LmtuiError(
                f"The text has {len(ids):,} tokens, and this view takes up to {self.limit:,}."
            )
        model = self.model if head else self.model.base_model
        with torch.inference_mode():
            return model(torch.tensor([ids], device=model.device), use_cache=False, **options)

    def name_of(self, token: int) -> str:
        text = self.tokenizer.decode([token])
        return text if self.causal else str(self.tokenizer.core.id_to_token(token))

    def guesses(self, logits: torch.Tensor, top: int) -> list[Guess]:
        best = logits.float().softmax(0).topk(min(top, self.tokenizer.size))
        pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        return [Guess(token, self.name_of(token), p) for token, p in pairs]

    @contextmanager
    def eager(self) -> Iterator[None]:
        """The fast attention kernels never form the weights."""
        before = self.model.config._attn_implementation
        self.model.set_attn_implementation("eager")
        try:
            yield
        finally:
            self.model.set_attn_implementation(before)


def kind_of(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    if "SequenceClassification" in str(checkpoint.config.get("architectures")):
        return transformers.AutoModelForSequenceClassification
    if checkpoint.is_masked:
        return transformers.AutoModelForMaskedLM
    check_causal(checkpoint, options)
    return transformers.AutoModelForCausalLM
