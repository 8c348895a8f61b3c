"""A model that is open to inspection: its tokenizer, and the view of its insides."""

import codecs
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtui.backends.control_vector import SteeringTarget, offsets
from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.comparison.results import Guess
from lmtui.inspection.view import Array, HookedModel
from lmtui.interpret.results import MAX_INSPECTED_TOKENS
from lmtui.models.capabilities import NOT_WITH_IMAGES
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError, check_utf8, shortened, warn

_MOST_CHARACTERS_A_TOKEN = 100

Text = str | list[int]
Word = str | int | None
"""One token, by its spelling or its id. None leaves the choice to the model."""


class ModelHandle(NamedTuple):
    """What a backend gives for inspection."""

    model: Any
    """The transformers model, or the GGUF model."""
    open_view: Callable[[], HookedModel]
    target: Callable[[], SteeringTarget]
    """What a steering vector has to fit."""
    engine: str
    context: int
    """0 if the model states none."""
    causal: bool = True
    predicts_tokens: bool = True
    """False for a model with a head for another task, or with none."""


class Encoding(NamedTuple):
    ids: list[int]
    text: str
    offsets: list[tuple[int, int]]
    """Each token's characters in `text`. A marker such as BOS has none."""
    special_tokens_mask: list[int]


class InspectedModel:
    def __init__(
        self, name: str, tokenizer: Tokenizer, subject: ModelHandle, adapter: str | None = None
    ) -> None:
        self.name, self.tokenizer = name, tokenizer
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
        self._open_view, self._target = subject.open_view, subject.target

    @cached_property
    def view(self) -> HookedModel:
        return self._open_view()

    @property
    def engine(self) -> str:
        """The backend, the precision and all that is applied."""
        return ", ".join(filter(None, (self._engine, self.intervention.summary)))

    def run_under(self, intervention: Intervention) -> None:
        """Every view shows the model with this steering, and these heads off, from now on."""
        if intervention.images:
            raise LmtuiError(NOT_WITH_IMAGES)
        if intervention == self.intervention:
            return
        if self._adapter and not intervention.adapter:
            raise LmtuiError("To look inside the model without its adapter, load it without.")
        added = offsets(intervention.steering, self._target()) if intervention.steering else {}
        self.view.apply(added, intervention.ablated)
        self.intervention = intervention

    def require_next_token(self) -> None:
        if not (self.causal and self.predicts_tokens):
            raise LmtuiError(f"{self.name} predicts no next token. Choose a GPT-style model.")

    def token_of(self, word: str | int, after: Sequence[int]) -> int:
        """The one token that `word` is, exactly as it is spelled."""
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
        """With the markers that the model was trained with."""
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
        """A text's ids, or the ids given, if they fit."""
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
    """For a masked model, between markers such as [CLS] and [SEP]."""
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
    """The places of the largest values, in order."""
    count = min(count, len(values))
    places = np.sort(np.argpartition(-values, count - 1)[:count])
    return [int(place) for place in places[np.argsort(-values[places], kind="stable")]]
