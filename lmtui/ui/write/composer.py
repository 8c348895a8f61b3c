"""Sending a message, with its files. One that never reaches the session goes back to the field."""

from collections.abc import Sequence
from functools import partial

from lmtui.sessions.records import ROOT, Turn
from lmtui.text.attachments import AttachedFile, mentions, unknown_paths
from lmtui.ui.context import AppContext, Work
from lmtui.ui.write.document import WriteState
from lmtui.ui.write.prompter import Prompter
from lmtui.ui.write.setup import WriteSetup, random_seed
from lmtui.ui.write.tray import Tray
from lmtui.ui.write.unsent import Unsent
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError, shortened


class Composer:
    def __init__(
        self,
        context: AppContext,
        document: WriteState,
        setup: WriteSetup,
        writer: Writer,
        prompter: Prompter,
        tray: Tray,
    ) -> None:
        self._context, self._document, self._setup, self._writer = context, document, setup, writer
        self._unsent = Unsent(context.store)
        self._prompter, self._tray = prompter, tray

    def has_message(self, text: str) -> bool:
        return bool(text.strip() or self._tray.held)

    def edited(self, text: str) -> None:
        self._unsent.type(text)
        self._tray.typed(text)

    def take_returned(self, typed: str) -> str | None:
        return self._unsent.take_returned(typed)

    def price_returned(self) -> None:
        """The files that a returning message mentions go back into the tray."""
        self._tray.typed(self._unsent.returning)

    def send(self, text: str, then: Work | None = None) -> None:
        """What is in the field. With nothing there, the answer goes on."""
        head = self._document.session.head
        if self.has_message(text):
            files = self._tray.files_for(text, self._tray.held)
            for name in unknown_paths(text, [file.name for file in files])[:1]:
                self._context.warn(f"No file is named {shortened(name)}, so it was sent as text.")
            self.ask(text, head, files=files, then=then)
        elif head != ROOT and not self._writer.is_running:
            self._writer.go_on()
        self.edited("")

    def ask(
        self,
        text: str,
        parent: int,
        limit: int | None = None,
        *,
        files: Sequence[AttachedFile] = (),
        typed: bool = True,
        then: Work | None = None,
        editing: Turn | None = None,
    ) -> None:
        """`then` writes the answer, in place of the usual way.

        An edit of a message keeps its answer's seed, so that only the edit tells.
        """
        is_waiting, answer = typed, then or partial(self._writer.write, limit)

        async def work() -> None:
            nonlocal is_waiting
            await self._prompter.add_question(text, parent, files)
            self._tray.release(files)
            if is_waiting:
                is_waiting = False
                self._unsent.finish_sending(text, arrived=True)
            await answer()

        def give_back(task: object) -> None:
            if is_waiting:
                self._unsent.finish_sending(text, arrived=False)
                self.price_returned()

        seed = self._document.branch.seed_after(editing) if editing else None
        self._setup.seed = random_seed() if seed is None else seed
        if typed:
            self._unsent.start_sending(text)
        self._writer.begin(work).add_done_callback(give_back)

    async def edit(self, turn: Turn) -> None:
        """It keeps its files as they were then, but for one whose `@path` is deleted."""
        hint = "The old one stays, as a branch."
        text = await self._context.app.ask("Edit the message", turn.text, hint)
        names = [file.name for file in turn.files]
        deleted = set(mentions(turn.text, names)) - set(mentions(text, names))
        kept = [file for file in turn.files if file.name not in deleted]
        while True:
            try:
                files = self._tray.files_for(text, kept)
                break
            except LmtuiError as error:
                text = await self._context.app.ask("Edit the message", text, str(error))
        self.ask(text, turn.parent, files=files, editing=turn)

    def regenerate(self) -> None:
        branch = self._document.branch
        if branch.answer is None:
            raise LmtuiError("There is no answer to write again. Send a message first.")
        self._setup.next_seed()
        question, asking = branch.question, self._setup.asking
        is_same = (question.system, question.thinking_switch) == (asking.system, asking.thinking)
        if question.chat and not is_same:  # both are part of the prompt
            self.ask(question.text, question.parent, files=question.files, typed=False)
            return
        branch.session.move_to(branch.answer.turn.id)
        self._writer.go_on()
