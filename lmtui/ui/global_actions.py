"""The actions that every screen has: their table, and what they do."""

from functools import partial
from typing import Any, Protocol, cast

from rich.text import Text
from textual.app import App

from lmtui.ui.actions import Action, Argument, BaseView, Outcome, Tab, screen_actions
from lmtui.ui.context import Choice, Menu
from lmtui.ui.dialogs import Dialog
from lmtui.ui.help import help_page
from lmtui.ui.saving import Saver
from lmtui.ui.screen import BaseScreen
from lmtui.ui.screens import Screens
from lmtui.ui.shell import Shell
from lmtui.ui.themes import load_theme, theme_files
from lmtui.ui.tour import LESSONS, Tour
from lmtui.ui.views import SCREENS, SYNONYMS, VIEWS
from lmtui.ui.widgets.field import MAX_PASTE, field_in
from lmtui.ui.widgets.pane import app_of
from lmtui.util.config import save_to_config
from lmtui.util.errors import LmtuiError


class GlobalActions:
    def __init__(self, app: App[None], screens: Screens, saver: Saver) -> None:
        self._app, self._shell = app, cast(Shell, app)
        self._context, self._screens, self._saver = self._shell.context, screens, saver
        self.tour: Tour = Tour(self._context, screens, self._shell.models)
        self._is_quitting = self._is_interrupted = False

    async def go_to(self, tab: Tab, view: BaseView | None = None) -> None:
        controller = await self._screens.show(tab)
        if view:
            controller.open_view(view)

    def stop(self) -> Outcome:
        """Stops the loading, else the screen's work, else the tour; or goes back to the field."""
        base = self._screens.current
        controller = base.controller
        is_in_pane = base.field.display and self._app.focused is not base.field
        if self._context.engine.state == "loading" and (
            controller.work.is_running or not is_in_pane
        ):
            self._context.engine.cancel_loading()
            self._context.say("Loading was cancelled.")
        elif not controller.work.is_running:
            if self.tour.is_running and not is_in_pane:
                return self.tour.end()
            base.focus_field()
        controller.stop()
        return None

    def interrupt(self) -> Outcome:
        """Undoes one thing for each Ctrl+C, and quits only if that was the last key too."""
        screen, again = self._app.screen, f"{self._shell.key_of('interrupt')} again quits."
        field, was_pressed = field_in(self._app.screen), self._is_interrupted
        if isinstance(screen, Dialog):
            if field and field.text:
                field.retype("")
            else:
                screen.action_leave()
            return None
        if self._screens.current.controller.work.is_running:
            self.stop()
            self._context.say(
                f"Stopped. {again}" if field is None or not field.text else "Stopped."
            )
        elif field and field.text:
            self._screens.current.command_line.clear()
            self._screens.current.focus_field()
            self._context.say(f"Cleared; ^y brings it back. {again}")
        elif was_pressed:
            return self.leave()
        else:
            self._context.say(again)
        self._is_interrupted = True
        return None

    def edit_externally(self) -> None:
        from lmtui.ui.external_editor import edit_externally

        if (field := field_in(self._app.screen)) is None:
            raise LmtuiError("There is no field here to edit.")
        if self._app.is_headless:
            raise LmtuiError("An editor needs a terminal.")
        self._saver.save()
        failure = None
        with self._app.suspend():  # which does not take the terminal back after an exception
            try:
                text = edit_externally(field.text)
            except LmtuiError as error:
                failure = error
        if failure:
            raise failure
        if len(text) > MAX_PASTE:
            raise LmtuiError(f"That text is over {MAX_PASTE:,} characters. Attach it as a file.")
        self._app.screen.set_focus(field)
        field.retype(text)

    async def leave(self) -> None:
        if self._is_quitting:
            return
        self._is_quitting = True
        try:
            farewell = await self._saver.save_before_quitting()
        finally:
            self._is_quitting = False
        if not farewell and not self._context.unsaved:
            commands = (each.controller.resume_command() for each in self._screens.own.values())
            if command := next(filter(None, commands), ""):
                farewell = f"To go on with this chat: {command}"
        self._app.exit(message=Text(farewell, overflow="fold") if farewell else None)

    def show_help(self) -> None:
        base, focused = self._screens.current, self._app.focused
        page = partial(help_page, base.actions, focused.id if focused else None)
        self._shell.show(f"Help: {SCREENS[base.NAME]}", page)

    def show_command(self) -> None:
        from lmtui.ui.repeating import show_command  # it imports the jobs of every screen

        controller = self._screens.current.controller
        show_command(self._context, controller.view if controller.VIEWS else None)

    async def open_palette(self) -> None:
        (action, argument), _ = await self._shell.pick(
            self._screens.current.command_line.commands.palette()
        )
        self._shell.perform(action, argument)

    def set_theme(self, name: str) -> None:
        self._shell.apply_theme(theme := load_theme(name))
        save_to_config("theme", theme.name)

    async def choose_theme(self) -> None:
        before, choices = self._shell.colours, []
        for name in theme_files():
            try:
                theme = load_theme(name)
                choices.append(Choice([(f"{name:<16}", ""), (theme.description, "dim")], theme))
            except LmtuiError as error:
                choices.append(Choice([(f"{name:<16}", ""), ("broken", "bad")], before))
                self._context.say(str(error), "bad")
        start = next((at for at, each in enumerate(choices) if each.value.name == before.name), 0)
        try:
            before, _ = await self._shell.pick(
                Menu("Theme", choices, start, preview=self._shell.apply_theme)
            )
            save_to_config("theme", before.name)
        finally:
            self._shell.apply_theme(before)

    def toggle_stats(self) -> None:
        self._context.shows_stats = not self._context.shows_stats

    def forget_interrupt(self) -> None:
        if self._is_interrupted:
            self._is_interrupted = False
            self._context.say()


class _HasGlobalActions(Protocol):
    global_actions: GlobalActions


def _of(screen: BaseScreen) -> GlobalActions:
    return cast(_HasGlobalActions, screen.app).global_actions


EVERYWHERE: tuple[Action[BaseScreen], ...] = (
    Action("stop", "escape", "Stop the work in hand", lambda s: _of(s).stop(), synonyms="cancel"),
    Action(
        "interrupt",
        "ctrl+c",
        "Stop the work, else clear the field; pressed again, quit",
        lambda s: _of(s).interrupt(),
        in_dialogs=True,
    ),
    Action(
        "palette",
        "ctrl+p",
        "Find a command",
        lambda s: _of(s).open_palette(),
        "commands",
        synonyms="menu, commands",
    ),
    Action(
        "slash",
        "/",
        "Find a command, from outside the field",
        lambda s: _of(s).open_palette(),
        when=lambda s: s.focused is not s.field,
    ),
    Action(
        "external_editor",
        "ctrl+x",
        "Edit the field's text in $EDITOR",
        lambda s: _of(s).edit_externally(),
        slash="editor",
        synonyms="vim, emacs, nano",
        in_dialogs=True,
    ),
    Action(
        "help",
        "f1",
        "Help: the keys, and what each number means",
        lambda s: _of(s).show_help(),
        "help",
        synonyms="keys, shortcuts, glossary",
    ),
    Action("next_view", "f8", "Next view of this screen", lambda s: s.controller.next_view()),
    Action(
        "previous_view", "f7", "Previous view of this screen", lambda s: s.controller.next_view(-1)
    ),
    Action(
        "switch_backend",
        "ctrl+l",
        "Switch between PyTorch and llama.cpp",
        lambda s: s.shell.models.switch_backend(),
        slash="backend",
    ),
    Action(
        "choose_model",
        "ctrl+o",
        "Choose a model, its quantization or a server",
        lambda s: s.shell.models.choose_model(),
        slash="model",
        synonyms="models, load, quantization, server",
        argument=Argument(
            "NAME", lambda s, name: s.shell.models.load(name), lambda s: s.shell.models.names()
        ),
        then_type=True,
    ),
    Action(
        "choose_device",
        "",
        "Choose a GPU",
        lambda s: s.shell.models.choose_device(),
        slash="device",
        synonyms="gpu, cuda, cpu",
    ),
    Action(
        "install_llama",
        "",
        "Compile and install llama.cpp, in the background",
        lambda s: s.shell.llama.install(),
        synonyms="build, setup",
    ),
    Action(
        "free",
        "",
        "Free the model's memory, or load it again",
        lambda s: s.shell.models.free(),
        synonyms="unload, reload",
    ),
    Action(
        "show_command",
        "",
        "Show and copy the shell command that repeats the latest job",
        lambda s: _of(s).show_command(),
        slash="command",
        synonyms="cli, shell, reproduce",
    ),
    Action(
        "stats",
        "",
        "Show or hide the model's memory and the drafts accepted, in the status line",
        lambda s: _of(s).toggle_stats(),
        synonyms="memory, speculation",
    ),
    Action(
        "choose_theme",
        "",
        "Choose a theme",
        lambda s: _of(s).choose_theme(),
        slash="theme",
        synonyms="colours, colors, dark mode, light mode",
        argument=Argument("NAME", lambda s, name: _of(s).set_theme(name), lambda s: theme_files()),
    ),
    Action(
        "tour",
        "f10",
        "Tour: start it, or go to its next step",
        lambda s: _of(s).tour.forward(),
        synonyms="tutorial",
    ),
    Action(
        "lesson",
        "",
        "Take one lesson of the tour",
        lambda s: _of(s).tour.lesson(),
        synonyms="lessons, learn",
        argument=Argument("NAME", lambda s, name: _of(s).tour.lesson(name), lambda s: LESSONS),
    ),
    Action("tour_back", "alt+j shift+f10", "Tour: go back a step", lambda s: _of(s).tour.back()),
    Action("tour_end", "alt+q", "Tour: end it", lambda s: _of(s).tour.end()),
    Action(
        "quit", "ctrl+q", "Quit", lambda s: _of(s).leave(), synonyms="exit, bye", in_dialogs=True
    ),
)

IN_A_CHAT: tuple[Action[BaseScreen], ...] = (
    Action(
        "recall_earlier",
        "up",
        "Recall the message before",
        lambda s: s.command_line.recall(1),
        panes="field",
        when=lambda s: s.field.is_on_first_row and s.command_line.history.has_earlier,
    ),
    Action(
        "recall_later",
        "down",
        "Recall the message after",
        lambda s: s.command_line.recall(-1),
        panes="field",
        when=lambda s: s.field.is_on_last_row and s.command_line.history.has_later,
    ),
    Action(
        "search_history",
        "alt+h",
        "Search the earlier messages",
        lambda s: s.command_line.search_history(),
        panes="field",
        slash="history",
        then_type=True,
    ),
)


def shared_actions() -> list[Action[Any]]:
    """Returns the actions of `EVERYWHERE`, and one to reach each screen and each view."""
    tabs = [_to_screen(tab, number) for number, tab in enumerate(SCREENS, 2)]
    views = [_to_view(tab, view) for tab, kind in VIEWS.items() for view in kind]
    return [*EVERYWHERE, *tabs, *views, *_TO_VERSUS]


def _perform_on(tab: Tab, name: str, screen: BaseScreen) -> Outcome:
    action = next(each for each in screen_actions(tab) if each.name == name)
    return app_of(screen).perform_on(tab, action, "")


_TO_VERSUS: tuple[Action[BaseScreen], ...] = (
    Action(
        "compare_free_running",
        "",
        "Have Compare's two sides write from one prompt, in Write",
        partial(_perform_on, Tab.COMPARE, "versus_sides"),
        synonyms="a/b write",
    ),
    Action(
        "train_gains",
        "",
        "Have a tuned model and its base answer one prompt, in Write",
        partial(_perform_on, Tab.TRAIN, "versus_base"),
        synonyms="before and after",
    ),
)


def _to_screen(tab: Tab, number: int) -> Action[BaseScreen]:
    return Action(tab.value, f"f{number}", f"Go to {SCREENS[tab]}", lambda s: _of(s).go_to(tab))


def _to_view(tab: Tab, view: BaseView) -> Action[BaseScreen]:
    word = view.name.lower()
    return Action(
        f"{tab}_{word}",
        "",
        f"Go to {SCREENS[tab]}: {view}",
        lambda s: _of(s).go_to(tab, view),
        slash=f"{tab}-{word.replace('_', '-')}",
        synonyms=", ".join(filter(None, (view.lower(), SYNONYMS.get(view)))),
    )
