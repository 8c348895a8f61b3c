"""The screens that have been opened: the user's own, and the tour's scratch ones."""

import secrets
import tempfile
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from lmtui.ui.actions import Tab
from lmtui.ui.applied import Applied
from lmtui.ui.keymap import SCREENS, actions_of
from lmtui.ui.screen import BaseScreen
from lmtui.ui.state import StateStore

if TYPE_CHECKING:
    from lmtui.ui.app import Lmtui


class Screens:
    """Each is one of Textual's modes, and is built when it is first needed."""

    def __init__(self, app: "Lmtui") -> None:
        self._app, self._store, self._applied = app, app.context.store, app.context.applied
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
        screens, launch = self.own if self._scratch is None else self._scratch, self._app.launch
        if tab not in screens:
            kind = import_module(f"lmtui.ui.{tab}.screen").SCREEN
            opening = launch.opening.get(tab, {}) if self._scratch is None else {}
            screens[tab] = kind(self._app.context, actions_of(tab, launch.keys), **opening)
            self._by_mode[self._mode(tab)] = screens[tab]
        return screens[tab]

    async def switch(self, tab: Tab) -> BaseScreen:
        if self._app.current_mode in self._by_mode:
            self.current.controller.leave()
        screen = self.get(tab)
        await self._app.switch_mode(self._mode(tab))
        return screen

    def enter_scratch(self) -> None:
        """From now on, screens are fresh ones whose work goes to a store that nobody saves."""
        context, self._left, self._scratch = self._app.context, self.current.NAME, {}
        context.store = StateStore(self._store.folder / secrets.token_hex(8), context.warn)
        context.applied = Applied(context.app.changed)
        context.scratch = Path(tempfile.mkdtemp(prefix="lmtui-tour-"))
        for tab in SCREENS:
            self._app.add_mode(self._mode(tab), partial(self.get, tab))

    async def leave_scratch(self) -> None:
        modes, screens = [self._mode(tab) for tab in SCREENS], list(self.in_use.values())
        context, self._scratch = self._app.context, None
        context.store, context.applied = self._store, self._applied
        await self._app.go_to(self._left)
        for screen in screens:
            screen.controller.stop()
        context.drop_scratch()
        context.say()
        for mode in modes:
            await self._app.remove_mode(mode)
            self._by_mode.pop(mode, None)

    def _mode(self, tab: Tab) -> str:
        return tab if self._scratch is None else f"scratch-{tab}"
