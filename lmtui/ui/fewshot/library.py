"""The workbench's task as a document: choosing, opening and saving it."""

from contextlib import suppress
from pathlib import Path

from lmtui.tasks.starter import is_data_file
from lmtui.tasks.task import FILE_KEYS
from lmtui.tasks.task_file import BUILT_IN, library, load_whole
from lmtui.tasks.task_saving import save_task
from lmtui.ui.context import Choice, Menu
from lmtui.ui.fewshot.benches import Bench
from lmtui.ui.fewshot.opening import read_source
from lmtui.ui.fewshot.workbench import Workbench
from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.files import read_text

_DISCARD = "alt+x"


class TaskLibrary:
    def __init__(self, bench: Workbench) -> None:
        self._bench, self._context, self._app = bench, bench.context, bench.app

    async def template(self) -> None:
        """The library's tasks, after any others that have edits."""
        benches = (self._bench.bench, *reversed(self._bench.benches.others))
        edited = {each.source: each for each in benches if each.is_edited}
        named = {str(path.resolve()): name for name, path in library().items()}
        choices = []
        for source in [*(each for each in edited if each not in named), *named]:
            line = [(named.get(source) or edited[source].now.task.name, "")]
            if source in edited:
                line.append(("  edited", "warn"))
            if source not in named:
                line.append((f"  {_short(source)}", "dim"))
            choices.append(Choice(line, source))
        keys = {_DISCARD: "drop its edits"} if edited else {}
        source, key = await self._app.pick(Menu("Task", choices, keys=keys))
        if key == _DISCARD and source in edited:
            await self._discard(edited[source])
        elif source in named:
            self._bench.take_up(read_source(named[source]))
        else:
            self._bench.resume(self._bench.refreshed(edited[source]))

    async def open(self) -> None:
        hint = "A task file; CSV, JSON, Parquet or xlsx data; or a Hub data set, as owner/name."
        source = (await self._app.ask("Open", "", hint)).strip()
        await self._bench.open_source(source)

    async def save_task(self) -> None:
        bench, task = self._bench.bench, self._bench.whole
        source, is_task_file = Path(bench.source), not is_data_file(bench.source)
        if is_task_file and source.parent != BUILT_IN.resolve():
            suggestion, hint = bench.source, "The file that it came from. Its comments stay."
            with suppress(LmtuiError):
                if bench.has_file and load_whole(source) != bench.saved:
                    hint = "This file has changed since you opened it. Saving undoes that."
        else:
            suggestion = str(paths.templates_dir() / f"{task.name}.toml")
            hint = "In this folder, Write lists it as a template."
        while True:
            path = await self._context.ask_new_path(
                "Save the task as",
                suggestion,
                hint,
                "task",
                [getattr(task, key) for key in FILE_KEYS],
            )
            if not is_data_file(path):
                break
            suggestion, hint = str(path), "End a task's name in .toml, or it would open as data."
        old = ""
        if is_task_file and bench.has_file:
            with suppress(LmtuiError):  # the edits matter more than the comments
                old = read_text(source, megabytes=5)
        save_task(bench.now, path, old)
        self._bench.mark_saved(path)
        self._context.say(f"Saved {path}.", "good")

    async def _discard(self, bench: Bench) -> None:
        await self._context.confirm(f"Drop the edits to '{bench.now.task.name}'?", "Drop them")
        self._bench.resume(bench.changed(bench.saved))


def _short(source: str) -> str:
    return str(Path(*Path(source).parts[-3:]))
