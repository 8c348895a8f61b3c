"""What the app asks of each screen's controller."""

from pathlib import Path
from typing import Generic, TypeVar

from lmtui.ui.actions import BaseView
from lmtui.ui.shared import Activity, AppContext
from lmtui.util.progress import Progress

V = TypeVar("V", bound=BaseView)


class Controller(Generic[V]):
    VIEWS: tuple[V, ...] = ()
    view: V
    """Only a screen that has views has this."""

    def __init__(self, shared: AppContext) -> None:
        self.shared, self.front, self.engine = shared, shared.front, shared.engine
        self.work = Activity(shared)
        if self.VIEWS:
            self.view = self.VIEWS[0]
        self.offered: str | None = None
        """Text for the field to take."""

    @property
    def state(self) -> str:
        """For the status line, when there is nothing else to say."""
        return "Working…" if self.work.is_running else ""

    @property
    def progress(self) -> Progress | None:
        return None

    def submit(self, text: str) -> bool:
        """The field's text was sent. Returns whether the field should be emptied."""
        return False

    def take_offer(self, typed: str) -> str | None:
        """Text to replace what the field holds, if there is any."""
        offered, self.offered = self.offered, None
        return offered

    def edited(self, text: str) -> None:
        """The field's text has changed."""

    def wake(self) -> None:
        """Its screen has come up, or the model has changed."""

    def leave(self) -> None:
        """Another screen is coming up. What only feeds this one should give up the model."""

    def save(self) -> None:
        """For work that is not in `shared.store`. Called often, and before the app ends.

        An LmtuiError from it is shown until a call succeeds.
        """

    def save_copy(self, folder: Path) -> bool:
        """The same work, under another data folder. Returns whether there was any."""
        return False

    def resume_command(self) -> str:
        """What goes on with this screen's work after the app has ended, if anything does."""
        return ""

    def open_view(self, view: V) -> None:
        self.view = view
        self.shared.say()
        self.wake()

    def next_view(self, step: int = 1) -> None:
        if self.VIEWS:
            self.open_view(self.VIEWS[(self.VIEWS.index(self.view) + step) % len(self.VIEWS)])

    def stop(self) -> None:
        if self.work.is_running:
            self.shared.say("Stopped.")
        self.work.cancel()
