"""A model that is open to inspection: its tokenizer, and the view of its insides."""

import codecs
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from msgspec import UNSET, structs
from numpy.typing import NDArray

from lmtui.backends import loading
from lmtui.backends.ablation import check_means
from lmtui.backends.control_vector import offsets
from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Guess
from lmtui.inspection.job import MAX_INSPECTED_TOKENS
from lmtui.inspection.view import Array, HookedModel, ModelHandle
from lmtui.models.capabilities import NEEDS_WEIGHTS, NOT_WITH_IMAGES
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.result import Provenance, sha256
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.text.template_files import swapped
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError, check_utf8, needing, recording_warnings, shortened, warn
from lmtui.util.progress import Report

_MOST_CHARACTERS_A_TOKEN = 100


class Encoding(NamedTuple):
    ids: list[int]
    text: str
    offsets: list[tuple[int, int]]
    """Each token's characters in `text`. A marker such as BOS has none."""
    special_tokens_mask: list[int]


class InspectedModel:
    """A model's tokenizer and its hook points, which are in `view`."""

    def __init__(
        self,
        name: str,
        tokenizer: Tokenizer,
        subject: ModelHandle,
        adapter: str | None = None,
        info: ModelInfo | None = None,
    ) -> None:
        self.name, self.tokenizer, self._info = name, tokenizer, info
        self.model, self._engine, self._adapter = subject.model, subject.engine, adapter
        if adapter:
            self._engine += f" + {Path(adapter).name}"
        self.intervention = UNCHANGED
        self.causal, self.predicts_tokens = subject.causal, subject.predicts_tokens
        self.limit = min(subject.context or MAX_INSPECTED_TOKENS, MAX_INSPECTED_TOKENS)
        self.wordpiece = (
            isinstance(tokenizer, CheckpointTokenizer)
            and not subject.causal
            and type(tokenizer.core.model).__name__ == "WordPiece"
        )
        self._open_view, self.target = subject.open_view, subject.target

    @property
    def info(self) -> ModelInfo:
        """The model, with what is applied to it."""
        assert self._info, "a model in training has no description"
        return self._info.with_applied(self.intervention)

    def provenance(self, *texts: object, seed: int | None = None) -> Provenance:
        return Provenance.of(self.info, data={"text": sha256(texts)}, seeds=[seed])

    @classmethod
    def open(cls, options: ModelOptions, report: Report) -> Self:
        """Loads a causal or a masked model. `auto` is PyTorch here, unless it is a GGUF."""
        if options.capabilities.is_remote:
            raise LmtuiError(NEEDS_WEIGHTS)
        options.check_backend()
        if not options.is_gguf:
            checkpoint, tokenizer = loading.open_checkpoint(options, report)
            tokenizer = swapped(tokenizer, options.chat_template)
            if options.capabilities.trains:  # PyTorch is not ruled out
                with needing("torch"):
                    from lmtui.inspection.torch_subject import load_subject
                with recording_warnings([]) as raised:
                    subject = load_subject(checkpoint, options, report)
                info = loading.describe(
                    options,
                    tokenizer,
                    checkpoint.adapter,
                    revision=checkpoint.revision,
                    backend="torch",
                    device=str(subject.model.device),
                    precision=subject.engine.split()[-1],
                    context=subject.context,
                    warnings=tuple(raised) or UNSET,
                )
                adapter = checkpoint.adapter.name if checkpoint.adapter else None
                return cls(info.name, tokenizer, subject, adapter, info)
            if checkpoint.is_masked:
                raise LmtuiError(
                    f"{checkpoint.name} is a masked model, and those run only on PyTorch. "
                    "Use --backend torch."
                )
        # The view has a context of its own, so the backend's is as small as can be.
        loaded = loading.load(structs.replace(options, context=2, draft=None), report)
        trained = loaded.backend.trained_context
        context = min(options.context or trained, trained)
        info = structs.replace(loaded.info, context=context, asked_context=options.context or UNSET)
        with closing(loaded):
            return cls.of(loaded._replace(info=info))

    @classmethod
    def of(cls, loaded: loading.LocalModel) -> Self:
        """Opens a model that is already loaded, with no second copy of its weights."""
        if loaded.info.backend == "llama":
            from lmtui.inspection.llama_view import handle_of
        else:
            from lmtui.inspection.torch_subject import handle_of
        subject = handle_of(loaded)
        return cls(
            loaded.info.name, loaded.tokenizer, subject, loaded.info.adapter or None, loaded.info
        )

    @cached_property
    def view(self) -> HookedModel:
        return self._open_view()

    @property
    def engine(self) -> str:
        """The backend, the precision and all that is applied."""
        return ", ".join(filter(None, (self._engine, self.intervention.summary)))

    def run_under(self, intervention: Intervention) -> None:
        """Applies this steering and these ablations to every later pass."""
        if intervention.images:
            raise LmtuiError(NOT_WITH_IMAGES)
        if intervention == self.intervention:
            return
        if self._adapter and not intervention.adapter:
            raise LmtuiError("To look inside the model without its adapter, load it without.")
        added = offsets(intervention.steering, self.target()) if intervention.steering else {}
        check_means(intervention.ablated, self.target)
        self.view.apply(added, intervention.ablated)
        self.intervention = intervention

    def require_next_token(self) -> None:
        if not (self.causal and self.predicts_tokens):
            raise LmtuiError(f"{self.name} predicts no next token. Choose a GPT-style model.")

    def token_of(self, word: str | int, after: Sequence[int]) -> int:
        """Returns the one token that `word` is, exactly as it is spelled."""
        if isinstance(word, int):
            self.view.check_ids([word])
            return word
        check_utf8(word, "The answer")
        ids = self.tokenizer.encode_continuation(shortened(word))
        if not ids:
            raise LmtuiError("The answer is empty. Give one token, such as ' Paris'.")
        if len(ids) > 1:
            pieces = " + ".join(repr(self.name_of(token)) for token in ids[:6])
            raise LmtuiError(
                f"{shortened(word)!r} is {len(ids)} tokens in {self.name} ({pieces}), and a logit "
                "belongs to one. Give its first token, or another word."
            )
        spaced = f" {word}"
        joins_a_word = word[0].isalpha() and self.name_of(after[-1])[-1:].isalpha()
        if joins_a_word and len(self.tokenizer.encode_continuation(spaced)) == 1:
            message = f"{word!r} is taken with no space before it. The next word is {spaced!r}."
            warn(message)
        return ids[0]

    def encode(self, text: str) -> Encoding:
        """Tokenizes a text, with the markers that the model was trained with."""
        if not text.strip():
            raise LmtuiError("The text is empty. Type a sentence.")
        if len(text) > _MOST_CHARACTERS_A_TOKEN * self.limit:
            raise LmtuiError(
                f"The text has {len(text):,} characters, and this view takes up to "
                f"{self.limit:,} tokens."
            )
        check_utf8(text, "The text")
        if not self.causal:
            return encode_marked(self.tokenizer, text)
        # A GGUF's tokenizer gives no offsets, so they are counted in what the tokens spell.
        start, ids = self.tokenizer.start_ids, self.tokenizer.encode(text)
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        parts = [decoder.decode(self.tokenizer.piece(token)) for token in ids]
        spans = pairwise(accumulate(map(len, parts), initial=0))
        # A token that only begins a character is given that character.
        places = [(begin, max(end, begin + 1)) for begin, end in spans]
        return Encoding(
            start + ids,
            "".join(parts),
            [(0, 0)] * len(start) + places,
            [1] * len(start) + [0] * len(ids),
        )

    def ids_of(self, text: str | Sequence[int]) -> list[int]:
        """Returns a text's ids, or the ids given, and checks that they fit."""
        ids = self.encode(text).ids if isinstance(text, str) else list(text)
        if not 0 < len(ids) <= self.limit:
            raise LmtuiError(
                f"The text has {len(ids):,} tokens, and this view takes from 1 to {self.limit:,}."
            )
        return ids

    def name_of(self, token: int) -> str:
        if self.wordpiece and isinstance(self.tokenizer, CheckpointTokenizer):
            return str(self.tokenizer.core.id_to_token(token) or "")
        return self.tokenizer.decode([token])

    def guesses(self, logits: Array, top: int) -> list[Guess]:
        check_top(top)
        probabilities = softmax(np.asarray(logits))
        best = largest(probabilities[: self.tokenizer.size], top)
        return [Guess(token, self.name_of(token), float(probabilities[token])) for token in best]


def encode_marked(tokenizer: Tokenizer, text: str) -> Encoding:
    """Tokenizes a text for a masked model, between markers such as [CLS] and [SEP]."""
    assert isinstance(tokenizer, CheckpointTokenizer)  # masked models run only from checkpoints
    tokenizer.core.encode_special_tokens = True
    found = tokenizer.core.encode(text)
    return Encoding(found.ids, text, found.offsets, found.special_tokens_mask)


def check_top(top: int) -> None:
    if top < 1:
        raise LmtuiError(f"top must be at least 1, not {top}.")


def softmax(logits: Array) -> NDArray[np.float64]:
    if not np.isfinite(top := logits.max()):
        raise LmtuiError("The model gives logits that are not numbers. Try another dtype.")
    weights = np.exp(logits - top, dtype=np.float64)
    return np.asarray(weights / weights.sum())


def largest(values: NDArray[np.floating], count: int) -> list[int]:
    """Returns the places of the largest values, in order."""
    count = min(count, len(values))
    places = np.sort(np.argpartition(-values, count - 1)[:count])
    return [int(place) for place in places[np.argsort(-values[places], kind="stable")]]
