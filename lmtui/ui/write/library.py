"""The session as a document: opening, reading, copying and exporting it."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from lmtui.errors import LmtuiError
from lmtui.files import write_text
from lmtui.host import jobs
from lmtui.sessions import store
from lmtui.sessions.branch import Branch
from lmtui.sessions.journal import Journal
from lmtui.sessions.records import Title
from lmtui.sessions.tree import Session
from lmtui.text.thinking import split_thinking
from lmtui.text.visible import prose
from lmtui.ui.shared import Choice, Menu
from lmtui.ui.write.explorer import Explorer
from lmtui.ui.write.writer import Writer
from lmtui.views.documents import exact_tokens, markdown
from lmtui.views.lines import fit


class Library:
    def __init__(self, writer: Writer, explorer: Explorer) -> None:
        self._writer, self._explorer, self._front = writer, explorer, writer.front

    def new(self) -> None:
        self._take_up(Journal(Session()))

    async def open(self) -> None:
        writer = self._writer
        while True:
            with suppress(LmtuiError):  # the status line says so already
                writer.save()
            if not (choices := await _find("")):
                writer.shared.say("No session is saved yet. One starts with your first message.")
                return
            keys = {"ctrl+r": "rename", "alt+x": "delete"}
            saved, key = await self._front.pick(Menu("Sessions", choices, keys=keys, search=_find))
            path = Path(saved.path)
            is_open = path == writer.journal.path
            if key == "enter":
                if not is_open:
                    self._take_up(await asyncio.to_thread(Journal.open, path))
                return
            if key == "ctrl+r":
                title = await self._front.ask("Rename the session", saved.title)
                if is_open:
                    writer.session.record(Title(title))
                else:
                    store.rename_session(path, title)
            else:
                await writer.shared.confirm(f"Delete '{saved.title}' for good?", "Delete it")
                if is_open:
                    self.new()
                store.delete_session(path)

    async def export(self) -> None:
        from lmtui.sessions.export import export, format_of

        writer, hint = self._writer, "End it in .html, .md, .txt, .json or .csv."
        path = await writer.shared.ask_new_path(
            "Export to", f"{writer.journal.path.stem}.html", hint, "export", [writer.journal.path]
        )
        write_text(path, export(writer.session, format_of(path)))
        writer.shared.say(f"Saved {path}.", "good")

    def copy(self) -> None:
        self._front.copy_to_clipboard(prose(self._explorer.passage().text))
        key = self._front.key_of("export")
        self._writer.shared.say(
            f"Sent to your clipboard. If it did not arrive, {key} saves a file."
        )

    def read(self) -> None:
        passage = self._explorer.passage()
        self._front.show(
            "Answer", partial(markdown, split_thinking(passage.text, passage.turn.thinking)[1])
        )

    async def exact(self, typed: str) -> None:
        """Of what is typed, if anything is; otherwise of the last answer."""
        writer = self._writer
        if typed.strip() or not writer.transcript.nodes:
            question = await writer.question(typed, writer.session.head)
            pieces = (await writer.engine.ask(jobs.Render(question))).pieces
        else:
            await writer.own_model()
            request = Branch(writer.session, writer.session.head).request(writer.effective)
            pieces = await writer.engine.ask(jobs.Detokenize(request.ids[: request.answer_start]))
        self._front.show(f"The exact prompt: {len(pieces):,} tokens", partial(exact_tokens, pieces))

    def _take_up(self, journal: Journal) -> None:
        self._writer.journal.close()  # if it cannot be saved, this refuses, and it stays open
        self._writer.take_up(journal)
        if last := journal.session.last_settings():
            self._writer.chosen = last.replace(seed=self._writer.chosen.seed)


async def _find(text: str) -> list[Choice]:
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
