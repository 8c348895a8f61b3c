"""Decides who gets a key, a paste or a click: the completions, an action, or a widget."""

from functools import partial

from textual import events
from textual.app import App

from lmtui.ui.dialogs import Dialog
from lmtui.ui.global_actions import GlobalActions
from lmtui.ui.input_queue import InputQueue
from lmtui.ui.keymap import key_index
from lmtui.ui.painter import Painter
from lmtui.ui.screens import Screens
from lmtui.ui.widgets.field import Field, field_in

_NUMBERED = "2134567890"
"""The digits that an action's keys stand for, in order, when they are not digits themselves."""


class InputRouter:
    def __init__(
        self, app: App[None], screens: Screens, painter: Painter, actions: GlobalActions
    ) -> None:
        self._app, self._screens, self._painter, self._actions = app, screens, painter, actions
        self.queue = InputQueue(app, self._dispatch)
        self._last_key: str | None = None

    async def _dispatch(self, event: events.Event) -> None:
        """Routes one event. Everything before it has taken effect."""
        app = self._app
        if isinstance(event, events.Key) and await self._take_key(event):
            return
        if isinstance(event, events.Paste | events.MouseDown):
            self._catch_up(None)
            self._actions.forget_interrupt()
        if isinstance(event, events.Paste):
            app.app_focus = True
            if field := field_in(app.screen):
                app.screen.set_focus(field)  # a pane would drop the text
        await App.on_event(app, event)  # Textual's own routing, to the widgets

    async def _take_key(self, key: events.Key) -> bool:
        """Returns whether the key is used up, so that no widget gets it."""
        app, screen, base = self._app, self._app.screen, self._screens.current
        app.app_focus = True  # it gives the focus back, if the terminal had said that it was gone
        if isinstance(screen, Dialog) and not await self.queue.wait_for(
            partial(screen.awaited_by, key.key)
        ):
            return True
        if "alt+" in key.key:
            key.character = None  # or else a field would type the letter
        is_typing = isinstance(app.focused, Field) and (key.is_printable or key.key == "backspace")
        self._catch_up("typing" if is_typing else key.key)
        if key_index(base.action("interrupt"), key) is None:
            self._actions.forget_interrupt()
        if screen is base and base.command_line.handle_key(key.key):
            self._painter.hurry()
            self._painter.request_frame()
            return True
        for action in base.available():
            at = key_index(action, key)
            is_live = not isinstance(screen, Dialog) or (
                action.in_dialogs and key.key not in screen.own_keys
            )
            if at is not None and is_live and action.when(base):
                digit = key.key if key.key.isdecimal() else _NUMBERED[at % len(_NUMBERED)]
                self._painter.hurry()
                base.shell.perform(action, digit if action.numbered else "")
                return True
        if is_typing:
            self._painter.yield_to_echo()
        else:
            self._painter.hurry()
        return False

    def _catch_up(self, key: str | None) -> None:
        """Draws what is due, since panes learn their rows and the focus by drawing.

        A run of typing, or of one held key, can wait for the link.
        """
        self._screens.current.command_line.take_offer()
        if self._painter.is_due and (key is None or key != self._last_key):
            self._painter.draw()
        self._last_key = key
