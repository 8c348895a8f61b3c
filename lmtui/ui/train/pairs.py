"""Reviewing the preferences that the user has given in Write."""

from functools import partial

from lmtui.render import training
from lmtui.training import kept_preferences
from lmtui.training.preferences import Preference
from lmtui.ui.context import AppContext
from lmtui.util.errors import LmtuiError, shortened


class Pairs:
    def __init__(self, context: AppContext) -> None:
        self._context = context
        self.listed: list[Preference] = []
        self.problem = ""

    def refresh(self) -> None:
        try:
            self.listed, self.problem = kept_preferences.read(self._context.preferences_dir), ""
        except LmtuiError as error:
            self.listed, self.problem = [], str(error)

    def show(self, row: int) -> None:
        self._context.app.show("A preference", partial(training.preference, self._at(row)))

    async def delete(self, row: int) -> None:
        pair = self._at(row)
        await self._context.confirm(
            f"Delete the pair for '{shortened(pair.question)}'?", "Delete it"
        )
        kept_preferences.remove(self._context.preferences_dir, pair)
        self.refresh()

    def _at(self, row: int) -> Preference:
        if row >= len(self.listed):
            raise LmtuiError("No preference is kept yet.")
        return self.listed[row]
