"""The tour: all the lessons in a row, or one of them.

It has screens of its own, which are never saved, so it leaves the user's as they were.
"""

from typing import TYPE_CHECKING

from lmtui.ui.actions import BaseView
from lmtui.ui.lessons import LESSONS, Stop
from lmtui.util.errors import LmtuiError, check_keys

if TYPE_CHECKING:
    from lmtui.ui.app import Lmtui

# A model's guesses after a text's very first token are often junk, so the tour never shows them:
# a chat's template comes before its question, and a base model is given half a sentence.
_QUESTION = "Name an animal that would make a good pet."
_OPENING = "When I came home last night, my cat was sleeping on the"


class Tour:
    names: tuple[str, ...] = tuple(LESSONS)

    def __init__(self, app: "Lmtui") -> None:
        self._app, self._context = app, app.context
        self._at: int | None = None
        self._steps: list[tuple[str, Stop]] = []
        """Each with its lesson's title."""
        self._options = app.launch.options
        """Of the model that was in use when the tour began."""

    @property
    def is_running(self) -> bool:
        return self._at is not None

    async def forward(self) -> None:
        if self._at is None:
            await self._begin(*LESSONS)
        elif self._at + 1 < len(self._steps):
            await self._show(self._at + 1)
        else:
            await self.end()
            key_of = self._app.key_of
            self._context.say(f"That was the tour. {key_of('lesson')} repeats a part of it.")

    async def lesson(self, name: str = "") -> None:
        name = name or await self._context.choose(
            "Lessons", {v.title: k for k, v in LESSONS.items()}
        )
        check_keys("The tour", [name.lower()], LESSONS, "lesson")
        await self._begin(name.lower())

    async def back(self) -> None:
        if self._at is None:
            raise LmtuiError(f"No tour is under way. {self._app.key_of('tour')} starts one.")
        await self._show(max(self._at - 1, 0))

    async def end(self) -> None:
        if self._at is not None:
            self._at, self._context.guide = None, ""
            await self._app.screens.leave_scratch()
            if self._context.engine.options != self._options:
                await self._app.models.switch(self._options)

    async def _begin(self, *names: str) -> None:
        if self._at is None:
            self._options = self._context.engine.options
            self._app.screens.enter_scratch()
        self._steps = [(LESSONS[n].title, stop) for n in names for stop in LESSONS[n].stops]
        await self._show(0)

    async def _show(self, at: int) -> None:
        app, (title, stop), self._at = self._app, self._steps[at], at
        controller = await app.go_to(stop.screen)
        keys = {each.name: app.key_of(each.name) for each in app.base.actions}
        self._context.guide = (
            f"Tour {at + 1}/{len(self._steps)} · {title}: {stop.text.format_map(keys)}"
        )
        if isinstance(stop.scene, BaseView):
            controller.open_view(stop.scene)
            return
        info = await self._context.engine.ready()
        if self._at == at:  # the user may have moved on while the model loaded
            prompt = _QUESTION if info.has_chat_template else _OPENING
            controller.demonstrate(prompt, *stop.scene)
