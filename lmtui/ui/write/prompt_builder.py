"""Turns a message into a prompt that fits the context, and adds it to the session."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from msgspec import structs

from lmtui.host.engine import Engine
from lmtui.models.options import ModelInfo
from lmtui.sessions.branch import Branch, without_oldest
from lmtui.sessions.conversations import NewMessage, add_messages, is_left_out
from lmtui.sessions.records import Turn
from lmtui.sessions.tree import Session
from lmtui.tasks.building import FitEnd, Question, Render
from lmtui.text.attachments import AttachedFile, images_in, joined
from lmtui.text.figures import count
from lmtui.text.prompt import Conversation, Message, Prompt
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.util.clock import today
from lmtui.util.errors import LmtuiError

_LEAST_ROOM = 1 / 8
"""The share of the context under which an answer is short of room."""
_ROOM_MADE = 1 / 4
"""Dropping frees this share, so that the question does not come again at the very next message."""


class FileTooLongError(LmtuiError):
    """An attached file overflows the context."""

    def __init__(self, told: str, file: AttachedFile, ends: list[AttachedFile]) -> None:
        super().__init__(told)
        self.file, self.end = file, next(iter(ends), None)


class PromptBuilder:
    """Renders messages with the conversation so far, and drops old turns to make room."""

    def __init__(
        self, context: AppContext, engine: Engine, document: WriteState, setup: WriteSetup
    ) -> None:
        self._context, self._engine = context, engine
        self._document, self._setup = document, setup

    async def tokens_in(self, file: AttachedFile) -> int:
        if file.image:
            await self._model_for([file])
            question = Question(text="", images=(file.image,), chat=False)
            return len((await self._engine.ask(Render(question))).ids)
        prompt = await self._engine.ask(Render(Question(text=file.block, chat=False)))
        return prompt.span[1] - prompt.span[0]

    async def add_question(
        self,
        text: str,
        parent: int,
        files: Sequence[AttachedFile] = (),
        written: int = 0,
        dropped: int = 0,
        rendered: bool = False,
    ) -> None:
        """Adds a message after `parent`, with room for `written` tokens of an answer.

        At least `dropped` of the oldest turns are left out. A `rendered` text is a whole prompt,
        whose control tokens are read as tokens.
        """
        info, session = await self._model_for(files), self._document.session
        branch = Branch(session, parent)
        question = self._question(text, files, branch, info)
        if rendered:
            question = Question(text=question.text, chat=False, special_tokens=True)
        prompt, dropped = await self._fitted(question, (), branch, info, written, dropped, files)
        await self._check_fits(len(prompt.ids) + written, files, info)
        session.add_question(
            parent,
            branch.ids(),
            structs.replace(question, text=text),
            prompt,
            info,
            _left_out(branch, prompt, dropped, 1) if question.history else (),
            dropped,
            files,
            rendered,
        )
        self._tell_notes(prompt)

    async def add_entries(
        self,
        entries: Sequence[NewMessage],
        parent: int,
        written: int = 0,
        dropped: int = 0,
        is_answered: bool = True,
    ) -> None:
        """Adds messages of any role after `parent`.

        Several are added whole even if they overflow the context, so that they can be read, unless
        room is asked for the `written` tokens of an answer.
        """
        files = [file for each in entries for file in each.files]
        info, session = await self._model_for(files), self._document.session
        if not info.has_chat_template:
            raise LmtuiError(
                f"{info.short_name} has no chat template, and a conversation needs one. "
                "Choose an instruct model or a /chat-template, and then press enter."
            )
        branch, messages = Branch(session, parent), tuple(each.message for each in entries)
        question = self._chat_question(branch)
        if len(entries) == 1 or written:
            prompt, dropped = await self._fitted(
                question, messages, branch, info, written, dropped, files
            )
            await self._check_fits(len(prompt.ids) + written, files, info)
        else:
            dropped = _dropped_before(branch, info)
            prompt = await self._render(question, dropped, messages)
        add_messages(
            session,
            parent,
            entries,
            prompt,
            info,
            _left_out(branch, prompt, dropped, len(entries)),
            is_answered,
            system=question.system,
            thinking_switch=question.thinking,
            date=question.date,
            dropped=dropped,
        )
        self._tell_notes(prompt)

    async def ask_again(self, turn: Turn, written: int = 0) -> None:
        """Adds the same message as a new branch, with no more of the conversation than it had."""
        if turn.role == "user" and not turn.name:
            await self.add_question(
                turn.text, turn.parent, turn.files, written, turn.dropped, turn.rendered
            )
        else:
            entry = NewMessage(turn.as_message, turn.text, turn.files)
            await self.add_entries([entry], turn.parent, written, turn.dropped)

    async def next_question(self, text: str, files: Sequence[AttachedFile]) -> Question:
        """Returns what would be asked now: the typed message, or with none the last one again."""
        info, branch = await self._model_for(files), self._document.branch
        dropped, history = _dropped_before(branch, info), branch.history()
        if text.strip() or files or not history:
            return _without_oldest(self._question(text, files, branch, info), dropped)
        question = structs.replace(self._chat_question(branch), history=history[:-1])
        return _without_oldest(question, dropped, () if branch.answer else history[-1:], True)

    async def _fitted(
        self,
        question: Question,
        tail: tuple[Message, ...],
        branch: Branch,
        info: ModelInfo,
        written: int,
        dropped: int,
        files: Sequence[AttachedFile] = (),
    ) -> tuple[Prompt, int]:
        """Returns a prompt that leaves room for its answer, and how many turns that drops."""
        history = question.history
        dropped = max(dropped, _dropped_before(branch, info)) if history else 0
        prompt = await self._render(question, dropped, tail)
        wanted = max(min(self._setup.chosen.max_tokens, int(info.context * _LEAST_ROOM)), 1)
        cuts = [at for at in range(dropped + 1, len(history)) if history[at].role == "user"]
        if dropped < len(history) and (not tail or tail[0].role == "user"):
            cuts.append(len(history))
        if len(prompt.ids) + written + wanted > info.context and cuts:
            render = partial(self._render, question, tail=tail)
            await self._check_fits(len((await render(cuts[-1])).ids) + written, files, info)
            room = info.context - written
            dropped = await self._offer_to_drop(render, cuts, dropped, room, wanted)
            prompt = await render(dropped)
        return prompt, dropped

    def _tell_notes(self, prompt: Prompt) -> None:
        if notes := [each for each in prompt.notes if each not in self._context.warnings]:
            self._context.say(" ".join(notes), "warn")

    async def _model_for(self, files: Sequence[AttachedFile]) -> ModelInfo:
        """Returns the model. One loaded for text alone is reloaded on PyTorch for an image."""
        info, options = await self._engine.ready(), self._engine.options
        may_move = options.capabilities.takes_images and not (options.quant or options.vision)
        if images_in(files) and info.vision is False and may_move:
            return await self._engine.switch(structs.replace(options, vision=True))
        return info

    def _question(
        self, text: str, files: Sequence[AttachedFile], branch: Branch, info: ModelInfo
    ) -> Question:
        asking = self._setup.asking
        is_chat = info.has_chat_template and asking.chat is not False
        history = branch.history() if is_chat else ()
        text, date = joined(files, text), _date_of(branch.session)
        tools = asking.tools if is_chat else ()
        return structs.replace(
            asking, text=text, images=images_in(files), history=history, date=date, tools=tools
        )

    def _chat_question(self, branch: Branch) -> Question:
        """Returns the chat so far, with no new message."""
        asking, date = self._setup.asking, _date_of(branch.session)
        return structs.replace(asking, text="", chat=True, history=branch.history(), date=date)

    async def _render(
        self, question: Question, dropped: int, tail: tuple[Message, ...] = ()
    ) -> Prompt:
        return await self._engine.ask(Render(_without_oldest(question, dropped, tail, bool(tail))))

    async def _check_fits(
        self, length: int, files: Sequence[AttachedFile], info: ModelInfo
    ) -> None:
        if length <= info.context:
            return
        told = f"The prompt has {length:,} tokens, but the context holds {info.context:,}."
        if not files:
            raise LmtuiError(f"{told} Shorten it, or choose a model with a longer context.")
        largest = max(files, key=lambda file: len(file.text))
        tokens = await self.tokens_in(largest)
        room = int(info.context * (1 - _ROOM_MADE)) - (length - tokens)
        told += f" {largest.name} takes {tokens:,}: attach a part of it."
        raise FileTooLongError(told, largest, await self._engine.ask(FitEnd(largest, room)))

    async def _offer_to_drop(
        self,
        render: Callable[[int], Awaitable[Prompt]],
        cuts: Sequence[int],
        dropped: int,
        room: int,
        wanted: int,
    ) -> int:
        """Returns how many of the oldest turns the user agrees to go without."""
        target = room - max(wanted, int(room * _ROOM_MADE))
        low, high = 0, len(cuts) - 1
        while low < high:
            middle = (low + high) // 2
            if len((await render(cuts[middle])).ids) <= target:
                high = middle
            else:
                low = middle + 1
        cut = cuts[low]
        before, after = [len((await render(n)).ids) for n in (dropped, cut)]
        label = f"Drop the oldest {count(cut - dropped, 'turn')}"
        gain = f"  frees {before - after:,} tokens; they stay on screen, dimmed"
        choices = [Choice([(label, ""), (gain, "dim")], cut)]
        title = "The context is full"
        if before < room:
            title = "The context is nearly full"
            left = f"  the answer stops after {count(room - before, 'token')}"
            choices.append(Choice([("Keep them", ""), (left, "dim")], dropped))
        choices.append(Choice([("Cancel", "")], None))
        chosen: int | None = (await self._context.app.pick(Menu(title, choices, typing=False)))[0]
        if chosen is None:
            raise asyncio.CancelledError
        return chosen


def _date_of(session: Session) -> str:
    """Returns the day of a session's first chat message.

    A template that printed a later one would change every prompt from its start, and the model
    would have to read them again.
    """
    dates = (node.date for node in session.nodes.values() if isinstance(node, Turn) and node.date)
    return next(dates, today().isoformat())


def _without_oldest(
    question: Question, dropped: int, tail: tuple[Message, ...] = (), is_whole: bool = False
) -> Question:
    """Drops a question's oldest turns. If it `is_whole`, `tail` ends it, and not a typed text."""
    history = without_oldest(question.history, dropped)
    if question.system and history and history[0].role == "system":
        history = history[1:]
    if not is_whole:
        return structs.replace(question, history=history)
    return structs.replace(
        question, history=(), conversation=Conversation(messages=(*history, *tail))
    )


def _left_out(branch: Branch, prompt: Prompt, dropped: int, added: int) -> tuple[int, ...]:
    """Returns the turns of a branch that a prompt lacks. It ends with `added` new messages."""
    spans, left_out = list(prompt.spans.messages[:-added]), []
    turns = [each.turn for each in branch.conversation()]
    for at, message in reversed(list(enumerate(branch.history()))):
        is_dropped = at < dropped and message.role != "system"
        if is_dropped or (spans and is_left_out(message, spans.pop())):
            left_out.append(turns[at].id)
    return tuple(reversed(left_out))


def _dropped_before(branch: Branch, info: ModelInfo) -> int:
    """Returns how many turns are dropped already. A longer context takes them back."""
    if not branch.conversation():
        return 0
    last = branch.question
    return last.dropped if info.context <= branch.session.models[last.model].context else 0
