"""Asks an answer's question again under a variation, and leaves the user's own choices alone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.decoding.settings import Settings
from lmtui.host.engine import Engine
from lmtui.host.process import Callbacks
from lmtui.models.options import ModelOptions
from lmtui.sessions.branch import Branch, without_oldest
from lmtui.sessions.conversations import NewMessage
from lmtui.sessions.records import Turn
from lmtui.tasks.building import Question, Render
from lmtui.text.attachments import images_in, joined
from lmtui.text.prompt import Conversation
from lmtui.ui.context import AppContext
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.ui.write.prompt_builder import PromptBuilder
from lmtui.ui.write.variations import Variation
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress


class EditablePrompt(NamedTuple):
    """An answer's prompt, in the parts that can be changed."""

    asking: Question
    """The system prompt, the template, the tools and the switches."""
    turns: list[Turn]
    entries: list[NewMessage]
    """One for each turn."""
    is_exact: bool = False
    """Whether these parts, before any variation, gave the very tokens that the answer had."""
    first: int = -1
    """The place of the first message that a new branch must repeat."""

    @property
    def question(self) -> Question:
        """The whole prompt."""
        last, (_, text, files) = self.turns[-1], self.entries[-1]
        if last.rendered:
            return Question(text=joined(files, text), chat=False, special_tokens=True)
        asking = structs.replace(self.asking, date=last.date)
        if not last.chat:
            text, images = joined(files, text), images_in(files)
            return structs.replace(asking, text=text, images=images, chat=False, tools=())
        messages = without_oldest([each.message for each in self.entries], last.dropped)
        messages = tuple(each for each in messages if each.role != "system" or each.content)
        return structs.replace(asking, text="", conversation=Conversation(messages=messages))

    def under(self, variation: Variation) -> "EditablePrompt":
        asking, entries, first = self.asking, list(self.entries), self.first
        if variation.system is not None:
            if self.turns[-1].rendered:
                raise LmtuiError("This prompt was sent as rendered. Change it as the question.")
            asking = structs.replace(asking, system=variation.system)
        if variation.template:
            if asking.template is None:
                raise LmtuiError("This answer was written without the few-shot template.")
            asking = structs.replace(asking, template=variation.template)
        if edit := variation.edit:
            ids = [each.id for each in self.turns]
            first = ids.index(edit.turn) if edit.turn in ids else -1
            (message, _, files), turn = entries[first], self.turns[first]
            content, task = joined(files, edit.text), asking.template
            if task and turn.chat and turn.role == "user" and (turn.template or first == -1):
                content = task.user_turn(task.row_from(content))
            entries[first] = NewMessage(structs.replace(message, content=content), edit.text, files)
        return self._replace(asking=asking, entries=entries, first=first)


class Rivals:
    """Gives the prompt, the model and the writer of another answer to the same question."""

    def __init__(self, context: AppContext, document: WriteState, setup: WriteSetup) -> None:
        self._context, self._document, self._setup = context, document, setup
        self._second_engine: Engine | None = None
        """The second model, for as long as it writes."""

    @property
    def progress(self) -> Progress | None:
        return self._second_engine.progress if self._second_engine else None

    async def asked(self, branch: Branch) -> EditablePrompt:
        """Takes apart the prompt of a branch's answer. A session keeps only a template's name."""
        assert branch.answer is not None
        session, engine, like = branch.session, self._context.engine, replace(self._setup)
        like.ask_like(branch)
        before = Branch(session, branch.answer.turn.parent)
        passages = before.conversation() or before.passages[-1:]
        entries = [NewMessage.again(session, each) for each in passages]
        templated = EditablePrompt(like.asking, [each.turn for each in passages], entries)
        plain = templated._replace(asking=structs.replace(like.asking, template=None))
        question, task = branch.question, like.asking.template
        if question.template and (question.template, question.shots) != (
            (task.name, len(task.examples)) if task else None
        ):
            raise LmtuiError("The few-shot template has changed since that answer. Send it again.")
        ways = [templated] if question.template else [plain, templated]
        if branch.model.shares_ids_with(await engine.ready()):
            ids = Branch(session, branch.answer.turn.id).ids()
            for way in ways:
                if (await engine.ask(Render(way.question))).ids == ids:
                    return way._replace(is_exact=True)
        return ways[0]

    async def ask(self, engine: Engine, asked: EditablePrompt, written: int = 0) -> None:
        """Adds the prompt as a new branch, with room for `written` tokens of an answer."""
        setup = replace(self._setup, asking=asked.asking)
        prompts = PromptBuilder(self._context, engine, self._document, setup)
        last, parent = asked.turns[-1], asked.turns[asked.first].parent
        entries = asked.entries[asked.first :]
        if len(entries) == 1 and last.role == "user" and not last.name:
            _, text, files = entries[0]
            await prompts.add_question(text, parent, files, written, last.dropped, last.rendered)
        else:
            entries = [e for e in entries if e.message.role != "system" or e.message.content]
            await prompts.add_entries(entries, parent, max(written, 1), last.dropped)

    def writer(self, engine: Engine, settings: Settings, intervention: Intervention) -> Writer:
        setup, idle = replace(self._setup, chosen=settings), WorkerGroup(self._context)
        return Writer(self._context, engine, self._document, setup, idle, intervention)

    @asynccontextmanager
    async def engine(self, options: ModelOptions | None) -> AsyncIterator[Engine]:
        """Lends the engine for these options. Another model gets its own process, and the GPU."""
        context = self._context
        if options is None or options == context.engine.options:
            yield context.engine
            return
        info = context.engine.info
        if info and info.device.startswith(("cuda", "mps")) and options.capabilities.uses_gpu:
            await context.engine.release()
        callbacks = Callbacks(context.app.changed, context.warn, context.app.release_input)
        self._second_engine = engine = Engine(options, callbacks)
        try:
            yield engine
        finally:
            self._second_engine = None
            await asyncio.shield(engine.release())
