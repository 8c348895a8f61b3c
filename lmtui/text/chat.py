"""A model's chat template: from messages to ids, with the messages' text kept literal."""

import json
import re
import secrets
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lmtui.errors import LmtuiError
from lmtui.text.prompt import Message
from lmtui.text.tokenizer import Tokenizer

_MASK = f"q{secrets.token_hex(8)}q"
"""Put inside a typed control token, it hides that token from the tokenizer."""


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._template = _compile(source)
        spellings = [tokenizer.decode([token]) for token in tokenizer.special_ids]
        # Matches the first character of each, so that overlapping spellings are all found.
        choices = "|".join(re.escape(text) for text in spellings if len(text) > 1)
        self._special = re.compile(f"(?=(?:{choices or '(?!)'})).", re.DOTALL)
        self.has_system_role = self._shows_system_message()

    def encode(self, messages: Sequence[Message], *, special: bool = False) -> list[int]:
        """The prompt for the next answer. The template writes its own BOS, so none is added."""
        if not self.has_system_role:
            messages = _fold_system(messages)
        if not special:
            messages = [Message(each.role, self._mask(each.content)) for each in messages]
        text = self.render(messages)
        ids = self._tokenizer.encode(text, special=True)
        return self._unmask(ids) if _MASK in text else ids

    def render(self, messages: Sequence[Message]) -> str:
        try:
            return self._template.render(
                messages=[{"role": each.role, "content": each.content} for each in messages],
                add_generation_prompt=True,
                tools=None,
                documents=None,
                **self._tokenizer.named_tokens,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise LmtuiError(
                f"The model's chat template refused these messages: {error}. "
                "Raw mode (--raw) does without it."
            ) from None

    def _shows_system_message(self) -> bool:
        try:
            return _MASK in self.render([Message("system", _MASK), Message("user", "hi")])
        except LmtuiError:
            return False

    def _mask(self, text: str) -> str:
        return self._special.sub(lambda match: match[0] + _MASK, text)

    def _unmask(self, ids: list[int]) -> list[int]:
        """Encode again, as plain text, each stretch between control tokens that has a mask."""
        tokenizer = self._tokenizer
        result = []
        for _, group in groupby(ids, tokenizer.special_ids.__contains__):
            run = list(group)
            text = tokenizer.decode(run)
            result += (
                tokenizer.encode_continuation(text.replace(_MASK, "")) if _MASK in text else run
            )
        return result


def _fold_system(messages: Sequence[Message]) -> Sequence[Message]:
    if len(messages) < 2 or messages[0].role != "system":
        return messages
    system, first, *rest = messages
    return [Message(first.role, f"{system.content}\n\n{first.content}"), *rest]


def _compile(source: str) -> jinja2.Template:
    """Templates are written for transformers' environment, and come from strangers."""

    def raise_exception(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    # The `generation` block marks text for training, and prints its body unchanged.
    source = re.sub(r"({%-?\s*(?:end)?)generation(\s*-?%})", r"\1with\2", source)
    try:
        return environment.from_string(source)
    except jinja2.TemplateError as error:
        raise LmtuiError(
            f"The model's chat template is not valid Jinja: {error}. "
            "Raw mode (--raw) does without it."
        ) from None
