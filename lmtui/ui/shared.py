"""What the controllers of all screens share. None of them knows a widget."""

import asyncio
import shutil
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from lmtui.host.engine import Engine
from lmtui.host.pool import WorkerPool
from lmtui.host.process import Callbacks, Unloaded
from lmtui.jobs import Event, StandaloneJob
from lmtui.models.options import ModelOptions
from lmtui.render.lines import Line
from lmtui.ui.actions import Tab
from lmtui.ui.applied import Applied
from lmtui.ui.state import StateStore
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, OutOfMemoryError
from lmtui.util.files import user_path
from lmtui.util.progress import Progress

if TYPE_CHECKING:
    from lmtui.ui.dialogs import Dialog
    from lmtui.util.overwriting import Output

_READING_SECONDS = 5.0

Work = Callable[[], Coroutine[Any, Any, Any]]


class Choice(NamedTuple):
    line: Line
    value: Any


class Menu(NamedTuple):
    """A list to pick from."""

    title: str
    choices: Sequence[Choice]
    start: int = 0
    keys: Mapping[str, str] = {}
    """Keys besides enter that pick, each with its word."""
    search: Callable[[str], Awaitable[Sequence[Choice]]] | None = None
    """Finds the choices for what is typed, in place of filtering them."""
    preview: Callable[[Any], None] | None = None
    typing: bool = True
    match: Callable[[str], Sequence[Choice]] | None = None
    """As `search`, for what needs no waiting."""


class AppProtocol(Protocol):
    """What controllers ask of the app."""

    def changed(self) -> None:
        """Paint again, when the link allows."""

    async def pick(self, menu: Menu) -> tuple[Any, str]:
        """The value and the key that picked it. Dismissing a dialog cancels whoever awaits it."""

    async def open(self, dialog: "Dialog") -> Any:
        """Any other dialog's result."""

    async def ask(self, title: str, text: str = "", hint: str = "") -> str: ...

    def show(self, title: str, lines: Callable[[int], list[Line]]) -> None: ...

    async def go_to(self, screen: Tab) -> Any:
        """Returns that screen's controller."""

    def controller_of(self, screen: Tab) -> Any: ...

    def focus_pane(self, name: str) -> None: ...

    def is_on(self, screen: Tab) -> bool:
        """Whether that screen is up, perhaps under a dialog."""

    def has_focus_in(self, screen: Tab, *panes: str) -> bool: ...

    def key_of(self, action: str) -> str:
        """How to ask for an action of this screen, under the user's keys."""

    def act(self, work: Work) -> None:
        """Do what the user has asked for. Their later input waits, since it may open a dialog."""

    def release_input(self) -> None:
        """The action that calls this is about to take long, so input should stop waiting for it."""

    def copy_to_clipboard(self, text: str) -> None: ...


class AppContext:
    def __init__(self, options: ModelOptions, front: AppProtocol) -> None:
        self.front = front
        callbacks = Callbacks(front.changed, self.warn, front.release_input)
        self.engine, self.helper = Engine(options, callbacks), WorkerPool(callbacks)
        self.message = ("", "")
        """The status line's text and role."""
        self.unsaved = ""
        """Why work is not being saved, for as long as that lasts."""
        self.warnings: dict[str, float] = {}
        """Each with the time that it came. The status line would be overwritten too soon."""
        self.store = StateStore(paths.state_dir(), self.warn)
        self.applied = Applied(front.changed)
        self.guide = ""
        """The tour's current step."""
        self.scratch: Path | None = None
        """During the tour, the folder that takes the models and preferences that are made."""
        self.on_out_of_memory: Callable[[], None] = lambda: None
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def progress(self) -> Progress | None:
        others = (process.progress for process in self.helper.processes)
        return self.engine.progress or next(filter(None, others), None)

    @property
    def preferences_dir(self) -> Path:
        return self.scratch or paths.preferences_dir()

    def drop_scratch(self) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch = None

    def say(self, text: str = "", role: str = "") -> None:
        self.message = (text, role)
        self.front.changed()

    def warn(self, text: str) -> None:
        self.warnings[text] = time.monotonic()
        self.front.changed()

    def clear_messages(self) -> None:
        """The user has done something else. Warnings stay until there was time to read them."""
        since = time.monotonic() - _READING_SECONDS
        self.warnings = {text: when for text, when in self.warnings.items() if when > since}
        self.say()

    def spawn(self, work: Work) -> asyncio.Task[None]:
        """Its errors go to the status line."""

        async def guarded() -> None:
            try:
                await work()
            except Unloaded:
                pass
            except LmtuiError as error:
                self.say(str(error), "bad")
                if isinstance(error, OutOfMemoryError):
                    self.on_out_of_memory()

        self._tasks.add(task := asyncio.create_task(guarded()))
        task.add_done_callback(self._finished)
        return task

    async def run_standalone(self, job: StandaloneJob[Event]) -> AsyncIterator[Event]:
        """A job that loads its own models. It gets the GPU to itself."""
        if self.engine.info and self.engine.info.device.startswith(("cuda", "mps")):
            await self.engine.release()
        async with aclosing(self.helper.run(job)) as events:
            async for event in events:
                yield event
                self.front.changed()

    async def ask_new_path(
        self,
        title: str,
        suggestion: str,
        hint: str,
        kind: "Output" = "export",
        reads: Sequence[str | Path | None] = (),
    ) -> Path:
        """It asks again if the path holds another kind of file, and confirms a replacement."""
        from lmtui.util.overwriting import check_output

        text = suggestion
        while True:
            text = (await self.front.ask(title, text, hint)).strip() or suggestion
            try:
                path = check_output(text, kind, reads, asks=True)
                break
            except LmtuiError as error:
                hint = str(error)
        if path.is_file():
            await self.confirm(f"{path} exists", "Replace it")
        return path

    async def ask_model_folder(self, stem: str) -> str:
        """The whole path of a new folder for a trained model."""
        usual = f"{stem}-{datetime.now():%H%M%S}"
        if self.scratch:
            return str(self.scratch / usual)
        name = (await self.front.ask("Save the model in", usual, "A new folder.")).strip()
        return str(user_path(name or usual).resolve())

    async def confirm(self, title: str, deed: str) -> None:
        choices = [Choice([("Cancel", "")], False), Choice([(deed, "bad")], True)]
        if not (await self.front.pick(Menu(title, choices, typing=False)))[0]:
            raise asyncio.CancelledError

    async def choose(self, title: str, choices: Mapping[str, Any], start: int = 0) -> Any:
        listed = [Choice([(text, "")], value) for text, value in choices.items()]
        return (await self.front.pick(Menu(title, listed, start)))[0]

    async def ask_number(self, title: str, usual: int, most: int) -> int:
        text = (await self.front.ask(title, str(usual), f"From 1 to {most:,}")).strip()
        if not text.isdecimal() or len(text) > 12 or not 1 <= int(text) <= most:
            raise LmtuiError(f"Give a whole number from 1 to {most:,}, not '{text}'.")
        return int(text)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(self.engine.release(), self.helper.close())
        self.drop_scratch()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fault(error)
        self.front.changed()

    def fault(self, error: BaseException) -> None:
        """A bug of ours must not cost the user the session."""
        log = paths.log_file()
        with suppress(OSError), storage.open_to_append(log) as file:
            file.write("".join(traceback.format_exception(error)).encode(errors="replace"))
        self.say(f"Unexpected {type(error).__name__}: {error}. See {log}.", "bad")


class Activity:
    """One piece of work at a time. Starting another cancels it."""

    def __init__(self, shared: AppContext) -> None:
        self._shared = shared
        self._task: asyncio.Task[None] | None = None

    @property
    def task(self) -> asyncio.Task[None] | None:
        """The work, while it runs."""
        return None if self._task is None or self._task.done() else self._task

    @property
    def is_running(self) -> bool:
        return self.task is not None

    def start(self, work: Work, delay: float = 0.0) -> None:
        async def after_delay() -> None:
            await asyncio.sleep(delay)
            await work()

        self.cancel()
        self._task = self._shared.spawn(after_delay if delay else work)
        self._shared.front.changed()

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None
