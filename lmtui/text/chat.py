"""A model's chat template: from messages to ids, with the messages' text kept literal."""

import copy
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import product
from typing import Any, Literal, NamedTuple, NoReturn, Self

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec import structs

from lmtui.text.images import Placeholders, expanded
from lmtui.text.masking import MASK, Masking
from lmtui.text.prompt import Message, Tool, ToolCall
from lmtui.text.thinking import Style, opening_style, opens_thinking, split_thinking, template_style
from lmtui.text.tokenizer import Tokenizer, encode_after_anchor, shared_length
from lmtui.util.clock import today
from lmtui.util.errors import LmtuiError

Switch = Literal["template", "prefill", "none"]
"""How thinking was switched: by the template's own variable, by markers that we wrote at the
start of the answer, or not at all, since the model has neither."""

Mark = Callable[[Literal["text", "call"], int, str], str]
"""Changes a text, or the name of a call, of the message with this number."""

_ASK = Message("user", "hi")
_CALL = Message("assistant", "", tool_calls=(ToolCall("call00001", "f", '{"a": "b"}'),))
_RESULT = Message("tool", MASK, tool_call_id="call00001", name="f")
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")


class _CallForm(NamedTuple):
    """How a template wants tool calls and their results."""

    parses_arguments: bool = True
    shortens_ids: bool = False
    """Mistral's templates refuse an id that does not have nine characters."""
    result_in_parts: bool = False


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.masking = tokenizer, Masking(tokenizer)
        self._template = _compile(source)
        self.style = template_style(source)
        """How the model marks its thoughts, if the template tells."""
        self.tools: list[Tool] = []
        self.masked_tools: list[Tool] | None = None
        self._wants_parts: set[str] = set()
        self._probed: dict[str, Any] = {}
        """What is found out on first use. Copies with other tools share it."""
        self._shows_messages = self._probe("user", [Message("user", MASK)])
        self.has_system_role = self._probe("system", [Message("system", MASK), _ASK])
        self._probe("assistant", [_ASK, Message("assistant", MASK), _ASK])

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
        text = self.text(self.prepared(messages, special), thinking, vision)
        return self.masking.encode(text + prefill)

    def text(
        self, prepared: Sequence[Message], thinking: bool | None, vision: Placeholders | None = None
    ) -> str:
        """Returns the prompt for the next answer, with its masks."""
        text, _ = self._switched(prepared, thinking)
        if not self._shows_messages:
            raise LmtuiError(
                "The model's chat template leaves out the text of a message. "
                "Raw mode (--raw) does without it."
            )
        images = [image for each in prepared for image in each.images]
        return expanded(text, images, vision) if vision else text

    def encode_answer(
        self,
        messages: Sequence[Message],
        answer: Message,
        *,
        special: bool = False,
        thinking: bool | None = None,
        vision: Placeholders | None = None,
    ) -> tuple[list[int], list[int]]:
        """Returns the prompt for an answer, and the answer as the model would write it there,
        with its thoughts, its calls and its end token."""
        prepared = self.prepared(messages, special)
        prompt, written = self.answer_text(prepared, answer, thinking, special)
        if vision:
            prompt = expanded(prompt, [image for each in messages for image in each.images], vision)
        return self.split_ids(prompt, written)

    def answer_text(
        self,
        prepared: Sequence[Message],
        answer: Message,
        thinking: bool | None = None,
        special: bool = False,
    ) -> tuple[str, str]:
        """Returns the texts that `encode_answer` reads."""
        thinking = self.thinking_for(answer, thinking)
        if not answer.thinking and self.style and self.has_thoughts(answer.content):
            thoughts, content = split_thinking(answer.content, opened=True)
            answer = structs.replace(answer, content=content, thinking=thoughts or "")
        (answer,) = self.prepared([answer], special)
        prompt = self.text(prepared, thinking)
        whole = self.render([*prepared, answer], thinking, generation_prompt=False)
        written = whole[len(prompt) :]
        is_unclosed = self.style and opens_thinking(prompt) and self.style.close not in written
        if not whole.startswith(prompt) or answer.thinking.strip() not in written or is_unclosed:
            written = self._thoughts_after(prompt, answer.thinking) + self._body(answer)
        return prompt, self._ended(written, answer)

    def thinking_for(self, answer: Message, thinking: bool | None) -> bool | None:
        """Switches thinking on for an answer with thoughts, unless it is set or on by default."""
        if (
            thinking is None
            and self.style
            and (answer.thinking or self.has_thoughts(answer.content))
        ):
            return None if self.thinks_by_default([_ASK]) else True
        return thinking

    def split_ids(self, prompt: str, answer: str) -> tuple[list[int], list[int]]:
        """Encodes a prompt as it is alone, and the answer that goes on from it."""
        ids, whole = self.masking.encode(prompt), self.masking.encode(prompt + answer)
        if whole[: len(ids)] == ids:
            return ids, whole[len(ids) :]
        return ids, encode_after_anchor(self.masking.encode, answer)

    def encode_whole(self, messages: Sequence[Message]) -> list[int]:
        """Returns a conversation that ends with an answer, as it is trained on."""
        return self.masking.encode(self.render(self.prepared(messages), generation_prompt=False))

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
        style, written = self.style, self.masking.text(answer)
        thinking = None if style is None or self.thinks_by_default(messages) else True
        prompt = self._switched(self.prepared(messages), thinking)[0]
        if style:
            thoughts, rest = split_thinking(answer, opened=self.has_thoughts(answer))
            opening = "" if opens_thinking(prompt) else style.open + style.padding
            written = (
                opening
                + self.closed(self.masking.text(thoughts or ""), style)
                + self.masking.text(rest)
            )
        return self.masking.encode(prompt), self.masking.encode(
            prompt + written
        ) + self.end_of_answer

    def with_tools(self, tools: Sequence[Tool]) -> Self:
        """Returns this template, offering these tools to the model."""
        offering = copy.copy(self)
        offering.tools = list(tools)
        offering.masked_tools = self.masking.value(offering.tools) or None
        return offering

    def header_length(self, role: str, gap: str) -> int:
        """Returns how much of the text between a message and the answer to it is the prompt's."""
        key = f"header after {role}"
        if key not in self._probed:
            asked = [_ASK, _CALL, _RESULT] if role == "tool" else [Message("user", MASK)]
            self._probed[key] = self._without_block(self._try(asked).rpartition(MASK)[2])
        header = self._probed[key]
        space = len(gap) - len(gap.lstrip())  # the message's own
        return space + shared_length(header.lstrip(), gap[space:]) if header.strip() else 0

    def calls_length(self, gap: str) -> int:
        """Returns how much of the text between a call's name and the next message is the call's."""
        if end := self._ends.search(gap):
            return end.start()
        if "after calls" not in self._probed:
            alone = self._try([_ASK, _CALL], generation_prompt=False).rstrip()
            answered = self._try([_ASK, _CALL, _RESULT]).partition(MASK)[0]
            self._probed["after calls"] = answered[shared_length(alone, answered) :]
        return len(gap) - shared_length(gap[::-1], self._probed["after calls"][::-1])

    def switch(self, messages: Sequence[Message], thinking: bool) -> Switch:
        """Returns how `encode` turns thinking on or off for these messages."""
        return self._switched(self.prepared(messages), thinking)[1]

    def thinks_by_default(self, messages: Sequence[Message]) -> bool:
        if self.style is None:
            return False
        messages = self.prepared(messages)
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
        tokenizer = self.tokenizer
        text = self._try([_ASK, Message("assistant", MASK)], generation_prompt=False)
        after = tokenizer.encode(text.partition(MASK)[2], special=True)
        ends = [token for token in after if token in tokenizer.end_ids]
        return (ends or sorted(tokenizer.end_ids))[:1]

    def prompt(self, messages: Sequence[Message], thinking: bool | None = None) -> str:
        """Returns the text that `encode` reads, where the spelling of a control token is that
        token."""
        return self._switched(self.prepared(messages, special=True), thinking)[0]

    def render(
        self,
        messages: Sequence[Message],
        thinking: bool | None = None,
        generation_prompt: bool = True,
    ) -> str:
        """Renders the template's own text."""
        variables: dict[str, Any] = dict(self.tokenizer.named_tokens)
        if thinking is not None:  # DeepSeek's and Granite's templates use the second name
            variables |= {"enable_thinking": thinking, "thinking": thinking}
        listed = self._as_dicts(messages)
        try:
            return self._template.render(
                messages=listed,
                add_generation_prompt=generation_prompt,
                tools=self.masked_tools,
                documents=None,
                **variables,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            uses_tools = self.tools or any(each.role == "tool" for each in messages)
            other = (
                "--chat-template swaps it." if uses_tools else "Raw mode (--raw) does without it."
            )
            cause = str(error).replace(MASK, "").rstrip(".")
            raise LmtuiError(
                f"The model's chat template refused these messages: {cause}. {other}"
            ) from None

    def _as_dicts(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """Returns messages as transformers gives them to a template."""
        uses_tools = any(each.tool_calls or each.role == "tool" for each in messages)
        form = self._call_form() if uses_tools else _CallForm()
        return [self._as_dict(each, form) for each in messages]

    def prepared(
        self, messages: Sequence[Message], special: bool = False, mark: Mark | None = None
    ) -> list[Message]:
        """Returns messages as `render` takes them. Unless `special`, their text is masked."""
        masked: Callable[[str], str] = str if special else self.masking.text

        def literal(kind: Literal["text", "call"], number: int, text: str) -> str:
            return mark(kind, number, masked(text)) if mark else masked(text)

        prepared = []
        for number, each in enumerate(messages):
            own = partial(literal, "text", number)
            calls = tuple(
                ToolCall(
                    masked(call.id),
                    literal("call", number, call.name),
                    call.arguments if special else self.masking.json(call.arguments),
                )
                for call in each.tool_calls
            )
            is_answer = each.role == "assistant"
            prepared.append(
                structs.replace(
                    each,
                    content=self._earlier_answer(each.content, own)
                    if is_answer
                    else own(each.content),
                    thinking=own(each.thinking),
                    tool_calls=calls,
                    tool_call_id=masked(each.tool_call_id),
                    name=masked(each.name),
                )
            )
        return prepared if self.has_system_role else _fold_system(prepared)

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

    def _thoughts_after(self, prompt: str, thoughts: str) -> str:
        """Returns the thinking block as the model writes it, where the template does not."""
        style = self.style
        if style is None or prompt.rstrip().endswith((style.close, style.empty.strip())):
            return ""
        if opens_thinking(prompt):
            return self.closed(thoughts.strip(), style)
        return style.open + style.padding + self.closed(thoughts.strip(), style) if thoughts else ""

    def _body(self, answer: Message) -> str:
        """Returns what the template writes for an answer's text and calls, and all after them."""
        asked, answer = Message("user", MASK), structs.replace(answer, thinking="")
        bare = self.with_tools(())  # so that the user's mask is the first
        header = self._without_block(bare.render([asked]).partition(MASK)[2])
        body = bare.render([asked, answer], generation_prompt=False).partition(MASK)[2]
        body = body[shared_length(header, body) :]
        if style := self.style:
            start, close = re.escape(style.open.strip()), re.escape(style.close)
            body = re.sub(rf"\A\s*(({start}\s*)?{close}\s*)", "", body)
        return body

    def _without_block(self, header: str) -> str:
        """Drops the thinking block that a prompt opens or closes at its end."""
        if self.style is None:
            return header
        start, close = re.escape(self.style.open.strip()), re.escape(self.style.close)
        return re.sub(rf"({start}\s*)?({close}\s*)?\Z", "", header)

    def _ended(self, written: str, answer: Message) -> str:
        """Cuts an answer after its end token, or adds that token where the template writes none."""
        if end := self._ends.search(written):
            return written[: end.end()]
        closing = self._try([_ASK, Message("assistant", MASK)], generation_prompt=False)
        if not closing.partition(MASK)[2].strip():  # as in GLM, the next role's mark ends a turn
            reply = _RESULT if answer.tool_calls else Message("user", MASK)
            last = _CALL if answer.tool_calls else Message("assistant", "hi")
            ends = self._ends.findall(self._try([_ASK, last, reply]).partition(MASK)[0])
            return written + (ends[-1] if ends else self.tokenizer.decode(self.end_of_answer))
        written = written.rstrip()
        if self.tokenizer.special_ids.intersection(self.masking.encode(written[-100:])[-1:]):
            return written
        return written + self.tokenizer.decode(self.end_of_answer)

    @property
    def ends_turns(self) -> bool:
        """Whether what the template writes after an answer, if anything, has an end token."""
        text = self._try([_ASK, Message("assistant", MASK)], generation_prompt=False)
        closing = text.partition(MASK)[2].strip()
        return not closing or bool(self._ends.search(closing))

    @cached_property
    def _ends(self) -> re.Pattern[str]:
        spellings = filter(None, (self.tokenizer.decode([each]) for each in self.tokenizer.end_ids))
        return re.compile("|".join(map(re.escape, spellings)) or "(?!)")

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

    def _as_dict(self, message: Message, form: _CallForm) -> dict[str, Any]:
        def short(name: str) -> str:
            is_kept = not form.shortens_ids or len(name) == 9
            return name if is_kept else hashlib.sha256(name.encode()).hexdigest()[:9]

        text, thoughts = message.content, message.thinking
        if message.tool_calls and text and thoughts and self.style and not self.style.inline:
            text, thoughts = "", f"{thoughts}\n\n{text}"  # gpt-oss takes only one of the two
        fields: dict[str, Any] = {"role": message.role, "content": text}
        is_parted = form.result_in_parts and message.role == "tool"
        if message.role in self._wants_parts or message.images or is_parted:
            images = [{"type": "image"} for _ in message.images]
            fields["content"] = [*images, {"type": "text", "text": text}]
        if thoughts:
            fields |= dict.fromkeys(_THOUGHT_KEYS, thoughts)
        if message.tool_calls:
            fields["tool_calls"] = [
                {"id": short(call.id), "type": "function", "function": _function(call, form)}
                for call in message.tool_calls
            ]
        if message.role == "tool":
            fields["tool_call_id"] = short(message.tool_call_id)
        if message.name:
            fields["name"] = message.name
        return fields

    def _call_form(self) -> _CallForm:
        """Finds the first form in which the template shows a call's arguments and its result."""
        if "form" not in self._probed:
            call = ToolCall("call_1", "f", json.dumps({"a": MASK}))
            asked = [_ASK, Message("assistant", "", tool_calls=(call,))]
            asked.append(structs.replace(_RESULT, tool_call_id=call.id))
            shown = {}
            for parts, short, as_text in product((False, True), repeat=3):
                self._probed["form"] = form = _CallForm(not as_text, short, parts)
                shown[form] = min(self._try(asked).count(MASK), 2)
                if shown[form] == 2:
                    break
            self._probed["form"] = max(shown, key=shown.__getitem__)
        found: _CallForm = self._probed["form"]
        return found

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
        return MASK in self._try(messages)

    def _try(self, messages: list[Message], generation_prompt: bool = True) -> str:
        """Renders a probe, with no tools. One that the template refuses gives no text."""
        try:
            return self.with_tools(()).render(messages, generation_prompt=generation_prompt)
        except LmtuiError:
            return ""


def _function(call: ToolCall, form: _CallForm) -> dict[str, Any]:
    """Returns a call's name and arguments. Arguments that are not JSON stay as they are."""
    arguments = call.arguments
    if form.parses_arguments:
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments.strip() or "{}")
    return {"name": call.name, "arguments": arguments}


def _fold_system(messages: list[Message]) -> list[Message]:
    if len(messages) < 2 or messages[0].role != "system":
        return messages
    system, first, *rest = messages
    return [structs.replace(first, content=f"{system.content}\n\n{first.content}"), *rest]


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
