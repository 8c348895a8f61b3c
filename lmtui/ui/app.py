"""The app: it routes keys to controllers, and paints what they hold on a timer."""

import asyncio
import inspect
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from textual import events
from textual.app import App

from lmtui.config import save_to_config
from lmtui.errors import LmtuiError
from lmtui.models.options import ModelOptions
from lmtui.ui import terminal
from lmtui.ui.actions import Action
from lmtui.ui.controller import Controller
from lmtui.ui.dialogs import Dialog, Editor, Picker, Viewer
from lmtui.ui.help import help_page
from lmtui.ui.keymap import SCREENS, actions_of, key_label
from lmtui.ui.models import Models
from lmtui.ui.screen import BaseScreen
from lmtui.ui.shared import Choice, Menu, Shared
from lmtui.ui.themes import Theme, load_theme, theme_files
from lmtui.ui.tour import Tour
from lmtui.ui.widgets.field import Field
from lmtui.views.lines import Line

_SAVE_SECONDS = 0.25
_ECHO_SECONDS = 0.015


class Launch(NamedTuple):
    options: ModelOptions
    opening: Mapping[str, Mapping[str, Any]] = {}
    """For each screen, the arguments of its controller."""
    screen: str = "write"
    theme: Theme | None = None
    keys: Mapping[str, str] = {}
    link: str | None = None
    ascii: bool = False
    idle_minutes: float = 30


class Lmtui(App[None], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    VERTICAL_BREAKPOINTS = [(0, "short"), (32, "tall")]

    def __init__(self, launch: Launch) -> None:
        super().__init__(terminal.MeteredDriver, ansi_color="NO_COLOR" in os.environ or None)
        self.launch, self.animation_level = launch, "none"
        self._link = terminal.MeteredDriver.link = terminal.choose_link(launch.link)
        self._frame: asyncio.TimerHandle | None = None
        self._painted, self._has_waited = 0.0, False
        self.shared = Shared(launch.options, self)
        self.models = Models(self.shared, lambda: self.base.controller.wake())
        self._tour = Tour(self.shared)
        self.opened: dict[str, BaseScreen] = {}
        few_colours = self.console.color_system == "standard" or self.no_color
        self.apply_theme(launch.theme or load_theme("16-colour" if few_colours else "dark"))
        self.stylesheet.set_variables(self.get_css_variables())
        if launch.ascii:
            self._filters.append(terminal.AsciiFilter())
        for name in SCREENS:
            self.add_mode(name, partial(self._build, name))

    @property
    def base(self) -> BaseScreen:
        """The screen under any dialogs."""
        return self.opened[self.current_mode]

    async def on_mount(self) -> None:
        await self.go_to(self.launch.screen)
        self.set_interval(_SAVE_SECONDS, self._save)
        self.set_interval(1, lambda: self.models.free_if_idle(self.launch.idle_minutes))
        if not self.is_headless:
            terminal.watch_for_the_end(self._save, self.exit)

    async def on_unmount(self) -> None:
        self._save()
        await self.shared.close()

    def on_resize(self) -> None:
        self.changed()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded and self.opened:
            in_dialog = isinstance(self.screen, Dialog)
            for action in self.base.available():
                keys = action.keys.split()
                is_typing = action.panes == "field" or (in_dialog and action.name != "quit")
                if (event.key in keys or event.character in keys) and not is_typing:
                    self._paint_next()
                    self.perform(action, event.character)
                    return
            if not isinstance(self.focused, Field) or not event.is_printable:
                self._paint_next()
            elif self._frame and not self._has_waited:
                self._has_waited = True  # the character goes out alone, ahead of the stream
                self._schedule(max(self._frame.when() - time.monotonic(), _ECHO_SECONDS))
            await self._deliver(event)
        else:
            await super().on_event(event)

    async def _deliver(self, key: events.Key) -> None:
        """Keys can arrive in a burst, and the next may be an action that depends on this one."""
        target, handled = self.focused or self.screen, asyncio.Event()
        await super().on_event(key)
        if target.call_later(handled.set):
            with suppress(TimeoutError):  # the key closed the widget
                await asyncio.wait_for(handled.wait(), 0.1)

    def perform(self, action: Action, character: str | None = None) -> None:
        screen, shared = self.base, self.shared
        shared.say()
        if action.name in SCREENS:
            shared.spawn(partial(self.go_to, action.name))
            return
        owners = (screen.controller, *screen.controller.parts, self.models, self._tour)
        method = getattr(self, f"do_{action.name}", None) or next(
            getattr(owner, action.name) for owner in owners if hasattr(owner, action.name)
        )
        arguments = screen.arguments(action.name)
        if "digit" in inspect.signature(method).parameters:
            arguments = (int(character) if character and character.isdecimal() else 2,)
        if inspect.iscoroutinefunction(method):
            shared.spawn(partial(method, *arguments))
            return
        try:
            method(*arguments)
        except LmtuiError as error:
            shared.say(str(error), "bad")
        except Exception as error:
            shared.fault(error)

    def do_stop(self) -> None:
        controller = self.base.controller
        if self.shared.engine.state == "loading":
            self.shared.engine.cancel_loading()
            self.shared.say("Loading was cancelled.")
        elif not controller.work.is_running:
            self._tour.end()
            self.focus_pane("field")
        controller.stop()

    def do_quit(self) -> None:
        self.exit()

    def do_help(self) -> None:
        self.show(f"Help: {SCREENS[self.current_mode]}", partial(help_page, self.base.actions))

    async def do_palette(self) -> None:
        actions = [
            each for each in self.base.actions if each.panes != "field" and each.name != "palette"
        ]
        choices = [
            Choice([(f"{key_label(each):<8}", "accent"), (each.title, "")], each)
            for each in actions
        ]
        self.perform((await self.pick(Menu("Commands", choices)))[0])

    async def do_choose_theme(self) -> None:
        before, choices = self.colours, []
        for name in theme_files():
            try:
                theme = load_theme(name)
                choices.append(Choice([(f"{name:<16}", ""), (theme.description, "dim")], theme))
            except LmtuiError as error:
                choices.append(Choice([(f"{name:<16}", ""), ("broken", "bad")], before))
                self.shared.say(str(error), "bad")
        start = next((at for at, each in enumerate(choices) if each.value.name == before.name), 0)
        try:
            before, _ = await self.pick(Menu("Theme", choices, start, preview=self.apply_theme))
            save_to_config("theme", before.name)
        finally:
            self.apply_theme(before)

    def apply_theme(self, theme: Theme) -> None:
        self.colours, self._is_restyled = theme, self.is_running
        self.register_theme(own := theme.for_textual())
        self.theme = own.name

    def refresh_css(self, animate: bool = True) -> None:
        if self._is_restyled:  # or else it parses the styles twice more before the first frame
            super().refresh_css(animate)

    def changed(self) -> None:
        if self._frame is None and self.is_running:
            self._schedule(self._painted + self._link.frame_seconds - time.monotonic())

    async def pick(self, menu: Menu) -> tuple[Any, str]:
        picked: tuple[Any, str] = await self._answer(Picker(menu, self.shared))
        return picked

    async def ask(self, title: str, text: str = "", hint: str = "") -> str:
        return str(await self._answer(Editor(title, text, hint)))

    def show(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        self.push_screen(Viewer(title, lines))

    async def go_to(self, screen: str) -> Any:
        if self.current_mode in self.opened:
            self.base.controller.leave()
        await self.switch_mode(screen)
        controller: Controller = self.opened[screen].controller
        self.call_after_refresh(controller.wake)
        self.changed()
        return controller

    def controller_of(self, screen: str) -> Any:
        return self._build(screen).controller

    def focus_pane(self, name: str) -> None:
        self.base.set_focus(self.base.query_one(f"#{name}"))

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        terminal.copy_through_tmux(text)

    async def _answer(self, dialog: Dialog) -> Any:
        answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

        def settle(result: Any) -> None:
            with suppress(asyncio.InvalidStateError):  # whoever asked has been cancelled
                answer.cancel() if result is None else answer.set_result(result)

        with self._context():
            self.push_screen(dialog, settle)
        return await answer

    def _build(self, name: str) -> BaseScreen:
        if name in self.opened:
            return self.opened[name]
        kind = import_module(f"lmtui.ui.{name}.screen").SCREEN
        self.opened[name] = kind(
            self.shared, actions_of(name, self.launch.keys), **self.launch.opening.get(name, {})
        )
        return self.opened[name]

    def _schedule(self, wait: float) -> None:
        if self._frame:
            self._frame.cancel()
        loop = asyncio.get_running_loop()
        self._frame = loop.call_later(max(wait, 0), self.call_next, self._paint)

    def _paint_next(self) -> None:
        """What a key changes does not wait for the timer."""
        self._painted = 0.0
        if self._frame:
            self._schedule(0)

    def _paint(self) -> None:
        self._frame, self._painted, self._has_waited = None, time.monotonic(), False
        if getattr(self._driver, "is_behind", False):
            self._painted += 0.01 - self._link.frame_seconds
            self.changed()
            return
        for screen in self.screen_stack:
            if isinstance(screen, BaseScreen | Dialog) and screen.is_mounted:
                screen.draw()

    def _save(self) -> None:
        for screen in self.opened.values():
            screen.controller.save()
