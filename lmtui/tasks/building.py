"""From what a person asks to the ids that the model gets: raw or chat, with or without shots."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from lmtui.data.conversations import parse_conversation, parse_tools, read_conversation, read_tools
from lmtui.decoding.settings import Settings
from lmtui.jobs import Job, LoadedModel
from lmtui.tasks.task import Row, Task
from lmtui.tasks.task_file import load_task, with_shots
from lmtui.text.attachments import AttachedFile, attached_files, end_that_fits, joined
from lmtui.text.call_formats import call_format
from lmtui.text.images import ImageFile, ImageSource, Placeholders, check_count, read_images
from lmtui.text.prompt import MAX_PROMPT_CHARACTERS, Conversation, Message, Prompt, Tool
from lmtui.text.rendered import rendered_marks
from lmtui.text.spans import left_out, locate
from lmtui.text.template_files import read_chat_template
from lmtui.text.tokenizer import Tokenizer, common_prefix
from lmtui.util.arguments import check_type, checks_arguments
from lmtui.util.clock import frozen_date
from lmtui.util.errors import LmtuiError, showing_warnings, warn

Messages = Conversation | str | Path | Mapping[str, Any] | Sequence[Message | Mapping[str, Any]]
"""A conversation, a file that holds one, a request, or a list of messages."""
Tools = str | Path | Sequence[Tool]


class Question(Struct, frozen=True, kw_only=True):
    text: str
    history: tuple[Message, ...] = ()
    system: str = ""
    chat: bool | None = None
    """By default, chat where the model has a chat template."""
    template: Task | None = None
    special_tokens: bool = False
    """Whether the spelling of a control token is that token, and not text."""
    thinking: bool | None = None
    """Whether a reasoning model thinks first. By default, as its chat template has it."""
    images: tuple[ImageFile, ...] = ()
    """They come before the text."""
    date: str = ""
    """The day that a chat template prints, as YYYY-MM-DD. By default, today."""
    conversation: Conversation | None = None
    """The whole prompt. Text or images beside it are one more message from the user, and `system`
    takes the place of its system message."""
    tools: tuple[Tool, ...] = ()
    """They take the place of the conversation's."""
    chat_template: str = ""
    """Jinja source that takes the place of the model's template."""

    @property
    def whole(self) -> Conversation:
        """All that a chat is asked, as one conversation."""
        given = self.conversation or Conversation(messages=())
        task = self.template.with_checked_examples() if self.template else None
        start, earlier = opening(task, task.examples if task else [], self.system), given.messages
        if earlier and earlier[0].role == "system":
            is_replaced = start and start[0].role == "system"
            start, earlier = start if is_replaced else [earlier[0], *start], earlier[1:]
        messages = [*start, *earlier, *self.history]
        if self.text or self.images or self.conversation is None:
            text = task.user_turn(task.row_from(self.text)) if task else self.text
            messages.append(Message("user", text, self.images))
        thinking = given.thinking if self.thinking is None else self.thinking
        tools = self.tools or given.tools
        return structs.replace(given, messages=tuple(messages), tools=tools, thinking=thinking)

    @property
    def all_images(self) -> tuple[ImageFile, ...]:
        """With those of the earlier messages."""
        earlier = (*(self.conversation.messages if self.conversation else ()), *self.history)
        return (*(image for each in earlier for image in each.images), *self.images)


class Render(Job[Prompt], frozen=True):
    """Builds the exact prompt for a question."""

    question: Question

    def run(self, model: LoadedModel) -> Iterator[Prompt]:
        yield render(model, self.question)


class RenderBothWays(Job[list[list[bytes]]], frozen=True):
    """Gives a prompt's pieces under the model's own chat template, and under the one in use.

    The first has none if the model has no template, or if that refuses the messages.
    """

    question: Question

    def run(self, model: LoadedModel) -> Iterator[list[list[bytes]]]:
        before: list[bytes] = []
        if own := model.tokenizer.own_chat_template:
            with suppress(LmtuiError), showing_warnings(lambda text: None):
                before = render(model, structs.replace(self.question, chat_template=own)).pieces
        yield [before, render(model, self.question).pieces]


class FitEnd(Job[list[AttachedFile]], frozen=True):
    """Gives the most lines from a file's end that fit into some tokens, if any do."""

    file: AttachedFile
    room: int

    def run(self, model: LoadedModel) -> Iterator[list[AttachedFile]]:
        encode = model.tokenizer.encode
        end = end_that_fits(self.file, lambda part: len(encode(part.block)) <= self.room)
        yield [end] if end else []


class FindMarks(Job[list[str]], frozen=True):
    """Finds the control tokens of a text that is an already rendered prompt."""

    text: str

    def run(self, model: LoadedModel) -> Iterator[list[str]]:
        yield rendered_marks(model.tokenizer, self.text)


def render(model: LoadedModel, question: Question) -> Prompt:
    """Builds the exact prompt that this model gets for a question."""
    vision = None
    if question.all_images:
        from lmtui.backends.vision import needs_pytorch

        if model.info.capabilities.is_remote:
            raise LmtuiError(needs_pytorch(model.info.capabilities.title))
        vision = model.local.backend.require_vision()
    prompt = build_prompt(model.tokenizer, question, vision)
    return structs.replace(prompt, vocabulary=model.info.vocabulary_key)


@checks_arguments
def read_question(
    text: str = "",
    *,
    messages: Messages | None = None,
    tools: Tools = (),
    chat_template: str | Path | None = None,
    history: Sequence[Message] = (),
    system: str = "",
    chat: bool | None = None,
    template: Task | str | Path | None = None,
    shots: int | None = None,
    special_tokens: bool = False,
    thinking: bool | None = None,
    files: Sequence[str | Path | AttachedFile] = (),
    images: ImageSource | Sequence[ImageSource] = (),
) -> Question:
    """Builds a question from the keywords of `Model.prompt`, and reads the files they name."""
    for message in (history := tuple(history)):
        check_type("Each message of history", message, Message)
    task = load_task(template) if isinstance(template, str | Path) else template
    return Question(
        text=joined(attached_files(files, len(text)), text),
        history=history,
        system=system,
        chat=chat,
        template=task and with_shots(task, shots),
        special_tokens=special_tokens,
        thinking=thinking,
        images=read_images(images),
        conversation=None if messages is None else _read_messages(messages),
        tools=read_tools(tools) if isinstance(tools, str | Path) else parse_tools(list(tools)),
        chat_template=read_chat_template(chat_template) if chat_template else "",
    )


def _read_messages(messages: Messages) -> Conversation:
    if isinstance(messages, str | Path):
        return read_conversation(messages)
    return parse_conversation(messages, "messages", folder=Path())


def requested_settings(
    request: Prompt | Conversation | None, given: Settings | None = None
) -> Settings:
    """Returns the settings that a request asks for, under those that `given` changes."""
    if request is None:
        return given or Settings()
    asked = {"tool_choice": request.tool_choice} | request.settings
    return Settings().replace(**asked | (given.changed() if given else {}))


def split_keywords(keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns those that `read_question` takes, and the rest."""
    names = inspect.signature(read_question).parameters.keys() - {"text"}
    asked = {name: value for name, value in keywords.items() if name in names}
    return asked, {name: value for name, value in keywords.items() if name not in names}


def build_prompt(
    tokenizer: Tokenizer, question: Question, vision: Placeholders | None = None
) -> Prompt:
    """Builds a question's prompt. A question with images needs the model's `vision`."""
    _check(question.text, question.system, *(each.content for each in question.history))
    if question.chat_template:
        tokenizer = tokenizer.with_chat_template(question.chat_template)
    needs_chat = question.conversation is not None or bool(question.tools)
    if needs_chat and question.chat is False:
        raise LmtuiError("Messages and tools go through the chat template. Leave raw mode.")
    if needs_chat and tokenizer.chat_template is None:
        raise LmtuiError(
            "Messages and tools need a chat template, and this model has none. "
            "Use an instruct model, or give --chat-template."
        )
    if question.template:
        question.template.check_direct("A template")
    chat = use_chat(tokenizer, needs_chat or question.chat, question.template)
    images = question.all_images if chat else question.images
    check_count(len(images))
    if images and vision is None:
        raise LmtuiError("Images cannot go into this prompt.")
    with frozen_date(question.date):
        build = _chat_prompt if chat else _raw_prompt
        return build(tokenizer, question, vision if images else None)


def _raw_prompt(tokenizer: Tokenizer, question: Question, vision: Placeholders | None) -> Prompt:
    task = question.template.with_checked_examples() if question.template else None
    message = task.query(task.row_from(question.text)) if task else question.text
    special, images = question.special_tokens, question.images

    def encode(text: str) -> list[int]:
        whole = preamble(task, task.examples if task else [], question.system) + text
        if vision:
            shown = encode_raw(tokenizer, "".join(map(vision.expansion, images)), special=True)
            return shown + tokenizer.encode(whole, special=special)
        return encode_raw(tokenizer, whole, special)

    ids = encode(message)
    return Prompt(
        ids=ids,
        pieces=[tokenizer.piece(token) for token in ids],
        message=message,
        span=_span(ids, encode),
        chat=False,
        turn=sum(each.role == "assistant" for each in question.history),
        stop=stop_strings(task) if task else (),
        notes=tuple(_raw_notes(tokenizer, message, question.thinking)),
        images=images,
    )


def _chat_prompt(tokenizer: Tokenizer, question: Question, vision: Placeholders | None) -> Prompt:
    conversation, special = question.whole, question.special_tokens
    thinking = conversation.thinking
    _check(*_texts(conversation))
    template = tokenizer.chat.with_tools(conversation.tools)
    messages = _unspaced(tokenizer, conversation.messages)
    last = messages.pop() if messages and messages[-1].role == "assistant" else None
    if not messages:
        raise LmtuiError("The conversation has no message to answer. Add one from the user.")

    def encode(asked: list[Message]) -> list[int]:
        return template.encode(asked, special=special, thinking=thinking, vision=vision)

    if last:
        thinking = template.thinking_for(last, thinking)
        ids, answer = template.encode_answer(
            messages, last, special=special, thinking=thinking, vision=vision
        )
    else:
        ids, answer = encode(messages), []
    spans, lost = locate(template, messages, ids, special=special, thinking=thinking, vision=vision)
    *before, newest = messages
    span = spans.messages[-1]
    if question.conversation is None:  # with the white space around it, and even if it is empty
        span = _span(ids, lambda text: encode([*before, structs.replace(newest, content=text)]))
        spans = structs.replace(spans, messages=(*spans.messages[:-1], span))
    if last:
        own = (len(ids), len(ids) + len(answer) - 1)
        spans = structs.replace(spans, messages=(*spans.messages, own))
        lost = left_out(template, [*messages, last])
    for note in lost:
        warn(note)
    earlier = question.conversation.messages if question.conversation else ()
    answers = sum(each.role == "assistant" for each in (*earlier, *question.history))
    return Prompt(
        ids=ids,
        pieces=[tokenizer.piece(token) for token in ids],
        message=conversation.messages[len(before)].content,
        span=span,
        chat=True,
        turn=answers - bool(last),
        stop=question.template.stop if question.template else (),
        notes=(*_chat_notes(tokenizer, messages, conversation.thinking), *lost),
        warnings=tuple(lost),
        images=question.all_images,
        spans=spans,
        answer=answer,
        tools=conversation.tools,
        tool_choice=conversation.tool_choice,
        settings=conversation.settings,
        chat_template=question.chat_template or "",
        call_format=call_format(tokenizer.chat_template),
    )


def _texts(conversation: Conversation) -> Iterator[str]:
    if conversation.tools:
        yield json.dumps(conversation.tools, ensure_ascii=False, default=str)
    for each in conversation.messages:
        yield from (each.content, each.thinking, each.name, each.tool_call_id)
        for call in each.tool_calls:
            yield from structs.astuple(call)


def _chat_notes(
    tokenizer: Tokenizer, messages: list[Message], thinking: bool | None
) -> Iterator[str]:
    if messages[0].role == "system" and not tokenizer.chat.has_system_role:
        yield "This chat template has no system role, so that text opens the first message."
    if thinking is None:
        return
    switch = tokenizer.chat.switch(messages, thinking)
    if switch == "none":
        yield "This chat template has no thinking switch, so the model answers as it always does."
    elif switch == "prefill":
        block = "an open" if thinking else "an empty"
        yield f"This chat template has no thinking switch, so the answer starts with {block} block."


def _raw_notes(tokenizer: Tokenizer, message: str, thinking: bool | None) -> Iterator[str]:
    if message.endswith(" ") and tokenizer.joins_spaces:
        yield "The prompt ends in a space. Words carry their own, so this misleads the model."
    if thinking is not None:
        yield "A raw prompt has no thinking switch: that belongs to a chat template."


def use_chat(tokenizer: Tokenizer, wanted: bool | None, task: Task | None = None) -> bool:
    """Whether a prompt goes through the chat template: as asked, or as task and model have it."""
    if task and wanted and not task.has_question:
        raise LmtuiError(
            f"The task '{task.name}' scores running text, which has no turns for a chat template. "
            "Use raw mode."
        )
    if task and wanted is None and (task.raw or not task.has_question):
        return False
    if wanted and tokenizer.chat_template is None:
        raise LmtuiError("This model has no chat template. Use raw mode, or an instruct model.")
    return tokenizer.chat_template is not None if wanted is None else wanted


def with_system(task: Task, system: str, chat: bool) -> Task:
    """Returns a task whose instruction begins with the system prompt, as `build_prompt` puts it."""
    between = "\n\n" if chat else task.separator
    return structs.replace(task, instruction=between.join(filter(None, (system, task.instruction))))


def check_system(system: object) -> None:
    if not isinstance(system, str):
        raise LmtuiError(f"system must be text, not {system!r}.")
    _check(system)


def preamble(task: Task | None, shots: Sequence[Row], system: str = "") -> str:
    """Returns all that comes before the query in a raw prompt."""
    if task is None:
        return f"{system}\n\n" if system else ""
    parts = [system, task.instruction, *map(task.shot, shots)]
    return "".join(part + task.separator for part in parts if part)


def opening(task: Task | None, shots: Sequence[Row], system: str = "") -> list[Message]:
    """Returns all that comes before the conversation in a chat: the system message, and shots as
    turns.
    """
    system = "\n\n".join(filter(None, (system, task.instruction if task else "")))
    messages = [Message("system", system)] if system else []
    for row in shots:
        assert task is not None
        messages += [Message("user", task.user_turn(row)), Message("assistant", task.response(row))]
    return messages


def encode_raw(tokenizer: Tokenizer, text: str, special: bool = False) -> list[int]:
    ids = tokenizer.encode(text, special=special)
    if ids[:1] != tokenizer.start_ids[:1]:  # typed already, it must not come twice
        ids = tokenizer.start_ids + ids
    if not ids and tokenizer.bos_id is not None:
        return [tokenizer.bos_id]
    return ids


def encode_chat(
    tokenizer: Tokenizer,
    messages: list[Message],
    special: bool = False,
    thinking: bool | None = None,
    prefill: str = "",
) -> list[int]:
    return tokenizer.chat.encode(
        _unspaced(tokenizer, messages), special=special, thinking=thinking, prefill=prefill
    )


def _unspaced(tokenizer: Tokenizer, messages: Sequence[Message]) -> list[Message]:
    """Under SentencePiece an answer begins with a space, which the template adds again."""
    if not tokenizer.adds_space:
        return list(messages)
    return [structs.replace(each, content=each.content.removeprefix(" ")) for each in messages]


def stop_strings(task: Task) -> tuple[str, ...]:
    """Returns what ends an answer in a raw prompt: the earliest mark that no answer in the prompt
    holds.

    That is the end of its line, the end of the example, or the heading of the next query. A
    model that is to reason, or to write around its answer, and is shown none gets the last. A
    task's own `stop` takes the place of them all.
    """
    if task.stop:
        return task.stop
    ending, heading = task.ending, _heading_line(task)
    shown = [*worked_answers(task), *map(task.response, task.examples)]
    is_free = not shown and bool(task.extract or task.reasoning)
    shown.append(task.lead_in)
    if "\n" not in ending:
        return (ending,) if ending else ()
    if not is_free and not any("\n" in answer for answer in shown):
        return (ending[: ending.index("\n") + 1],)
    if heading and (is_free or any(ending in answer for answer in shown)):
        return ("\n" + heading,)
    return (ending,)


def worked_answers(task: Task) -> list[str]:
    """Returns the answers of examples that are written out before the query, in the query's own
    form.

    Published prompts, such as BIG-Bench-Hard's, come as one text with their shots in it.
    """
    heading, cue = _heading_line(task), task.cue
    if not cue.strip() or not task.separator or not (heading or "\n" in cue):
        return []
    text = f"\n{task.instruction}{task.separator}{task.heading}"
    blocks = text.split("\n" + heading)[1:] if heading else text.split(task.separator)
    answers = [block.partition(cue)[2] for block in blocks if cue in block]
    if answers:  # more of the instruction may follow the last
        answers[-1] = answers[-1].partition(task.separator)[0]
    return [answer.rstrip().removesuffix(task.ending.rstrip()) for answer in answers]


def _heading_line(task: Task) -> str:
    """Returns the words that begin each query, without any examples that are written out before
    them.
    """
    own = task.heading.rstrip().rpartition(task.separator or "\n")[2]
    return own.strip().partition("\n")[0]


def _span(ids: list[int], encode: Callable[[str], list[int]]) -> tuple[int, int]:
    """Returns where the message stands.

    The message is the stretch of `ids` that changes when other text takes its place.
    """
    others = [encode("A"), encode("0")]
    start = min(common_prefix(ids, other) for other in others)
    after = min(common_prefix(ids[start:][::-1], other[start:][::-1]) for other in others)
    return start, len(ids) - after


def _check(*texts: str) -> None:
    if (length := sum(map(len, texts))) > MAX_PROMPT_CHARACTERS:
        raise LmtuiError(
            f"The prompt has {length:,} characters, and the limit is {MAX_PROMPT_CHARACTERS:,}. "
            "Shorten it."
        )
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise LmtuiError("The prompt holds bytes that are not UTF-8. Convert it first.") from None
