"""Choosing, opening and saving the workbench's task."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from lmtui.data.header import UnclearColumnsError
from lmtui.data.hub_data import hub_name, is_hub_name
from lmtui.data.reading import file_of
from lmtui.data.roles import Roles, names_in
from lmtui.eval.study.file import is_study
from lmtui.tasks.starter import DataFile, is_data_file, with_data
from lmtui.tasks.task import FILE_KEYS
from lmtui.tasks.task_file import (
    BUILT_IN,
    find_task,
    is_benchmark,
    load_whole,
    named_tasks,
    read_rows,
    split_subset,
    subsets_of,
)
from lmtui.tasks.task_saving import save_task
from lmtui.ui.context import REMOVE_KEY, AppContext, Choice, Menu
from lmtui.ui.fewshot.columns_dialog import ColumnsDialog
from lmtui.ui.fewshot.document import LoadedTask, TaskDocument, read_source
from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.files import check_not_a_stream, plain_key, read_text
from lmtui.util.overwriting import check_output

_Fetched = TypeVar("_Fetched")


class TaskFiles:
    def __init__(
        self,
        context: AppContext,
        document: TaskDocument,
        open_study: Callable[[str], Awaitable[None]],
    ) -> None:
        self._context, self._document, self._open_study = context, document, open_study

    async def choose(self) -> None:
        """Offers the templates and the benchmarks, after any others that have edits."""
        document = self._document
        drafts = (document.draft, *reversed(document.drafts.others))
        edited = {each.source: each for each in drafts if each.is_edited}
        named = {str(path.resolve()): name for name, path in named_tasks().items()}
        choices = []
        for source in [*(each for each in edited if each not in named), *named]:
            line = [(named.get(source) or edited[source].now.task.name, "")]
            if source in edited:
                line.append(("  edited", "warn"))
            if source not in named:
                line.append((f"  {Path(*Path(source).parts[-3:])}", "dim"))
            elif is_benchmark(named[source]):
                line.append(("  benchmark", "dim"))
            choices.append(Choice(line, source))
        keys = {REMOVE_KEY: "drop its edits"} if edited else {}
        source, key = await self._context.app.pick(Menu("Task", choices, keys=keys))
        if key == REMOVE_KEY and (draft := edited.get(source)):
            await self._context.confirm(f"Drop the edits to '{draft.now.task.name}'?", "Drop them")
            with suppress(LmtuiError):  # the workbench says why it has no rows
                await self._download(draft.saved.task.test or "")
            document.resume(draft.changed(draft.saved))
        elif source in named:
            await self.open(named[source])
        else:
            document.resume(document.refreshed(edited[source]))

    async def ask_to_open(self) -> None:
        hint = "A task or a benchmark; CSV, JSON, Parquet or xlsx data; or a Hub set, owner/name."
        await self._context.ask_until_valid("Open", lambda text: self.open(text.strip()), hint=hint)

    async def open(self, source: str) -> None:
        """Opens a task or data. The columns of data are shown first, for the user to assign."""
        check_not_a_stream(source)
        if is_benchmark(source):
            await self._open_benchmark(source)
            return
        if is_study(source):
            await self._open_study(source)
            return
        if not is_data_file(source):
            self._document.open(read_source(source))
            return
        data = await (self._fetch(source) if hub_name(source) else self._read_data(source))
        try:
            guess = data.guess(Roles())
        except UnclearColumnsError:
            guess = None
        dialog = ColumnsDialog(hub_name(source) or Path(source).name, data, guess)
        self._document.open(LoadedTask.of_data(source, await self._context.app.open(dialog)))

    async def choose_data(self) -> None:
        """Asks for the task's test rows, and for those that its shots are drawn from."""

        async def change(key: str, text: str) -> None:
            task, name = self._document.whole, text.strip()
            if name and name != getattr(task, key):
                check_not_a_stream(name)
                changed = with_data(task, name) if key == "test" else with_data(task, None, name)
                await self._download(getattr(changed, key))
                read_rows(Path(getattr(changed, key)), changed)
                self._document.edit(changed)

        for key, title in (("test", "Test rows"), ("train", "Rows for the shots")):
            now, hint = getattr(self._document.whole, key) or "", "A file, or hf:owner/name:split."
            await self._context.ask_until_valid(title, partial(change, key), now, hint)

    async def save(self) -> None:
        draft, task = self._document.draft, self._document.whole
        source, is_task_file = Path(draft.source), not is_data_file(draft.source)
        file, subset = split_subset(source)
        if is_task_file and not subset and not source.is_relative_to(BUILT_IN.resolve()):
            suggestion, hint = draft.source, "The file that it came from. Its comments stay."
            with suppress(LmtuiError):
                if draft.has_file and load_whole(source) != draft.saved:
                    hint = "This file has changed since you opened it. Saving undoes that."
        else:
            suggestion = str(paths.templates_dir() / f"{task.name.replace(':', '_')}.toml")
            hint = "In this folder, Write lists it as a template."

        def check(text: str) -> Path:
            reads = [getattr(task, key) for key in FILE_KEYS]
            path = check_output(text.strip() or suggestion, "task", reads, asks=True)
            if is_data_file(path):
                raise LmtuiError("End a task's name in .toml, or it would open as data.")
            return path

        path = await self._context.ask_until_valid("Save the task as", check, suggestion, hint)
        if path.is_file():
            await self._context.confirm(f"{path} exists", "Replace it")
        old = ""
        if is_task_file and draft.has_file:
            with suppress(LmtuiError):  # the edits matter more than the comments
                old = read_text(Path(file), megabytes=5)
        save_task(draft.now, path, old)
        self._document.mark_saved(path)
        self._context.say(f"Saved {path}.", "good")

    async def _open_benchmark(self, source: str) -> None:
        """Asks for its subset, if it has several, and where its data is."""
        name, subset = split_subset(source)
        if not subset and (subsets := subsets_of(find_task(name))):
            subset = await self._context.choose(f"Which part of {name}?", {s: s for s in subsets})
        loaded = read_source(f"{name}:{subset}" if subset else source)
        task = loaded.whole.task
        places = {f"On the Hub, {task.test}": task.test, "In a file on this machine": None}
        hint = "The file as its authors publish it."
        if test := await self._context.choose(task.description, places):
            try:
                await self._download(test)
                self._document.open(loaded, test)
            except LmtuiError as error:
                hint = f"Name a file in its place. {error}"
            else:
                return

        def open_file(text: str) -> None:
            check_not_a_stream(file := text.strip())
            if not file:
                raise LmtuiError("Name the file with the test rows.")
            self._document.open(loaded, file)

        await self._context.ask_until_valid(f"The test rows of {task.name}", open_file, hint=hint)

    async def _download(self, name: str) -> None:
        """Fetches a split from the Hub while the app goes on, so that reading it need not wait."""
        if is_hub_name(name):
            await self._in_background(name, partial(file_of, Path(name)))

    async def _in_background(self, name: str, fetch: Callable[[], _Fetched]) -> _Fetched:
        self._context.say(f"Fetching {name} from the Hub…")
        self._context.app.release_input()
        try:
            return await asyncio.to_thread(fetch)
        finally:
            self._context.say()

    async def _fetch(self, source: str) -> DataFile:
        def fetch() -> DataFile:
            data = DataFile(source, Roles())
            if data.train:
                file_of(Path(data.train))  # now, so that drawing shots need not wait for it
            return data

        return await self._in_background(source, fetch)

    async def _read_data(self, source: str) -> DataFile:
        try:
            return DataFile(source, Roles())
        except UnclearColumnsError as error:
            cells = error.cells
        first = " | ".join(cell[:40] for cell in cells)
        ways = {"It is data: name the columns": False, "It is the header": True}
        if await self._context.choose(f"The first row of {Path(source).name}: {first}", ways):
            named = next(filter(None, map(plain_key, reversed(cells))))
            return DataFile(source, Roles(answer=named))  # naming one confirms the header
        hint = f"Name all {len(cells)} in order, between commas. The first row: {first}"

        def check(text: str) -> str:
            if len(names := text.split(",")) != len(cells) or not all(map(str.strip, names)):
                raise LmtuiError(hint)
            return text

        names = await self._context.ask_until_valid("The columns", check, hint=hint)
        return DataFile(source, Roles(columns=names_in(names)))
