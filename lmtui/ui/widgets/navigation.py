"""The rows at a screen's top and bottom: Textual's tabs and footer, fed by the table of actions."""

from collections.abc import Callable, Sequence
from typing import Any

from rich.cells import cell_len
from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Footer, Tab, Tabs

from lmtui.ui.actions import Action, key_label
from lmtui.ui.textual_internals import FooterKey
from lmtui.ui.widgets.pane import app_of

_MOST_HINTS = 9
_LAST_HINTS = ("palette", "help")
"""These stay when there is no room for all, since they lead to the rest."""


class TabRow(Tabs, can_focus=False):
    """A click only asks: the active tab follows what is really shown."""

    def __init__(self, id: str, tabs: Sequence["ActionTab"], active: int = 0) -> None:
        super().__init__(*tabs, active=tabs[active].id, id=id)
        self.styles.width = sum(tab.label.cell_length + 2 for tab in tabs)


class ActionTab(Tab):
    def __init__(self, id: str, label: Content, ask: Callable[[], None]) -> None:
        super().__init__(label, id=id)
        self._ask = ask

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        self._ask()


class Hint(FooterKey):
    shown: Action[Any] | None = None

    def __init__(self) -> None:
        super().__init__("", "", "", "", classes="-compact")
        self.display = False

    def show(self, action: Action[Any] | None) -> None:
        if action != self.shown:
            self.shown, self.display = action, action is not None
            if action:
                self.key_display, self.description = key_label(action), action.hint
            self.refresh(layout=True)

    def on_mouse_down(self, event: events.MouseDown) -> None:  # type: ignore[override]
        event.prevent_default()
        if self.shown:
            app_of(self).perform(self.shown)


class ActionFooter(Footer):
    """Its keys are mounted once and relabelled, so that a move of the focus mounts nothing."""

    def __init__(self) -> None:
        super().__init__(id="keys")
        self._hints = [Hint() for _ in range(_MOST_HINTS)]

    def compose(self) -> ComposeResult:
        return self._hints

    def bindings_changed(self, screen: object) -> None:
        """Textual's bindings are not what it shows."""

    def show(self, actions: Sequence[Action[Any]], width: int) -> None:
        shown = sorted(actions, key=lambda each: each.name in _LAST_HINTS)
        while len(shown) > _MOST_HINTS or (len(shown) > 2 and _width(shown) > width):
            del shown[-3]
        for at, hint in enumerate(self._hints):
            hint.show(shown[at] if at < len(shown) else None)


def _width(actions: Sequence[Action[Any]]) -> int:
    return sum(cell_len(f" {key_label(each)} {each.hint} ") for each in actions)
