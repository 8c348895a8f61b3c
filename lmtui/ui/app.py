"""The app: it routes keys to controllers, and paints what they hold on a timer."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, cast

from rich.console import RenderableType
from rich.text import Text
from textual import events
from textual.app import App
from textual.worker import Worker, get_current_worker

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.models.options import ModelOptions
from lmtui.render.lines import Line
from lmtui.text.figures import count
from lmtui.ui import terminal
from lmtui.ui.actions import Action, BaseView, Outcome, Tab
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.controller import Controller
from lmtui.ui.dialogs import Dialog, Editor, Picker, Viewer
from lmtui.ui.help import help_page
from lmtui.ui.input_queue import InputQueue
from lmtui.ui.keymap import SCREENS, key_index, key_label
from lmtui.ui.messages import Message, Query, Reply
from lmtui.ui.models import Models
from lmtui.ui.saving import Saver
from lmtui.ui.screen import BaseScreen
from lmtui.ui.screens import Screens
from lmtui.ui.themes import Theme, load_theme, theme_files
from lmtui.ui.tour import Tour
from lmtui.ui.widgets.field import MAX_PASTE, Field
from lmtui.util.config import save_to_config
from lmtui.util.errors import LmtuiError, showing_warnings

_SAVE_SECONDS = 0.25
_ECHO_SECONDS = 0.015
_NUMBERED = "2134567890"
"""The digits that an action's keys stand for, in order, when they are not digits themselves."""


class Launch(NamedTuple):
    options: ModelOptions
    opening: Mapping[str, Mapping[str, Any]] = {}
    """For each screen, the arguments of its controller."""
    screen: Tab = Tab.WRITE
    theme: Theme | None = None
    keys: Mapping[str, str] = {}
    link: str | None = None
    ascii: bool = False
    idle_minutes: float = 30
    warnings: Sequence[str] = ()
    """What was said while the flags' files were read."""
    intervention: Intervention = UNCHANGED


class Lmtui(App[None], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    VERTICAL_BREAKPOINTS = [(0, "short"), (32, "tall")]
    models: Models
    screens: Screens
    tour: Tour

    def __init__(self, launch: Launch) -> None:
        super().__init__(
            terminal.MeteredDriver, ansi_color=True if "NO_COLOR" in os.environ else None
        )
        self.launch, self.animation_level = launch, "none"
        self._link = terminal.MeteredDriver.link = terminal.choose_link(launch.link)
        self._frame: asyncio.TimerHandle | None = None
        self._painted, self._has_waited = 0.0, False
        self._last_key: str | None = None
        self._is_quitting = self._is_interrupted = False
        self._while_mounted = ExitStack()
        self.input = InputQueue(self, self._dispatch)
        self.context = AppContext(launch.options, self)
        self.context.applied.intervention = launch.intervention
        self.screens = Screens(self)
        self.opened = self.screens.own
        self._saver = Saver(self.context, lambda: [s.controller for s in self.opened.values()])
        self._dialog_texts = self.context.store.persist("dialogs", dict[str, str], dict[str, str]())
        self.models = Models(self.context, lambda: self.base.controller.wake())
        self.tour = Tour(self)
        few_colours = self.console.color_system == "standard" or self.no_color
        self.apply_theme(launch.theme or load_theme("16-colour" if few_colours else "dark"))
        self.stylesheet.set_variables(self.get_css_variables())
        if launch.ascii:
            self._filters.append(terminal.AsciiFilter())

    @property
    def base(self) -> BaseScreen:
        """The screen under any dialogs."""
        return self.screens.current

    async def on_mount(self) -> None:
        for text in self.launch.warnings:
            self.context.warn(text)
        loop = asyncio.get_running_loop()

        def warn_from_any_thread(text: str) -> None:
            loop.call_soon_threadsafe(self.context.warn, text)

        self._while_mounted.enter_context(showing_warnings(warn_from_any_thread))
        await self.go_to(self.launch.screen)
        self.run_worker(self.input.run(), group="input")
        self.set_interval(_SAVE_SECONDS, self._saver.save)
        self.set_interval(1, lambda: self.models.free_if_idle(self.launch.idle_minutes))
        if not self.is_headless:
            terminal.watch_for_the_end(self._saver.save, self.exit)

    async def on_unmount(self) -> None:
        self._saver.save()
        await self.context.close()
        self._saver.save()  # what the cancelled work left behind
        self._saver.close()
        self._while_mounted.close()

    def on_resize(self) -> None:
        self.changed()

    def panic(self, *renderables: RenderableType) -> None:
        self._return_code = 1  # Textual leaves it at 0 when its input thread fails
        super().panic(*renderables)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent | events.Paste) and not event.is_forwarded:
            self.input.put(event)
        else:
            await super().on_event(event)

    async def _dispatch(self, event: events.Event) -> None:
        """One key, paste or click. Everything before it has taken effect."""
        if isinstance(event, events.Key):
            await self._dispatch_key(event)
            return
        if isinstance(event, events.Paste | events.MouseDown):
            self._catch_up(None)
            self._forget_interrupt()
        if isinstance(event, events.Paste):
            self.app_focus = True
            if field := self._field_in_use():
                self.screen.set_focus(field)  # a pane would drop the text
        await super().on_event(event)

    async def _dispatch_key(self, key: events.Key) -> None:
        self.app_focus = True  # it gives the focus back, if the terminal had said that it was gone
        screen = self.screen
        if isinstance(screen, Dialog) and not await self.input.wait_for(
            partial(screen.awaited_by, key.key)
        ):
            return
        if "alt+" in key.key:
            key.character = None  # or else a field would type the letter
        is_typing = isinstance(self.focused, Field) and (key.is_printable or key.key == "backspace")
        self._catch_up("typing" if is_typing else key.key)
        if key_index(self.base.action("interrupt"), key) is None:
            self._forget_interrupt()
        if screen is self.base and self.base.command_line.handle_key(key.key):
            self._paint_next()
            self.changed()
            return
        for action in self.base.available():
            at = key_index(action, key)
            is_live = not isinstance(screen, Dialog) or (
                action.in_dialogs and key.key not in screen.own_keys
            )
            if at is not None and is_live and action.when(self.base):
                digit = key.key if key.key.isdecimal() else _NUMBERED[at % len(_NUMBERED)]
                self._paint_next()
                self.perform(action, digit if action.numbered else "")
                return
        if not is_typing:
            self._paint_next()
        elif self._frame and not self._has_waited:
            self._has_waited = True  # the character goes out alone, ahead of the stream
            self._schedule(max(self._frame.when() - time.monotonic(), _ECHO_SECONDS))
        await super().on_event(key)

    def _forget_interrupt(self) -> None:
        if self._is_interrupted:
            self._is_interrupted = False
            self.context.say()

    def _catch_up(self, key: str | None) -> None:
        """Panes learn their rows and the focus by drawing, so input must not run ahead of it.

        A run of typing, or of one held key, can wait for the link.
        """
        self.base.command_line.take_offer()
        if self._frame and (key is None or key != self._last_key):
            self._draw()
        self._last_key = key

    def perform(self, action: Action[Any], argument: str = "") -> None:
        screen = self.base
        self.context.clear_messages()
        if action.then_type:
            screen.focus_field()
        if argument and action.argument:
            self.attempt(partial(action.argument.run, screen, argument))
        else:
            self.attempt(partial(action.run, screen))

    async def perform_on(self, screen: Tab, action: Action[Any], argument: str) -> None:
        await self.go_to(screen)
        self.perform(action, argument)

    def attempt(self, deed: Callable[[], Outcome]) -> None:
        self.act(deed)

    def act(self, deed: Callable[[], Outcome]) -> None:
        with self.context.showing_errors():
            if (outcome := deed()) is not None:
                self.input.hold(self.context.start_worker(lambda: outcome))
        self.changed()

    def on_worker_state_changed(self, event: Worker.StateChanged) -> None:
        if event.worker.is_finished:
            self.input.release(event.worker)

    def release_input(self) -> None:
        self.input.release_soon()

    def stop(self) -> Outcome:
        controller = self.base.controller
        is_in_pane = self.base.field.display and self.focused is not self.base.field
        if self.context.engine.state == "loading" and (
            controller.work.is_running or not is_in_pane
        ):
            self.context.engine.cancel_loading()
            self.context.say("Loading was cancelled.")
        elif not controller.work.is_running:
            if self.tour.is_running and not is_in_pane:
                return self.tour.end()
            self.base.focus_field()
        controller.stop()
        return None

    def interrupt(self) -> Outcome:
        """Ctrl+C undoes one thing at a time, and quits only if it was the last key too."""
        screen, again = self.screen, f"{self.key_of('interrupt')} again quits."
        field, was_pressed = self._field_in_use(), self._is_interrupted
        if isinstance(screen, Dialog):
            if field and field.text:
                field.retype("")
            else:
                screen.action_leave()
            return None
        if self.base.controller.work.is_running:
            self.stop()
            self.context.say(f"Stopped. {again}" if field is None or not field.text else "Stopped.")
        elif field and field.text:
            self.base.command_line.clear()
            self.base.focus_field()
            self.context.say(f"Cleared; ^y brings it back. {again}")
        elif was_pressed:
            return self.leave()
        else:
            self.context.say(again)
        self._is_interrupted = True
        return None

    def edit_externally(self) -> None:
        from lmtui.ui.external_editor import edit_externally

        if (field := self._field_in_use()) is None:
            raise LmtuiError("There is no field here to edit.")
        if self.is_headless:
            raise LmtuiError("An editor needs a terminal.")
        self._saver.save()
        failure = None
        with self.suspend():  # which does not take the terminal back after an exception
            try:
                text = edit_externally(field.text)
            except LmtuiError as error:
                failure = error
        if failure:
            raise failure
        if len(text) > MAX_PASTE:
            raise LmtuiError(f"That text is over {MAX_PASTE:,} characters. Attach it as a file.")
        self.screen.set_focus(field)
        field.retype(text)

    def on_text_selected(self) -> None:
        if text := self.screen.get_selected_text():
            self.copy_to_clipboard(text)
            self.context.say(f"Sent {count(len(text), 'character')} to your clipboard.")
            self.base.focus_field()

    async def leave(self) -> None:
        if self._is_quitting:
            return
        self._is_quitting = True
        try:
            farewell = await self._saver.save_before_quitting()
        finally:
            self._is_quitting = False
        if not farewell and not self.context.unsaved:
            commands = (each.controller.resume_command() for each in self.opened.values())
            if command := next(filter(None, commands), ""):
                farewell = f"To go on with this chat: {command}"
        self.exit(message=Text(farewell, overflow="fold") if farewell else None)

    def show_help(self) -> None:
        page = partial(help_page, self.base.actions, self.focused.id if self.focused else None)
        self.show(f"Help: {SCREENS[self.base.NAME]}", page)

    async def open_palette(self) -> None:
        (action, argument), _ = await self.pick(self.base.command_line.commands.palette())
        self.perform(action, argument)

    def theme_names(self) -> list[str]:
        return list(theme_files())

    def set_theme(self, name: str) -> None:
        self.apply_theme(theme := load_theme(name))
        save_to_config("theme", theme.name)

    async def choose_theme(self) -> None:
        before, choices = self.colours, []
        for name in theme_files():
            try:
                theme = load_theme(name)
                choices.append(Choice([(f"{name:<16}", ""), (theme.description, "dim")], theme))
            except LmtuiError as error:
                choices.append(Choice([(f"{name:<16}", ""), ("broken", "bad")], before))
                self.context.say(str(error), "bad")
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
        picked: tuple[Any, str] = await self._answer(Picker(menu, self.context))
        return picked

    async def open(self, dialog: Dialog) -> Any:
        return await self._answer(dialog)

    async def ask(self, title: str, text: str = "", hint: str = "") -> str:
        """If the app ends while this is open, the same question next time starts with the text."""
        kept, question = self._dialog_texts, f"{title}\n{text}"
        if question in kept.value:
            text, hint = kept.value[question], f"This is what you had typed last time. {hint}"

        def forget() -> None:
            kept.set({each: typed for each, typed in kept.value.items() if each != question})

        editor = Editor(title, text, hint, lambda typed: kept.set(kept.value | {question: typed}))
        return str(await self._answer(editor, forget))

    def show(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        self.push_screen(Viewer(title, lines))

    async def go_to(self, screen: Tab) -> Any:
        shown = await self.screens.switch(screen)
        shown.focus_field()
        self.call_after_refresh(self._wake, shown.controller)
        self.changed()
        return shown.controller

    async def send(self, message: Message) -> None:
        await self.go_to(message.TO)
        if outcome := self.screens.get(message.TO).controller.receive(message):
            await outcome

    def reply_to(self, query: Query[Reply]) -> Reply:
        return cast(Reply, self.screens.get(query.TO).controller.reply(query))

    async def go_to_view(self, screen: Tab, view: BaseView) -> None:
        (await self.go_to(screen)).open_view(view)

    def controller_of(self, screen: Tab) -> Any:
        return self.screens.get(screen).controller

    def focus_pane(self, name: str) -> None:
        self.base.set_focus(self.base.query_one(f"#{name}"))

    def is_on(self, screen: Tab) -> bool:
        return self.base.NAME is screen

    def has_focus_in(self, screen: Tab, *panes: str) -> bool:
        is_on_top = self.screen is self.screens.in_use.get(screen)
        return is_on_top and self.focused is not None and self.focused.id in panes

    def key_of(self, action: str) -> str:
        for each in self.base.actions:
            if each.name == action:
                return key_label(each) or f"/{each.command}"
        return f"/{action.replace('_', '-')}"

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        terminal.copy_through_tmux(text)

    async def _answer(self, dialog: Dialog, when_left: Callable[[], None] = lambda: None) -> Any:
        """Input goes to the dialog, and then waits for what the asker does with its answer."""
        answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        asker = get_current_worker()

        def settle(result: Any) -> None:
            when_left()
            if answer.done():  # the asker has been cancelled
                return
            self.input.hold(asker)
            if result is None:
                answer.cancel()
            else:
                answer.set_result(result)

        dialog.when_left = settle
        self.push_screen(dialog)
        self.input.release(asker)
        return await answer

    def _field_in_use(self) -> Field | None:
        return next((each for each in self.screen.query(Field) if each.display), None)

    def _wake(self, controller: Controller[Any]) -> None:
        if controller is self.base.controller:  # or else the user has moved on already
            controller.wake()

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
        if not self.is_running:  # its widgets are being taken down
            return
        if isinstance(self._driver, terminal.MeteredDriver) and self._driver.is_behind:
            self._painted += 0.01 - self._link.frame_seconds
            self.changed()
            return
        self._draw()

    def _draw(self) -> None:
        for screen in self.screen_stack:
            if isinstance(screen, BaseScreen | Dialog) and screen.is_mounted:
                screen.draw()
