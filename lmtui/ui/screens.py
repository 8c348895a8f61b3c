"""The screens that have been opened: the user's own, and the tour's scratch ones."""

import secrets
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from textual.app import App

from lmtui.ui.actions import Action, Tab
from lmtui.ui.context import AppContext, Applied
from lmtui.ui.controller import Controller
from lmtui.ui.job_log import JobLog
from lmtui.ui.screen import BaseScreen
from lmtui.ui.state import StateStore
from lmtui.ui.views import SCREENS


class Screens:
    """Holds the screens. Each is one of Textual's modes, and is built when it is first needed."""

    def __init__(
        self,
        app: App[None],
        context: AppContext,
        opening: Mapping[str, Mapping[str, Any]],
        actions_of: Callable[[Tab], list[Action[Any]]],
    ) -> None:
        """`opening` holds the arguments of each of the user's own screens."""
        self._app, self._context = app, context
        self._opening, self._actions_of = opening, actions_of
        self._store, self._applied, self._jobs = context.store, context.applied, context.jobs
        self.own: dict[Tab, BaseScreen] = {}
        self._scratch: dict[Tab, BaseScreen] | None = None
        self._by_mode: dict[str, BaseScreen] = {}
        self._left = Tab.WRITE
        """Where the user was when the scratch screens took over."""
        for tab in SCREENS:
            app.add_mode(tab, partial(self.get, tab))

    @property
    def current(self) -> BaseScreen:
        return self._by_mode[self._app.current_mode]

    @property
    def in_use(self) -> Mapping[Tab, BaseScreen]:
        return self.own if self._scratch is None else self._scratch

    def get(self, tab: Tab) -> BaseScreen:
        screens = self.own if self._scratch is None else self._scratch
        if tab not in screens:
            kind = import_module(f"lmtui.ui.{tab}.screen").SCREEN
            opening = self._opening.get(tab, {}) if self._scratch is None else {}
            screens[tab] = kind(self._context, self._actions_of(tab), **opening)
            self._by_mode[self._mode(tab)] = screens[tab]
        return screens[tab]

    async def show(self, tab: Tab) -> Controller[Any]:
        """Brings a screen up, and returns its controller, which wakes after the first frame."""
        if self._app.current_mode in self._by_mode:
            self.current.controller.leave()
        screen = self.get(tab)
        await self._app.switch_mode(self._mode(tab))
        screen.focus_field()
        self._app.call_after_refresh(self._wake, screen.controller)
        self._context.app.changed()
        return screen.controller

    def enter_scratch(self) -> None:
        """Switches to fresh screens, whose work goes to a store that nobody saves."""
        context, self._left, self._scratch = self._context, self.current.NAME, {}
        context.store = StateStore(self._store.folder / secrets.token_hex(8), context.warn)
        context.applied, context.jobs = Applied(context.app.changed), JobLog()
        context.scratch = Path(tempfile.mkdtemp(prefix="lmtui-tour-"))
        for tab in SCREENS:
            self._app.add_mode(self._mode(tab), partial(self.get, tab))

    async def leave_scratch(self) -> None:
        modes, screens = [self._mode(tab) for tab in SCREENS], list(self.in_use.values())
        context, self._scratch = self._context, None
        context.store, context.applied, context.jobs = self._store, self._applied, self._jobs
        await self.show(self._left)
        for screen in screens:
            screen.controller.stop()
        context.drop_scratch()
        context.say()
        for mode in modes:
            await self._app.remove_mode(mode)
            self._by_mode.pop(mode, None)

    def _wake(self, controller: Controller[Any]) -> None:
        if controller is self.current.controller:  # or else the user has moved on already
            controller.wake()

    def _mode(self, tab: Tab) -> str:
        return tab if self._scratch is None else f"scratch-{tab}"
