"""A model's chat template: from messages to ids, with the messages' text kept literal."""

import copy
import json
import re
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NoReturn, Protocol

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lmtui.text.images import Placeholders, expanded
from lmtui.text.prompt import Message
from lmtui.text.thinking import Style, opening_style, opens_thinking, split_thinking, template_style
from lmtui.util.clock import today
from lmtui.util.errors import LmtuiError

_MASK = f"q{secrets.token_hex(8)}q"
"""Put inside a typed control token, it hides that token from the tokenizer."""

Switch = Literal["template", "prefill", "none"]
"""How thinking was switched: by the template's own variable, by markers that we wrote at the
start of the answer, or not at all, since the model has neither."""

_ASK = Message("user", "hi")


class ChatTokenizer(Protocol):
    """What a chat template needs of the tokenizer that owns it."""

    special_ids: frozenset[int]
    end_ids: frozenset[int]
    named_tokens: dict[str, str]

    def encode(self, text: str, *, special: bool = False) -> list[int]: ...
    def encode_continuation(self, text: str) -> list[int]: ...
    def decode(self, ids: list[int]) -> str: ...


class ChatTemplate:
    def __init__(self, source: str, tokenizer: ChatTokenizer) -> None:
        self._tokenizer = tokenizer
        self._template = _compile(source)
        spellings = [tokenizer.decode([token]) for token in tokenizer.special_ids]
        # Matches the first character of each, so that overlapping spellings are all found.
        choices = "|".join(re.escape(text) for text in spellings if len(text) > 1)
        self._special = re.compile(f"(?=(?:{choices or '(?!)'})).", re.DOTALL)
        self.style = template_style(source)
        """How the model marks its thoughts, if the template tells."""
        self._wants_parts: set[str] = set()
        self._tools: list[Any] | None = None
        self._shows_messages = self._probe("user", [Message("user", _MASK)])
        self.has_system_role = self._probe("system", [Message("system", _MASK), _ASK])
        self._probe("assistant", [_ASK, Message("assistant", _MASK), _ASK])

    def encode(
        self,
        messages: Sequence[Message],
        *,
        special: bool = False,
        thinking: bool | None = None,
        prefill: str = "",
        vision: Placeholders | None = None,
    ) -> list[int]:
        """Returns the prompt for the next answer. The template writes its own BOS, so none is
        added.

        `prefill` is the start of that answer. Control tokens that it spells are control tokens.
        """
        text, _ = self._switched(self._prepared(messages, special), thinking)
        if not self._shows_messages:
            raise LmtuiError(
                "The model's chat template leaves out the text of a message. "
                "Raw mode (--raw) does without it."
            )
        if vision:
            text = expanded(text, [image for each in messages for image in each.images], vision)
        ids = self._tokenizer.encode(text + prefill, special=True)
        return self._unmask(ids) if _MASK in text else ids

    def encode_whole(self, messages: Sequence[Message]) -> list[int]:
        """Returns a conversation that ends with an answer, as it is trained on."""
        prepared = self._prepared(messages, special=False)
        return self._ids(self.render(prepared, generation_prompt=False))

    def has_thoughts(self, answer: str) -> bool:
        """Returns whether an answer opens a thinking block, or closes one that its prompt
        opened."""
        return bool(opening_style(answer) or (self.style and self.style.close in answer))

    def encode_with_thoughts(
        self, messages: Sequence[Message], answer: str
    ) -> tuple[list[int], list[int]]:
        """Returns the prompt under which the model thinks, alone and with an answer to train on.

        The answer follows as the model would write it, since templates drop a message's thoughts.
        """
        style, written = self.style, self._mask(answer)
        thinking = None if style is None or self.thinks_by_default(messages) else True
        prompt = self._switched(self._prepared(messages, special=False), thinking)[0]
        if style:
            thoughts, rest = split_thinking(answer, opened=self.has_thoughts(answer))
            opening = "" if opens_thinking(prompt) else style.open + style.padding
            written = opening + self.closed(self._mask(thoughts or ""), style) + self._mask(rest)
        return self._ids(prompt), self._ids(prompt + written) + self.end_of_answer

    def with_tools(self, tools: str) -> "ChatTemplate":
        """Returns this template, offering the tools of a JSON list to the model."""
        offering = copy.copy(self)
        offering._tools = json.loads(self._mask(tools))
        return offering

    def switch(self, messages: Sequence[Message], thinking: bool) -> Switch:
        """Returns how `encode` turns thinking on or off for these messages."""
        return self._switched(self._prepared(messages, special=False), thinking)[1]

    def thinks_by_default(self, messages: Sequence[Message]) -> bool:
        if self.style is None:
            return False
        messages = self._prepared(messages, special=False)
        return self.render(messages) != self._switched(messages, thinking=False)[0]

    def closed(self, thoughts: str, style: Style) -> str:
        """Thoughts, and all that follows them up to where the answer goes."""
        gap = style.gap if self._answer_gap is None else self._answer_gap
        return thoughts + style.padding + style.close + gap

    @cached_property
    def _answer_gap(self) -> str | None:
        """What the template puts between a thinking block and the answer, if it writes one."""
        text = self.render([_ASK], thinking=False)
        if self.style and text.rstrip().endswith(self.style.close):
            return text[len(text.rstrip()) :]
        return None

    @cached_property
    def end_of_answer(self) -> list[int]:
        """The token with which the model ends its turn."""
        tokenizer = self._tokenizer
        text = self.render([_ASK, Message("assistant", _MASK)], generation_prompt=False)
        after = tokenizer.encode(text.partition(_MASK)[2], special=True)
        ends = [token for token in after if token in tokenizer.end_ids]
        return (ends or sorted(tokenizer.end_ids))[:1]

    def prompt(self, messages: Sequence[Message], thinking: bool | None = None) -> str:
        """Returns the text that `encode` reads, where the spelling of a control token is that
        token."""
        return self._switched(self._prepared(messages, special=True), thinking)[0]

    def render(
        self,
        messages: Sequence[Message],
        thinking: bool | None = None,
        generation_prompt: bool = True,
    ) -> str:
        """Renders the template's own text."""
        variables: dict[str, Any] = dict(self._tokenizer.named_tokens)
        if thinking is not None:  # DeepSeek's and Granite's templates use the second name
            variables |= {"enable_thinking": thinking, "thinking": thinking}
        try:
            return self._template.render(
                messages=[{"role": each.role, "content": self._content(each)} for each in messages],
                add_generation_prompt=generation_prompt,
                tools=self._tools,
                documents=None,
                **variables,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise LmtuiError(
                f"The model's chat template refused these messages: {error}. "
                "Raw mode (--raw) does without it."
            ) from None

    def _switched(self, messages: Sequence[Message], thinking: bool | None) -> tuple[str, Switch]:
        text, style = self.render(messages, thinking), self.style
        if thinking is None:
            return text, "none"
        if style and text.rstrip().endswith(style.open.strip()):
            if thinking:
                return text, "template"
            return text.rstrip().removesuffix(style.open.strip()) + style.empty, "prefill"
        if text != self.render(messages, not thinking):
            return text, "template"
        if style is None:
            return text, "none"
        if text.rstrip().endswith((style.close, style.empty)):  # it is always off
            return text, "none" if thinking else "template"
        return text + (style.open + style.padding if thinking else style.empty), "prefill"

    def _prepared(self, messages: Sequence[Message], special: bool) -> list[Message]:
        if not self.has_system_role:
            messages = _fold_system(messages)
        literal = str if special else self._mask
        prepared = []
        for each in messages:
            if each.role == "assistant":
                prepared.append(Message(each.role, self._earlier_answer(each.content, literal)))
            else:
                prepared.append(Message(each.role, literal(each.content), each.images))
        return prepared

    def _earlier_answer(self, text: str, literal: Callable[[str], str]) -> str:
        """Prepares an earlier answer. Its thoughts get this model's own markers, so that the
        template can keep or drop them."""
        thoughts, answer = split_thinking(text, opened=False)
        style = self.style
        if thoughts is None:
            return literal(text)
        if style is None:  # some templates refuse an empty message
            return literal(answer or thoughts)
        if not style.inline:
            return literal(answer)
        return style.open + style.padding + self.closed(literal(thoughts), style) + literal(answer)

    def _content(self, message: Message) -> str | list[dict[str, str]]:
        if message.role in self._wants_parts or message.images:
            images = [{"type": "image"} for _ in message.images]
            return [*images, {"type": "text", "text": message.content}]
        return message.content

    def _probe(self, role: str, messages: list[Message]) -> bool:
        """Returns whether the template shows a role's text. Multimodal ones want it in a list of
        parts."""
        if self._shows_mask(messages):
            return True
        self._wants_parts.add(role)
        if self._shows_mask(messages):
            return True
        self._wants_parts.remove(role)
        return False

    def _shows_mask(self, messages: list[Message]) -> bool:
        try:
            return _MASK in self.render(messages)
        except LmtuiError:
            return False

    def _ids(self, text: str) -> list[int]:
        ids = self._tokenizer.encode(text, special=True)
        return self._unmask(ids) if _MASK in text else ids

    def _mask(self, text: str) -> str:
        return self._special.sub(lambda match: match[0] + _MASK, text)

    def _unmask(self, ids: list[int]) -> list[int]:
        """Encodes again, as plain text, each stretch between control tokens that has a mask."""
        tokenizer = self._tokenizer
        result = []
        for _, group in groupby(ids, tokenizer.special_ids.__contains__):
            run = list(group)
            text = tokenizer.decode(run)
            if _MASK in text:
                run = tokenizer.encode_continuation(text.replace(_MASK, ""))
            result += run
        return result


def _fold_system(messages: Sequence[Message]) -> Sequence[Message]:
    if len(messages) < 2 or messages[0].role != "system":
        return messages
    system, first, *rest = messages
    return [Message(first.role, f"{system.content}\n\n{first.content}", first.images), *rest]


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
    environment.globals["strftime_now"] = lambda pattern: today().strftime(pattern)
    # The `generation` block marks text for training, and prints its body unchanged.
    source = re.sub(r"({%-?\s*(?:end)?)generation(\s*-?%})", r"\1with\2", source)
    try:
        return environment.from_string(source)
    except jinja2.TemplateError as error:
        raise LmtuiError(
            f"The model's chat template is not valid Jinja: {error}. "
            "Raw mode (--raw) does without it."
        ) from None
