"""Turns a message into a prompt that fits the context, and adds it to the session."""

import asyncio
from collections.abc import Sequence

from msgspec import structs

from lmtui.host.engine import Engine
from lmtui.models.options import ModelInfo
from lmtui.sessions.branch import Branch
from lmtui.sessions.records import Turn
from lmtui.sessions.tree import Session
from lmtui.tasks.building import FindLeftOut, Question, Render
from lmtui.text.attachments import AttachedFile, images_in, joined
from lmtui.text.figures import count
from lmtui.text.prompt import Prompt
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.util.clock import today
from lmtui.util.errors import LmtuiError

_LEAST_ROOM = 1 / 8
"""The share of the context under which an answer is short of room."""
_ROOM_MADE = 1 / 4
"""Dropping frees this share, so that the question does not come again at the very next message."""


class PromptBuilder:
    """Renders messages with the conversation so far, and drops old turns to make room."""

    def __init__(
        self, context: AppContext, engine: Engine, document: WriteState, setup: WriteSetup
    ) -> None:
        self._context, self._engine = context, engine
        self._document, self._setup = document, setup

    async def preview(self, text: str, files: Sequence[AttachedFile]) -> Prompt:
        """Returns the prompt that a message would make now."""
        info, branch = await self._model_for(files), self._document.branch
        question = self._question(text, files, branch, info)
        return await self._render(question, _dropped_before(branch, info))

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
    ) -> None:
        """Adds a message after `parent`, with room for `written` tokens of an answer.

        At least `dropped` of the oldest turns are left out.
        """
        info, session = await self._model_for(files), self._document.session
        branch = Branch(session, parent)
        question = self._question(text, files, branch, info)
        dropped = max(dropped, _dropped_before(branch, info)) if question.history else 0
        prompt = await self._render(question, dropped)
        wanted = max(min(self._setup.chosen.max_tokens, int(info.context * _LEAST_ROOM)), 1)
        if len(prompt.ids) + written + wanted > info.context and dropped < len(question.history):
            alone = await self._render(question, len(question.history))
            await self._check_fits(len(alone.ids) + written, files, info)
            dropped = await self._offer_to_drop(question, dropped, info.context - written, wanted)
            prompt = await self._render(question, dropped)
        await self._check_fits(len(prompt.ids) + written, files, info)
        places = list(range(dropped))
        if (sent := _without_oldest(question, dropped)).history:
            places += [dropped + at for at in await self._engine.ask(FindLeftOut(sent))]
        conversation = branch.conversation()
        left_out = tuple(conversation[at].turn.id for at in places)
        typed = structs.replace(question, text=text)
        session.add_question(parent, branch.ids(), typed, prompt, info, left_out, dropped, files)
        if prompt.notes:
            self._context.say(" ".join(prompt.notes), "warn")

    async def ask_again(self, turn: Turn, written: int = 0) -> None:
        """Adds the same message as a new branch, with no more of the conversation than it had."""
        await self.add_question(turn.text, turn.parent, turn.files, written, turn.dropped)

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
        return structs.replace(
            asking, text=text, images=images_in(files), history=history, date=date
        )

    async def _render(self, question: Question, dropped: int) -> Prompt:
        return await self._engine.ask(Render(_without_oldest(question, dropped)))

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
        raise LmtuiError(f"{told} {largest.name} takes {tokens:,}: attach a part of it.")

    async def _offer_to_drop(self, question: Question, dropped: int, room: int, wanted: int) -> int:
        """Returns how many of the oldest turns the user agrees to go without."""
        history, target = question.history, room - max(wanted, int(room * _ROOM_MADE))
        cuts = [at for at in range(dropped + 1, len(history)) if history[at].role == "user"]
        cuts.append(len(history))
        low, high = 0, len(cuts) - 1
        while low < high:
            middle = (low + high) // 2
            if len((await self._render(question, cuts[middle])).ids) <= target:
                high = middle
            else:
                low = middle + 1
        cut = cuts[low]
        before, after = [len((await self._render(question, n)).ids) for n in (dropped, cut)]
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


def _without_oldest(question: Question, dropped: int) -> Question:
    return structs.replace(question, history=question.history[dropped:])


def _dropped_before(branch: Branch, info: ModelInfo) -> int:
    """Returns how many turns are dropped already. A longer context takes them back."""
    if not branch.conversation():
        return 0
    last = branch.question
    return last.dropped if info.context <= branch.session.models[last.model].context else 0
