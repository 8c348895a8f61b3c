"""The app: it puts the parts together, and does what controllers and widgets ask of it."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, cast

from rich.console import RenderableType
from textual import events
from textual.app import App
from textual.screen import ModalScreen
from textual.worker import Worker, get_current_worker

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.models.options import ModelOptions
from lmtui.render.lines import Line
from lmtui.text.figures import count
from lmtui.ui import terminal
from lmtui.ui.actions import Action, Outcome, Tab, key_label
from lmtui.ui.context import AppContext, Menu
from lmtui.ui.controller import Controller
from lmtui.ui.dialogs import Dialog, Editor, Picker, Viewer
from lmtui.ui.global_actions import GlobalActions
from lmtui.ui.keymap import actions_of
from lmtui.ui.llama_setup import LlamaSetup
from lmtui.ui.messages import Reply, ScreenMessage, ScreenQuery
from lmtui.ui.models import Models
from lmtui.ui.painter import Painter
from lmtui.ui.routing import InputRouter
from lmtui.ui.saving import Saver
from lmtui.ui.screen import BaseScreen
from lmtui.ui.screens import Screens
from lmtui.ui.textual_internals import add_filter, mark_as_failed
from lmtui.ui.themes import Theme, load_theme
from lmtui.util.errors import showing_warnings

_SAVE_SECONDS = 0.25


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

    def __init__(self, launch: Launch) -> None:
        super().__init__(
            terminal.MeteredDriver, ansi_color=True if "NO_COLOR" in os.environ else None
        )
        self.launch, self.animation_level = launch, "none"
        terminal.MeteredDriver.link = link = terminal.choose_link(launch.link)
        self.painter = Painter(self, link)
        self._while_mounted = ExitStack()
        self.context = AppContext(launch.options, self)
        self.context.applied.intervention = launch.intervention
        self.screens = Screens(
            self, self.context, launch.opening, partial(actions_of, chosen=launch.keys)
        )
        self.opened = self.screens.own
        self._saver = Saver(self.context, lambda: [s.controller for s in self.opened.values()])
        self._dialog_texts = self.context.store.persist("dialogs", dict[str, str], dict[str, str]())
        self.models = Models(self.context, lambda: self.base.controller.wake())
        self.llama = LlamaSetup(self.context)
        self.global_actions = GlobalActions(self, self.screens, self._saver)
        self.input = InputRouter(self, self.screens, self.painter, self.global_actions).queue
        few_colours = self.console.color_system == "standard" or self.no_color
        self.apply_theme(launch.theme or load_theme("16-colour" if few_colours else "dark"))
        self.stylesheet.set_variables(self.get_css_variables())
        if launch.ascii:
            add_filter(self, terminal.AsciiFilter())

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
        self.set_interval(1, self.llama.poll)
        self.call_later(self.screen.refresh)  # Textual drops the frames made while the app mounts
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
        mark_as_failed(self)
        super().panic(*renderables)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent | events.Paste) and not event.is_forwarded:
            self.input.put(event)
        else:
            await super().on_event(event)

    def perform(self, action: Action[Any], argument: str = "") -> None:
        screen = self.base
        self.context.clear_messages()
        action = screen.adapt(action)
        if action.then_type:
            screen.focus_field()
        if argument and action.argument:
            self.act(partial(action.argument.run, screen, argument))
        else:
            self.act(partial(action.run, screen))

    async def perform_on(self, screen: Tab, action: Action[Any], argument: str) -> None:
        await self.go_to(screen)
        self.perform(action, argument)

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

    def on_text_selected(self) -> None:
        if text := self.screen.get_selected_text():
            self.copy_to_clipboard(text)
            self.context.say(f"Sent {count(len(text), 'character')} to your clipboard.")
            self.base.focus_field()

    def apply_theme(self, theme: Theme) -> None:
        self.colours, self._is_restyled = theme, self.is_running
        self.register_theme(own := theme.for_textual())
        self.theme = own.name

    def refresh_css(self, animate: bool = True) -> None:
        if self._is_restyled:  # or else it parses the styles twice more before the first frame
            super().refresh_css(animate)

    def changed(self) -> None:
        self.painter.request_frame()

    async def pick(self, menu: Menu) -> tuple[Any, str]:
        picked: tuple[Any, str] = await self._answer(Picker(menu, self.context))
        return picked

    async def open(self, dialog: ModalScreen[Any]) -> Any:
        assert isinstance(dialog, Dialog)
        return await self._answer(dialog)

    async def ask(self, title: str, text: str = "", hint: str = "") -> str:
        """Asks for a text. If the app ends meanwhile, the same question later starts with it."""
        drafts, question = self._dialog_texts, f"{title}\n{text}"
        if question in drafts.value:
            text, hint = drafts.value[question], f"This is what you had typed last time. {hint}"

        def forget() -> None:
            drafts.set({each: typed for each, typed in drafts.value.items() if each != question})

        editor = Editor(
            title, text, hint, lambda typed: drafts.set(drafts.value | {question: typed})
        )
        return str(await self._answer(editor, forget))

    def show(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        self.push_screen(Viewer(title, lines))

    async def go_to(self, screen: Tab) -> Controller[Any]:
        return await self.screens.show(screen)

    async def send(self, message: ScreenMessage) -> None:
        if outcome := (await self.go_to(message.TO)).receive(message):
            await outcome

    def reply_to(self, query: ScreenQuery[Reply]) -> Reply:
        return cast(Reply, self.controller_of(query.TO).reply(query))

    def controller_of(self, screen: Tab) -> Controller[Any]:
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
        """Opens a dialog and returns its answer. Later input waits for what is done with that."""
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
