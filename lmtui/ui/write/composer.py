"""Sends a message with its files. One that never reaches the session goes back to the field."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from msgspec import Struct, structs

from lmtui.sessions.conversations import NewMessage
from lmtui.sessions.records import ROOT, Turn
from lmtui.sessions.tree import Session
from lmtui.tasks.building import FindMarks
from lmtui.text.attachments import AttachedFile, images_in, joined, mentions, unknown_paths
from lmtui.text.figures import count
from lmtui.text.openai_form import as_openai
from lmtui.text.prompt import Message
from lmtui.ui.context import AppContext, Choice, Menu, Work
from lmtui.ui.state import StateStore
from lmtui.ui.write.document import WriteSetup, WriteState, random_seed
from lmtui.ui.write.prompt_builder import FileTooLongError
from lmtui.ui.write.tray import Tray
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError, shortened

_EXAMPLE = "Why is the sky blue?"
_EDITED = {
    "system": "the system prompt",
    "user": "the message",
    "assistant": "the answer",
    "tool": "the tool's result",
}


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
        self._unsent: tuple[Session, int, Work] | None = None
        """Messages that were not added to a session at this head, and the work that adds them."""

    @property
    def example(self) -> str:
        """What Enter sends in an empty session. A template has inputs of its own, so gets none."""
        return "" if self._setup.asking.template else _EXAMPLE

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

    def send(self, text: str, then: Work | None = None, as_user: bool = False) -> None:
        """Sends the field's text: as a tool's result, if a call waits for one.

        With nothing there, it continues the answer, tries again to add what was refused, or in an
        empty session sends the example.
        """
        head = self._document.session.head
        if self.has_message(text):
            files = self._tray.files_for(text, self._tray.held)
            self.warn_of_unknown_paths(text, files)
            if self._document.open_calls and not as_user:
                self._send_result(text, files, then)
            else:
                self.ask(text, head, files=files, then=then)
        elif self._writer.is_running:
            pass
        elif self._unsent and self._unsent[:2] == (self._document.session, head):
            self._writer.begin(self._unsent[2])
        elif head != ROOT:
            self._writer.resume()
        elif self.example and then is None:
            self.ask(self.example, ROOT, typed=False)
        self.edited("")

    def warn_of_unknown_paths(self, text: str, files: Sequence[AttachedFile]) -> None:
        if names := unknown_paths(text, [file.name for file in files]):
            listed = shortened(" or ".join(names))
            self._context.warn(f"No file is named {listed}, so it was sent as text.")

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
        rendered: bool = False,
    ) -> None:
        """Adds a message after `parent`, and writes its answer, or runs `then` to do so.

        An edit of a message keeps its answer's seed, so that only the edit tells.
        """
        answer = then or partial(self._writer.write, limit)

        async def work() -> None:
            is_rendered = rendered or await self._is_rendered(text)
            add = partial(self._writer.prompts.add_question, parent=parent, rendered=is_rendered)
            try:
                await add(text, files=files)
            except FileTooLongError as error:
                end = await self._offer_end(error)
                shorter = [end if file is error.file else file for file in files]
                await add(text.replace(f"@{error.file.name}", f"@{end.name}"), files=shorter)
            self._tray.release(files)
            self._drafts.set_sending("")
            await answer()

        seed = self._document.branch.seed_after(editing) if editing else None
        self._setup.seed = random_seed() if seed is None else seed
        self._drafts.cancel_sending()
        if typed:
            self._drafts.set_sending(text)
        self._writer.begin(work, label=self)

    def add(
        self,
        entries: Sequence[NewMessage],
        parent: int,
        limit: int | None = None,
        seed: int | None = None,
    ) -> None:
        """Adds messages of any role after `parent`, and answers them or scores the last."""

        async def work() -> None:
            await self._writer.prompts.add_entries(entries, parent)
            self._unsent = None
            await self._writer.answer(limit)

        session = self._document.session
        self._unsent = (session, session.head, work)
        self._setup.seed = random_seed() if seed is None else seed
        self._writer.begin(work)

    async def edit(self, turn: Turn) -> None:
        """Asks for a message's new text, and sends that as a new branch.

        It keeps its files as they were then, but for one whose `@path` is deleted.
        """
        branch = self._document.branch
        passage = next(each for each in branch.passages if each.turn is turn)
        entry = NewMessage.again(branch.session, passage)
        names, hint = [file.name for file in turn.files], "The old one stays, as a branch."
        if turn.chat and self._later(turn):
            hint += " The later messages are kept."
        title = f"Edit {_EDITED[turn.role]}"

        def with_files(text: str) -> tuple[str, list[AttachedFile]]:
            deleted = set(mentions(turn.text, names)) - set(mentions(text, names))
            kept = [file for file in turn.files if file.name not in deleted]
            return text, self._tray.files_for(text, kept) if turn.role == "user" else kept

        if entry.message.tool_calls or entry.message.thinking:
            whole = json.dumps(as_openai(entry.message), ensure_ascii=False)
            message = await self._context.ask_until_valid(title, _parse_answer, whole, hint)
            self._replace(turn, NewMessage.of(message))
        else:
            text, files = await self._context.ask_until_valid(title, with_files, entry.text, hint)
            if turn.role == "user":
                self.warn_of_unknown_paths(text, files)
            self.rewrite(turn, text, files)

    def rewrite(
        self, turn: Turn, text: str, files: Sequence[AttachedFile] = (), limit: int | None = None
    ) -> None:
        """Starts a branch on which a message has another text."""
        if turn.role == "user" and not turn.name and not (turn.chat and self._later(turn)):
            self.ask(text, turn.parent, limit, files=files, editing=turn, rendered=turn.rendered)
            return
        content, task = joined(files, text), self._setup.asking.template
        if task and turn.template:
            content = task.user_turn(task.row_from(content))
        message = structs.replace(turn.as_message, content=content, images=images_in(files))
        self._replace(turn, NewMessage(message, text, files), limit)

    def regenerate(self) -> None:
        branch = self._document.branch
        if branch.answer is None:
            raise LmtuiError("There is no answer to write again. Send a message first.")
        self._setup.next_seed()
        question, asking = branch.question, self._setup.asking
        now = (asking.system, asking.thinking, asking.tools)
        is_same = (question.system, question.thinking_switch, branch.setup.tools) == now
        if question.chat and not is_same:  # all of them are part of the prompt

            async def work() -> None:
                await self._writer.prompts.ask_again(question)
                await self._writer.write()

            self._writer.begin(work)
            return
        branch.session.move_to(branch.answer.turn.id)
        self._writer.begin(self._writer.write)

    def _later(self, turn: Turn) -> list[NewMessage]:
        """Returns the chat's messages after one, without a last answer that was written here."""
        branch = self._document.branch
        later = [each for each in branch.passages if each.turn.id > turn.id]
        later = list(takewhile(lambda each: each.turn.chat, later))
        if later and later[-1].turn.role == "assistant" and not later[-1].is_prompt:
            later.pop()
        return [NewMessage.again(branch.session, each) for each in later]

    def _replace(self, turn: Turn, entry: NewMessage, limit: int | None = None) -> None:
        """Keeps the later messages, and the last answer's seed, so that only the edit tells."""
        branch = self._document.branch
        seed = branch.seed_after(branch.question)
        self.add([entry, *self._later(turn)], turn.parent, limit, seed)

    def _send_result(self, text: str, files: Sequence[AttachedFile], then: Work | None) -> None:
        """Adds the result of the first call that has none. The model answers after the last."""
        call, *others = self._document.open_calls
        message = Message("tool", joined(files, text), images_in(files), tool_call_id=call.id)
        entry, head = NewMessage(message, text, files), self._document.session.head
        if self._setup.chosen.forced_call:  # or else the model could never answer
            self._setup.chosen = self._setup.chosen.replace(tool_choice="auto")

        async def work() -> None:
            await self._writer.prompts.add_entries([entry], head, is_answered=not others)
            self._tray.release(files)
            self._drafts.set_sending("")
            if not others:
                await (then or self._writer.write)()

        self._drafts.cancel_sending()
        self._drafts.set_sending(text)
        self._writer.begin(work, label=self)

    async def _offer_end(self, error: FileTooLongError) -> AttachedFile:
        """Returns the end of a file that is too long, if the user agrees to send that."""
        if end := error.end:
            lines = count(end.text.count("\n") + 1, "line")
            choices = [
                Choice([(f"Send its last {lines}", "")], end),
                Choice([("Cancel", "")], None),
            ]
            title = f"{shortened(error.file.name)} is too long for the context"
            if (await self._context.app.pick(Menu(title, choices, typing=False)))[0]:
                return end
        raise error

    async def _is_rendered(self, text: str) -> bool:
        """Offers to read the marks of a prompt that a chat template has rendered already."""
        if self._setup.asking.special_tokens or not ("<" in text or "[" in text):
            return False
        if not (marks := await self._context.engine.ask(FindMarks(text))):
            return False
        ways = {
            f"Read {shortened(marks[0])} and its other marks as tokens": True,
            "Send it as plain text": False,
        }
        choices = [Choice([(label, "")], value) for label, value in ways.items()]
        menu = Menu("This looks like a rendered prompt", choices, typing=False)
        return bool((await self._context.app.pick(menu))[0])


def _parse_answer(text: str) -> Message:
    from lmtui.data.conversations import parse_conversation

    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise LmtuiError(f"This must stay a message in JSON: {error}.") from None
    return parse_conversation([value], "The message").messages[0]
