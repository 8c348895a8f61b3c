"""A regular expression, a JSON schema, a list of choices or a tool call, enforced by llguidance."""

import copy
import json
from functools import lru_cache
from typing import Self

import msgspec
import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from lmtui.decoding.call_grammar import Grammar
from lmtui.decoding.candidates import Mask
from lmtui.decoding.request import Request
from lmtui.decoding.thoughts import Thoughts
from lmtui.text.call_checks import check_schema
from lmtui.text.call_formats import CallFormat, Schemas, call_format
from lmtui.text.openai_form import TOOL_CHOICES
from lmtui.text.replies import schemas_of
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError, did_you_mean

# Unbounded whitespace would let a model that is unsure write blanks until it runs out of tokens.
_JSON_LAYOUT = {"whitespace_pattern": r" |\n[ \t]{0,16}"}
_CALL = "grammar of the forced call"


class Constraint:
    """How far some tokens have come through a pattern."""

    def __init__(self, tokenizer: Tokenizer, request: Request) -> None:
        self._tokenizer = tokenizer
        start = len(request.ids) - request.constrained
        self._name, grammar = _grammar(tokenizer, request, start)
        self._matcher = LLMatcher(_vocabulary(tokenizer), grammar, log_level=0)
        self._check("is not valid")
        for token in request.ids[start:]:
            self.accept(token)

    def allowed(self) -> Mask:
        mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: self._tokenizer.size]
        self._check("cannot be met")
        return mask.astype(bool)

    def accept(self, token: int) -> None:
        if self._matcher.is_stopped() and token in self._tokenizer.end_ids:
            return
        if self._matcher.validate_tokens([token]) != 1:
            raise LmtuiError(
                f"The {self._name} does not allow {self._tokenizer.decode([token])!r} here. "
                "Take another token, or switch the constraint off."
            )
        self._matcher.consume_token(token)
        self._check("cannot be met")

    @property
    def is_complete(self) -> bool:
        """Whether the answer ends here. After a call, the model still writes its end token."""
        return self._matcher.is_stopped() and self._name != _CALL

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


def _grammar(tokenizer: Tokenizer, request: Request, start: int) -> tuple[str, str]:
    """Returns the constraint's name and grammar, which holds for the ids from `start` on."""
    settings = request.settings
    thoughts = Thoughts(tokenizer, request.ids[:start], request.answer_start)
    template = request.chat_template or tokenizer.chat_template or ""
    written_in = call_format(template)
    if settings.forced_call:
        grammar = Grammar(tokenizer, template)
        first = grammar.thoughts(thoughts, may_open=start <= request.answer_start)
        call = grammar.call(written_in, _callable(request, written_in))
        return _CALL, grammar.source(f"{first} {call}")
    if settings.regex:
        return "regex", LLMatcher.grammar_from_regex(settings.regex)
    if settings.choices:
        words = " | ".join(json.dumps(choice, ensure_ascii=False) for choice in settings.choices)
        return "list of choices", LLMatcher.grammar_from_lark(f"start: {words}")
    may_call = request.tools and settings.tool_choice == "auto" and written_in != "unknown"
    try:
        if may_call or thoughts.is_open:  # the schema is that of the answer proper
            grammar = Grammar(tokenizer, template)
            first = grammar.thoughts(thoughts, may_open=False)
            options = [
                grammar.json(msgspec.json.decode(settings.json_schema, type=dict), _JSON_LAYOUT)
            ]
            options += (
                [grammar.call(written_in, _callable(request, written_in))] if may_call else []
            )
            return "JSON schema", grammar.source(f"{first} ({' | '.join(options)})")
        return "JSON schema", LLMatcher.grammar_from_json_schema(
            settings.json_schema,
            defaults=_JSON_LAYOUT,  # type: ignore[arg-type]
        )
    except ValueError as error:
        raise LmtuiError(f"The JSON schema is not valid JSON: {error}.") from None


def _callable(request: Request, written_in: CallFormat) -> Schemas:
    """Returns the schemas of the tools that a grammar lets the model call."""
    choice, schemas = request.settings.tool_choice, schemas_of(request.tools)
    if not schemas:
        raise LmtuiError(
            f"The tool choice is '{choice}', but no tools are offered. "
            "Give some with --tools, or set it to auto."
        )
    if written_in == "unknown":
        raise LmtuiError(
            "lmtui does not know how this chat template writes a tool call, so it cannot force "
            "one. Set the tool choice to auto."
        )
    if choice not in (*TOOL_CHOICES, *schemas):
        advice = did_you_mean(choice, [*schemas, *TOOL_CHOICES])
        raise LmtuiError(f"The tool choice names '{choice}', which is not offered. {advice}")
    schemas = schemas if choice in TOOL_CHOICES else {choice: schemas[choice]}
    for name, schema in schemas.items():
        if fault := check_schema(name, schema):
            raise LmtuiError(f"{fault} No grammar can be made of it.")
    return schemas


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
