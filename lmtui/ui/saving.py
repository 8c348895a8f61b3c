"""Saving all work as it changes, and finding it another place when the data folder fails."""

import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.controller import Controller
from lmtui.util import storage
from lmtui.util.errors import LmtuiError
from lmtui.util.files import user_path

_WAYS_OUT = (
    Choice([("Save it in another folder, and quit", "")], True),
    Choice([("Quit, and lose it", "bad")], False),
)


class Saver:
    def __init__(
        self, context: AppContext, controllers: Callable[[], Iterable[Controller[Any]]]
    ) -> None:
        self._context, self._controllers = context, controllers
        self._store = context.store
        """The user's own, even while the tour has put another in its place."""

    def save(self) -> None:
        """Saves what has changed. A failure is shown until a later call succeeds."""
        context, problem = self._context, ""
        for save in (*(each.save for each in self._controllers()), self._store.save):
            try:
                save()
            except LmtuiError as error:
                problem = problem or f"{error} lmtui keeps trying; quitting offers another place."
        if problem != context.unsaved:
            context.unsaved = problem
            context.app.changed()

    def close(self) -> None:
        self._store.close()

    async def save_before_quitting(self) -> str:
        """Saves, offering another place if that fails. Returns any note to print at the end."""
        app = self._context.app
        self.save()
        if not self._context.unsaved:
            return ""
        wants_copy, _ = await app.pick(Menu("Your work is not saved", _WAYS_OUT, typing=False))
        if not wants_copy:
            return ""
        hint = "A folder on a disk with room. Its lmtui/ gets your work."
        ask = self._context.ask_until_valid
        return await ask("Save your work in", self._save_in, str(Path.cwd()), hint)

    def _save_in(self, name: str) -> str:
        """Copies the work to a folder, and returns how to go on with it."""
        try:
            folder = user_path(name.strip()).resolve()
            has_session = self._copy_to(folder / "lmtui")
        except UnicodeEncodeError as error:
            raise LmtuiError(str(error)) from None
        except OSError as error:
            raise LmtuiError(f"Could not save there: {error.strerror}.") from None
        command = f"XDG_DATA_HOME={shlex.quote(str(folder))} lmtui"
        if has_session:
            command += " --resume"
        return f"Your work is in {folder / 'lmtui'}. To go on with it: {command}"

    def _copy_to(self, folder: Path) -> bool:
        """Copies the work, laid out as the data folder is. Returns whether it holds a session."""
        storage.make_folder(folder, private=True)
        copied = [each.save_copy(folder) for each in self._controllers()]
        self._store.copy_to(folder / self._store.folder.name)
        return any(copied)
