"""What the controllers of all screens share. None of them knows a widget."""

import asyncio
import shutil
import time
import traceback
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, overload

from textual.screen import ModalScreen
from textual.worker import Worker

from lmtui.backends.intervention import UNCHANGED, AblatedHead, Intervention
from lmtui.host.engine import Engine
from lmtui.host.process import Callbacks, Unloaded, WorkerPool
from lmtui.jobs import Event, StandaloneJob
from lmtui.models.options import ModelOptions
from lmtui.render.lines import Line, plain
from lmtui.ui import fuzzy
from lmtui.ui.actions import Outcome, Tab
from lmtui.ui.job_log import JobLog
from lmtui.ui.messages import Reply, ScreenMessage, ScreenQuery
from lmtui.ui.serving import Serving
from lmtui.ui.state import StateStore
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, OutOfMemoryError
from lmtui.util.files import user_path
from lmtui.util.progress import Progress


class Applied:
    """The intervention that the user has applied. Every screen's jobs run under it."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.intervention = UNCHANGED
        self.compares = True
        """Whether the bars also show the probabilities without it."""
        self._listeners = [on_change]

    def listen(self, on_change: Callable[[], None]) -> None:
        """Calls back when the intervention changes, which makes results stale."""
        self._listeners.append(on_change)

    def set(self, intervention: Intervention) -> None:
        if intervention == self.intervention:
            return
        self.intervention = intervention
        for listener in self._listeners:
            listener()

    def toggle_head(self, head: AblatedHead) -> None:
        """Switches a head off, or on again."""
        now = self.intervention.ablated
        others = [each for each in now if each.place != head.place]
        self.set(self.intervention.with_ablated(others if len(others) < len(now) else [*now, head]))


if TYPE_CHECKING:
    from lmtui.util.overwriting import Output

_READING_SECONDS = 5.0

Value = TypeVar("Value")
Work = Callable[[], Coroutine[Any, Any, Any]]


class Choice(NamedTuple):
    line: Line
    value: Any


def matching(choices: Sequence[Choice], text: str) -> list[Choice]:
    """Returns the choices that match what is typed, the best first."""
    scored = [(fuzzy.score(text, plain([each.line])), each) for each in choices]
    return [each for score, each in sorted(scored, key=lambda pair: -pair[0]) if score]


REMOVE_KEY = "ctrl+d"
"""In any menu, it deletes the chosen entry."""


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

    @property
    def app_focus(self) -> bool:
        """False once the terminal has said that it lost the focus."""

    def bell(self) -> None: ...

    def changed(self) -> None:
        """Asks for a frame. Actions and workers do this by themselves; widgets' handlers must."""

    async def pick(self, menu: Menu) -> tuple[Any, str]:
        """Returns the value picked, and the key. Dismissing any dialog cancels its caller."""

    async def open(self, dialog: ModalScreen[Any]) -> Any:
        """Opens any other `Dialog`, and returns its result."""

    async def ask(self, title: str, text: str = "", hint: str = "") -> str: ...

    def show(self, title: str, lines: Callable[[int], list[Line]]) -> None: ...

    async def send(self, message: ScreenMessage) -> None:
        """Shows the screen that the message is for, and waits until its controller has acted."""

    def reply_to(self, query: ScreenQuery[Reply]) -> Reply:
        """Returns the answer of another screen's controller."""

    def run_worker(self, work: Work, *, group: str, exclusive: bool) -> Worker[Any]: ...

    def focus_pane(self, name: str) -> None: ...

    def is_on(self, screen: Tab) -> bool:
        """Whether that screen is up, perhaps under a dialog."""

    def has_focus_in(self, screen: Tab, *panes: str) -> bool: ...

    def key_of(self, action: str) -> str:
        """Returns the key, or else the slash command, of an action of this screen."""

    def act(self, deed: Callable[[], Outcome]) -> None:
        """Does what the user has asked for. Later input waits, since it may open a dialog."""

    def release_input(self) -> None:
        """Stops input from waiting for the calling action, which is about to take long."""

    def copy_to_clipboard(self, text: str) -> None: ...


class AppContext:
    """The model, the stored state, the status line and the usual questions."""

    def __init__(self, options: ModelOptions, app: AppProtocol) -> None:
        self.app = app
        callbacks = Callbacks(app.changed, self.warn, app.release_input, self.log_job)
        self.engine, self.pool = Engine(options, callbacks), WorkerPool(callbacks)
        self.serving = Serving(self.engine)
        self.message = ("", "")
        """The status line's text and role."""
        self.unsaved = ""
        """Why work is not being saved, for as long as that lasts."""
        self.warnings: dict[str, float] = {}
        """Each with the time that it came. The status line would be overwritten too soon."""
        self.store = StateStore(paths.state_dir(), self.warn)
        self.applied = Applied(app.changed)
        self.jobs = JobLog()
        self.shows_stats = False
        """Whether the status line also has the model's memory and the drafts' acceptance rate."""
        self.guide = ""
        """The tour's current step."""
        self.scratch: Path | None = None
        """During the tour, the folder that takes the models and preferences that are made."""
        self.on_out_of_memory: Callable[[], None] = lambda: None

    @property
    def progress(self) -> Progress | None:
        others = (process.progress for process in self.pool.processes)
        return self.engine.progress or next(filter(None, others), None)

    @property
    def preferences_dir(self) -> Path:
        return self.scratch or paths.preferences_dir()

    def log_job(self, job: object) -> None:
        """Keeps a job for `/command`, with the model that is loaded."""
        options, info = self.engine.options, self.engine.info
        self.jobs.add(job, options, info if self.engine.state == "ready" else None)

    def drop_scratch(self) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch = None

    def say(self, text: str = "", role: str = "") -> None:
        self.message = (text, role)
        self.app.changed()

    def warn(self, text: str) -> None:
        self.warnings[text] = time.monotonic()
        self.app.changed()

    def clear_messages(self) -> None:
        """Clears the status line, and the warnings that there has been time to read."""
        since = time.monotonic() - _READING_SECONDS
        self.warnings = {text: when for text, when in self.warnings.items() if when > since}
        self.say()

    def start_worker(self, work: Work, group: str = "") -> Worker[None]:
        """Starts the worker of a `WorkerGroup` or of an action. It replaces any in its group."""

        async def run() -> None:
            try:
                with self.showing_errors():
                    await work()
            finally:
                self.app.changed()

        self.app.changed()
        return self.app.run_worker(run, group=group, exclusive=bool(group))

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """Puts an error on the status line, in place of raising it."""
        try:
            yield
        except Unloaded:
            pass
        except LmtuiError as error:
            self.say(str(error), "bad")
            if isinstance(error, OutOfMemoryError):
                self.on_out_of_memory()
        except Exception as error:
            self.fault(error)

    async def run_standalone(self, job: StandaloneJob[Event]) -> AsyncIterator[Event]:
        """Yields the events of a job that loads its own models. It gets the GPU to itself."""
        if self.engine.info and self.engine.info.device.startswith(("cuda", "mps")):
            await self.engine.release()
        async with aclosing(self.pool.run(job)) as events:
            async for event in events:
                yield event

    @overload
    async def ask_until_valid(
        self, title: str, parse: Callable[[str], Awaitable[Value]], text: str = "", hint: str = ""
    ) -> Value: ...

    @overload
    async def ask_until_valid(
        self, title: str, parse: Callable[[str], Value], text: str = "", hint: str = ""
    ) -> Value: ...

    async def ask_until_valid(
        self,
        title: str,
        parse: Callable[[str], Awaitable[Value] | Value],
        text: str = "",
        hint: str = "",
    ) -> Value:
        """Returns what `parse` makes of the answer. Its LmtuiError is shown, and asks again."""
        while True:
            text = await self.app.ask(title, text, hint)
            try:
                parsed = parse(text)
                return await parsed if isinstance(parsed, Awaitable) else parsed
            except LmtuiError as error:
                hint = str(error)

    async def ask_new_path(
        self,
        title: str,
        suggestion: str,
        hint: str,
        kind: "Output" = "export",
        reads: Sequence[str | Path | None] = (),
    ) -> Path:
        """Asks where to write a file. Only one of the same kind is replaced, once confirmed."""
        from lmtui.util.overwriting import check_output

        def check(text: str) -> Path:
            return check_output(text.strip() or suggestion, kind, reads, asks=True)

        path = await self.ask_until_valid(title, check, suggestion, hint)
        if path.is_file():
            await self.confirm(f"{path} exists", "Replace it")
        return path

    async def ask_model_folder(self, stem: str) -> str:
        """Asks for a new folder for a trained model, and returns its absolute path."""
        usual = f"{stem}-{datetime.now():%H%M%S}"
        if self.scratch:
            return str(self.scratch / usual)
        name = (await self.app.ask("Save the model in", usual, "A new folder.")).strip()
        return str(user_path(name or usual).resolve())

    async def confirm(self, title: str, deed: str) -> None:
        choices = [Choice([("Cancel", "")], False), Choice([(deed, "bad")], True)]
        if not (await self.app.pick(Menu(title, choices, typing=False)))[0]:
            raise asyncio.CancelledError

    async def choose(self, title: str, choices: Mapping[str, Any], start: int = 0) -> Any:
        listed = [Choice([(text, "")], value) for text, value in choices.items()]
        return (await self.app.pick(Menu(title, listed, start)))[0]

    async def ask_number(self, title: str, usual: int, most: int) -> int:
        def parse(text: str) -> int:
            text = text.strip()
            if not text.isdecimal() or len(text) > 12 or not 1 <= int(text) <= most:
                raise LmtuiError(f"Give a whole number from 1 to {most:,}, not '{text}'.")
            return int(text)

        return await self.ask_until_valid(title, parse, str(usual), f"From 1 to {most:,}")

    async def close(self) -> None:
        await self.serving.close()  # first, or a request would load the model again
        await asyncio.gather(self.engine.release(), self.pool.close())
        self.drop_scratch()

    def fault(self, error: BaseException) -> None:
        """Logs and reports a bug of ours, which must not cost the user the session."""
        log = paths.log_file()
        with suppress(OSError), storage.open_to_append(log) as file:
            file.write("".join(traceback.format_exception(error)).encode(errors="replace"))
        self.say(f"Unexpected {type(error).__name__}: {error}. See {log}.", "bad")
