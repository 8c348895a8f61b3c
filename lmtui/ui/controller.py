"""What the app asks of each screen's controller."""

from pathlib import Path
from typing import Any, Generic, TypeVar

from lmtui.ui.actions import BaseView, Outcome
from lmtui.ui.context import AppContext
from lmtui.ui.messages import ScreenMessage, ScreenQuery
from lmtui.ui.views import tab_of
from lmtui.ui.workers import WorkerGroup
from lmtui.util.progress import Progress

V = TypeVar("V", bound=BaseView)


class Controller(Generic[V]):
    VIEWS: tuple[V, ...] = ()
    """Those that have a tab. `view` may also be a page of one."""
    view: V
    """Only a screen that has views has this."""

    def __init__(self, context: AppContext) -> None:
        self.context, self.app, self.engine = context, context.app, context.engine
        self.work = WorkerGroup(context)
        if self.VIEWS:
            self.view = self.VIEWS[0]
        self.offered: str | None = None
        """Text for the field to take."""

    @property
    def state(self) -> str:
        """The status line's text, when there is no message to show."""
        return "Working…" if self.work.is_running else ""

    @property
    def progress(self) -> Progress | None:
        return None

    def submit(self, text: str) -> bool:
        """Takes the text that was sent. Returns whether the field should be emptied."""
        return False

    def receive(self, message: ScreenMessage) -> Outcome:
        """Acts on a message from another screen. This screen is already up."""
        raise NotImplementedError(message)

    def reply(self, query: ScreenQuery[Any]) -> object:
        """Answers another screen's query."""
        raise NotImplementedError(query)

    def take_offer(self, typed: str) -> str | None:
        """Returns text to replace what the field holds, if there is any."""
        offered, self.offered = self.offered, None
        return offered

    def edited(self, text: str) -> None:
        """Called when the field's text has changed."""

    def wake(self) -> None:
        """Called when its screen has come up, or the model has changed."""

    def leave(self) -> None:
        """Called before another screen comes up, to stop work that only feeds this one."""

    def save(self) -> None:
        """Saves work that is not in `context.store`. Called often, and before the app ends.

        An LmtuiError from it is shown until a call succeeds.
        """

    def save_copy(self, folder: Path) -> bool:
        """Saves the same work under another data folder. Returns whether there was any."""
        return False

    def resume_command(self) -> str:
        """Returns the shell command that resumes this screen's work, if there is one."""
        return ""

    def open_view(self, view: V) -> None:
        self.view = view
        self.context.say()
        self.wake()

    def next_view(self, step: int = 1) -> None:
        if self.VIEWS:
            place = self.VIEWS.index(tab_of(self.view)) + step
            self.open_view(self.VIEWS[place % len(self.VIEWS)])

    @property
    def can_go_back(self) -> bool:
        """Whether a page is open, with no work that the same key should stop first."""
        return self.view not in self.VIEWS and not self.work.is_running

    def stop(self) -> None:
        if self.work.is_running:
            self.context.say("Stopped.")
        self.work.cancel()
