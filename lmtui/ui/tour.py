"""A guided tour. Each step sets up a real screen, and leaves the figures to the model.

It has screens of its own, which are never saved, so it leaves the user's as they were.
"""

from typing import TYPE_CHECKING, NamedTuple

from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.ui.actions import BaseView, Tab
from lmtui.ui.compare.actions import View as Compare
from lmtui.ui.fewshot.actions import View as FewShot
from lmtui.ui.inspect.actions import View as Inspect

if TYPE_CHECKING:
    from lmtui.ui.app import Lmtui

# A model's guesses after a text's very first token are often junk, so the tour never shows them:
# a chat's template comes before its question, and a base model is given half a sentence.
_QUESTION = "Name an animal that would make a good pet."
_OPENING = "When I came home last night, my cat was sleeping on the"


class Writing(NamedTuple):
    settings: Settings
    limit: int | None = None


class Stop(NamedTuple):
    screen: Tab
    scene: BaseView | Writing
    text: str
    """An action's name in braces stands for its key."""


STOPS = (
    Stop(
        Tab.INSPECT,
        Inspect.TOKENS,
        "A model reads tokens, not words. Type a rare word or a number, and see how it is cut. "
        "Nothing that you do in the tour is kept.",
    ),
    Stop(
        Tab.WRITE,
        Writing(Settings(), limit=0),
        "The model gives every possible next token a probability. Press {step} to draw one.",
    ),
    Stop(
        Tab.WRITE,
        Writing(Settings(top_p=0.9), limit=0),
        "Press {settings}, then move temperature and top-p with the arrows. The model's "
        "probabilities stay as they are; the chances of being drawn change.",
    ),
    Stop(
        Tab.WRITE,
        Writing(Settings(temperature=0.0, max_tokens=24)),
        "Greedy decoding takes the top token each time. Press {explore}, "
        "then ←, to see what it passed over.",
    ),
    Stop(
        Tab.WRITE,
        Writing(Settings(beams=4, max_tokens=24)),
        "Beam search keeps several texts alive, and picks the likeliest whole. "
        "Is it the greedy one?",
    ),
    Stop(
        Tab.COMPARE,
        Compare.SCORE,
        "Perplexity sums up how surprised the model is by a text. "
        "Type a sentence of your own, then a scrambled one.",
    ),
    Stop(
        Tab.INSPECT,
        Inspect.ATTENTION,
        "A GPT looks only left, so its map is a triangle. BERT's is a square. "
        "Press tab, then the arrows.",
    ),
    Stop(
        Tab.INSPECT,
        Inspect.FILL_MASK,
        "BERT sees both sides of a gap. Change the words after [MASK]: only its guesses move.",
    ),
    Stop(
        Tab.FEWSHOT,
        FewShot.WORKBENCH,
        "A few examples can teach a task with no training. Press tab, "
        "pick an example, and switch it off with {toggle_shot}.",
    ),
)


class Tour:
    def __init__(self, app: "Lmtui") -> None:
        self._app, self._shared = app, app.shared
        self._at: int | None = None
        self._options = app.launch.options
        """Of the model that was in use when the tour began."""

    @property
    def is_running(self) -> bool:
        return self._at is not None

    async def forward(self) -> None:
        if self._at is None:
            self._options = self._shared.engine.options
            self._app.screens.enter_scratch()
            await self._show(0)
        elif self._at + 1 < len(STOPS):
            await self._show(self._at + 1)
        else:
            await self.end()
            self._shared.say(f"That was the tour. {self._app.key_of('help')} explains each number.")

    async def back(self) -> None:
        if self._at is None:
            raise LmtuiError(f"No tour is under way. {self._app.key_of('tour')} starts one.")
        await self._show(max(self._at - 1, 0))

    async def end(self) -> None:
        if self._at is not None:
            self._at, self._shared.guide = None, ""
            await self._app.screens.leave_scratch()
            if self._shared.engine.options != self._options:
                await self._app.models.switch(self._options)

    async def _show(self, at: int) -> None:
        app, stop, self._at = self._app, STOPS[at], at
        controller = await app.go_to(stop.screen)
        keys = {each.name: app.key_of(each.name) for each in app.base.actions}
        self._shared.guide = f"Tour {at + 1}/{len(STOPS)}: {stop.text.format_map(keys)}"
        if isinstance(stop.scene, BaseView):
            controller.open_view(stop.scene)
            return
        info = await self._shared.engine.ready()
        if self._at == at:  # the user may have moved on while the model loaded
            prompt = _QUESTION if info.has_chat_template else _OPENING
            controller.demonstrate(prompt, *stop.scene)
