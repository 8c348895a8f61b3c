"""Opens, copies and exports sessions, and shows the exact prompt."""

import asyncio
import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path

from lmtui.decoding.jobs import Detokenize
from lmtui.render.documents import changed_tokens, exact_tokens
from lmtui.render.lines import fit
from lmtui.sessions import store
from lmtui.sessions.journal import Journal
from lmtui.sessions.records import ROOT, TitleRecord
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Render, RenderBothWays
from lmtui.text.figures import count
from lmtui.text.visible import prose
from lmtui.ui.context import REMOVE_KEY, AppContext, Choice, Menu
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.ui.write.tray import Tray
from lmtui.ui.write.writer import Writer
from lmtui.util import paths
from lmtui.util.errors import LmtuiError, showing_warnings


class SessionLibrary:
    """The actions on a session as a whole."""

    def __init__(
        self,
        context: AppContext,
        document: WriteState,
        setup: WriteSetup,
        writer: Writer,
        tray: Tray,
    ) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._document, self._setup = document, setup
        self._writer, self._tray = writer, tray

    def resume_command(self) -> str:
        path = self._document.journal.path
        if not self._document.session.nodes:
            return ""
        name = path.stem if path.parent == paths.sessions_dir() else str(path)
        return f"lmtui --session {shlex.quote(name)}"

    def new(self) -> None:
        self.load(Journal(Session()))

    async def open(self) -> None:
        while True:
            with suppress(LmtuiError):  # the status line says so already
                self._document.journal.flush()
            if not (choices := await _find("")):
                self._context.say("No session is saved yet. One starts with your first message.")
                return
            keys = {"alt+e": "rename", REMOVE_KEY: "delete"}
            saved, key = await self._app.pick(Menu("Sessions", choices, keys=keys, search=_find))
            path = Path(saved.path)
            is_open = path == self._document.journal.path
            if key == "enter":
                if not is_open:
                    self.load(await asyncio.to_thread(Journal.open, path))
                return
            if key == "alt+e":
                title = await self._app.ask("Rename the session", saved.title)
                if is_open:
                    self._document.session.record(TitleRecord(title))
                else:
                    store.rename_session(path, title)
            else:
                await self._context.confirm(f"Delete '{saved.title}' for good?", "Delete it")
                if is_open:
                    self.new()
                store.delete_session(path)

    async def export(self) -> None:
        from lmtui.sessions.export import export, format_of
        from lmtui.util.overwriting import write_output

        branch, hint = self._document.branch, "End it in .html, .md, .txt, .json or .csv"
        is_request = branch.setup.tools or any(e.turn.role == "system" for e in branch.passages)
        path = await self._context.ask_new_path(
            "Export to",
            f"{self._document.journal.path.stem}.{'openai.json' if is_request else 'html'}",
            f"{hint}, or in .openai.json for a request that a server takes.",
            "export",
            [self._document.journal.path],
        )
        kind, with_answer = format_of(path), True
        if kind == "openai" and branch.answer and branch.answer.tokens:
            ways = {"Without the last answer, to send again": False, "With the last answer": True}
            with_answer = await self._context.choose("Export the request", ways)
        with showing_warnings(self._context.warn):
            write_output(path, "export", export(branch.session, kind, with_answer))
        self._context.say(f"Saved {path}.", "good")

    def copy(self) -> None:
        self._app.copy_to_clipboard(prose(self._document.passage().text))
        key = self._app.key_of("export")
        self._context.say(f"Sent to your clipboard. If it did not arrive, {key} saves a file.")

    def copy_code(self) -> None:
        if (code := self._document.transcript.code_at(self._document.place)) is None:
            raise LmtuiError("There is no block of code in the text.")
        self._app.copy_to_clipboard(code)
        lines = count(len(code.splitlines()), "line")
        self._context.say(f"Sent {lines} of code to your clipboard.")

    async def exact(self, typed: str) -> None:
        """Shows the prompt's tokens: for what is typed, if anything is, or for the last answer."""
        files = self._tray.files_for(typed, self._tray.held)
        is_chat = self._setup.asking.chat is not False
        is_new = bool(typed.strip() or files or not self._document.transcript.nodes)
        if (
            self._engine.options.chat_template
            and is_chat
            and (is_new or self._document.branch.history())
        ):
            question = await self._writer.prompts.next_question(typed, files)
            before, after = await self._engine.ask(RenderBothWays(question))
            title = f"The exact prompt: {len(after):,} tokens"
            if before:
                title += f", and {len(before):,} under the model's own template"
            self._app.show(title, partial(changed_tokens, before or after, after))
            return
        if is_new:
            question = await self._writer.prompts.next_question(typed, files)
            pieces = (await self._engine.ask(Render(question))).pieces
        else:
            await self._writer.require_author()
            request = self._writer.request_at(self._document.session.head)
            ids = request.ids[: request.answer_start]
            pieces = await self._engine.ask(Detokenize(ids, request.vocabulary))
        self._app.show(f"The exact prompt: {len(pieces):,} tokens", partial(exact_tokens, pieces))

    def load(self, journal: Journal) -> None:
        if journal is not self._document.journal:
            self._document.journal.close()  # if it cannot be saved, this refuses, and it stays open
        self._writer.stop()
        self._document.load(journal)
        self._setup.take_seed_from(journal.session)
        if last := journal.session.last_settings():
            self._setup.chosen = last.replace(seed=self._setup.chosen.seed)
            self._context.applied.set(journal.session.last_intervention())
        if journal.session.head != ROOT:
            self._setup.ask_like(self._document.branch)


async def _find(text: str) -> list[Choice]:
    """Returns the saved sessions that hold a text, as choices."""
    return [
        Choice(
            [
                (f"{each.modified[5:16].replace('T', ' ')}  {fit(each.model, 14)} ", "dim"),
                (each.problem or each.title, "bad" if each.problem else ""),
            ],
            each,
        )
        for each in await asyncio.to_thread(lambda: list(store.saved_sessions(text)))
    ]
