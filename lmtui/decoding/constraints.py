"""A regular expression, a JSON schema or a list of choices, enforced by llguidance."""

import copy
import json
from functools import lru_cache
from typing import Self

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from lmtui.decoding.candidates import Mask
from lmtui.decoding.settings import Settings
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError

# Unbounded whitespace would let a model that is unsure write blanks until it runs out of tokens.
_JSON_LAYOUT = {"whitespace_pattern": r" |\n[ \t]{0,16}"}


class Constraint:
    """How far some tokens have come through a pattern."""

    def __init__(self, tokenizer: Tokenizer, settings: Settings, tokens: list[int]) -> None:
        self._tokenizer = tokenizer
        self._name, grammar = _grammar(settings)
        self._matcher = LLMatcher(_vocabulary(tokenizer), grammar, log_level=0)
        self._check("is not valid")
        for token in tokens:
            self.accept(token)

    def allowed(self) -> Mask:
        mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: self._tokenizer.size]
        self._check("cannot be met")
        return mask.astype(bool)

    def accept(self, token: int) -> None:
        if self._matcher.validate_tokens([token]) != 1:
            raise LmtuiError(
                f"The {self._name} does not allow {self._tokenizer.decode([token])!r} here. "
                "Take another token, or switch the constraint off."
            )
        self._matcher.consume_token(token)
        self._check("cannot be met")

    @property
    def is_complete(self) -> bool:
        return self._matcher.is_stopped()

    def copy(self) -> Self:
        copied = copy.copy(self)
        copied._matcher = self._matcher.deep_copy()
        return copied

    def _check(self, problem: str) -> None:
        if self._matcher.is_error():
            lines = self._matcher.get_error().strip().splitlines()
            cause = next((line for line in lines if line.startswith("error: ")), lines[0])
            cause = cause.removeprefix("error: ").rstrip(".")
            raise LmtuiError(f"The {self._name} {problem}: {cause}. Mend it or switch it off.")


def _grammar(settings: Settings) -> tuple[str, str]:
    if settings.regex:
        return "regex", LLMatcher.grammar_from_regex(settings.regex)
    if settings.choices:
        words = " | ".join(json.dumps(choice, ensure_ascii=False) for choice in settings.choices)
        return "list of choices", LLMatcher.grammar_from_lark(f"start: {words}")
    try:
        return "JSON schema", LLMatcher.grammar_from_json_schema(
            settings.json_schema,
            defaults=_JSON_LAYOUT,  # type: ignore[arg-type]
        )
    except ValueError as error:
        raise LmtuiError(f"The JSON schema is not valid JSON: {error}.") from None


class _Spelling:
    """A tokenizer in the shape that llguidance expects."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.special_token_ids = sorted(tokenizer.special_ids | tokenizer.end_ids)
        self.tokens = [tokenizer.piece(token) for token in range(tokenizer.size)]
        if not tokenizer.end_ids:
            self.tokens.append(b"\xffend")
        self.eos_token_id = min(tokenizer.end_ids, default=tokenizer.size)
        self.bos_token_id = None

    def __call__(self, text: str) -> list[int]:
        return self._tokenizer.encode_continuation(text)


@lru_cache(maxsize=2)
def _vocabulary(tokenizer: Tokenizer) -> LLTokenizer:
    wrapper = TokenizerWrapper(_Spelling(tokenizer))
    return LLTokenizer(wrapper, eos_token=sorted(tokenizer.end_ids) or None)
