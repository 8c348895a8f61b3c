"""Sends a message with its files. One that never reaches the session goes back to the field."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from lmtui.sessions.records import ROOT, Turn
from lmtui.text.attachments import AttachedFile, mentions, unknown_paths
from lmtui.ui.context import AppContext, Work
from lmtui.ui.state import StateStore
from lmtui.ui.write.document import WriteSetup, WriteState, random_seed
from lmtui.ui.write.tray import Tray
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError, shortened


class _Texts(Struct, frozen=True, omit_defaults=True):
    """The stored form of `Drafts`."""

    typed: str = ""
    sending: tuple[str, ...] = ()

    def merged(self, older: "_Texts") -> "_Texts":
        """Adds the texts that another instance left, so that they return to the field too."""
        texts = dict.fromkeys((*older.sending, older.typed, *self.sending))
        return _Texts(self.typed, tuple(each for each in texts if each and each != self.typed))


class Drafts:
    """Stores the text that is typed but in no session yet, so that a crash loses none."""

    def __init__(self, store: StateStore) -> None:
        self._stored = store.persist("message", _Texts, _Texts())
        self._typed = ""
        """The field's text."""
        self._sending = ""
        """A message that has left the field, and waits for the model to load or to be free."""
        self._returned = list(filter(None, (*self._stored.value.sending, self._stored.value.typed)))
        """Messages on their way back to the field."""

    def type(self, text: str) -> None:
        self._typed = text
        self._store()

    def set_sending(self, text: str) -> None:
        self._sending = text
        self._store()

    def cancel_sending(self) -> None:
        """Sends the waiting message, if there is one, back to the field."""
        if self._sending:
            self._returned.append(self._sending)
            self.set_sending("")

    def take_returned(self, typed: str) -> str | None:
        """Returns the field's new text if a message has come back: that, then what was typed."""
        if not self._returned:
            return None
        self._typed, self._returned = "\n".join(filter(None, (*self._returned, typed))), []
        self._store()
        return self._typed

    def _store(self) -> None:
        sending = tuple(filter(None, (*self._returned, self._sending)))
        self._stored.set(_Texts(self._typed, sending))


class Composer:
    """Sends, edits and retries the user's messages."""

    def __init__(
        self,
        context: AppContext,
        document: WriteState,
        setup: WriteSetup,
        writer: Writer,
        tray: Tray,
    ) -> None:
        self._context, self._document, self._setup, self._writer = context, document, setup, writer
        self._drafts = Drafts(context.store)
        self._tray = tray

    def has_message(self, text: str) -> bool:
        return bool(text.strip() or self._tray.held)

    def edited(self, text: str) -> None:
        self._drafts.type(text)
        self._tray.typed(text)

    def take_returned(self, typed: str) -> str | None:
        """Returns the field's new text, if sending a message has failed or was cancelled."""
        if self._writer.label is not self:
            self._drafts.cancel_sending()
        if (text := self._drafts.take_returned(typed)) is not None:
            self._tray.typed(text)
        return text

    def send(self, text: str, then: Work | None = None) -> None:
        """Sends the field's text. With nothing there, it continues the answer."""
        head = self._document.session.head
        if self.has_message(text):
            files = self._tray.files_for(text, self._tray.held)
            for name in unknown_paths(text, [file.name for file in files])[:1]:
                self._context.warn(f"No file is named {shortened(name)}, so it was sent as text.")
            self.ask(text, head, files=files, then=then)
        elif head != ROOT and not self._writer.is_running:
            self._writer.resume()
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
        """Adds a message after `parent`, and writes its answer, or runs `then` to do so.

        An edit of a message keeps its answer's seed, so that only the edit tells.
        """
        answer = then or partial(self._writer.write, limit)

        async def work() -> None:
            await self._writer.prompts.add_question(text, parent, files)
            self._tray.release(files)
            self._drafts.set_sending("")
            await answer()

        seed = self._document.branch.seed_after(editing) if editing else None
        self._setup.seed = random_seed() if seed is None else seed
        self._drafts.cancel_sending()
        if typed:
            self._drafts.set_sending(text)
        self._writer.begin(work, label=self)

    async def edit(self, turn: Turn) -> None:
        """Asks for a message's new text, and sends that as a new branch.

        It keeps its files as they were then, but for one whose `@path` is deleted.
        """
        names = [file.name for file in turn.files]

        def with_files(text: str) -> tuple[str, list[AttachedFile]]:
            deleted = set(mentions(turn.text, names)) - set(mentions(text, names))
            kept = [file for file in turn.files if file.name not in deleted]
            return text, self._tray.files_for(text, kept)

        text, files = await self._context.ask_until_valid(
            "Edit the message", with_files, turn.text, "The old one stays, as a branch."
        )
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
        self._writer.resume()
