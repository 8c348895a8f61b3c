"""A guided tour. Each step sets up a real screen, and leaves the figures to the model."""

from typing import Any, NamedTuple

from lmtui.decoding.settings import Settings
from lmtui.ui.actions import Tab
from lmtui.ui.compare.actions import View as Compare
from lmtui.ui.fewshot.actions import View as FewShot
from lmtui.ui.inspect.actions import View as Inspect
from lmtui.ui.shared import Shared


class Stop(NamedTuple):
    screen: Tab
    scene: dict[str, Any]
    text: str


_CAT = "The cat sat on the"
STOPS = (
    Stop(
        Tab.INSPECT,
        {"view": Inspect.TOKENS},
        "A model reads tokens, not words. Type a rare word or a number, and see how it is cut.",
    ),
    Stop(
        Tab.WRITE,
        {"text": _CAT, "settings": Settings(), "limit": 0},
        "For the next token, the model gives every token a probability. Press ^n to draw one.",
    ),
    Stop(
        Tab.WRITE,
        {"text": _CAT, "settings": Settings(top_p=0.5), "limit": 0},
        "Press ^g, then move temperature and top-p with the arrows. "
        "The model's column stays; the sampled one moves.",
    ),
    Stop(
        Tab.WRITE,
        {"text": _CAT, "settings": Settings(temperature=0.0, max_tokens=24)},
        "Greedy decoding takes the top token each time. Press up, "
        "then left, to see what it passed over.",
    ),
    Stop(
        Tab.WRITE,
        {"text": _CAT, "settings": Settings(beams=4, max_tokens=24)},
        "Beam search keeps several texts alive, and picks the likeliest whole. "
        "Is it the greedy one?",
    ),
    Stop(
        Tab.COMPARE,
        {"view": Compare.SCORE},
        "Perplexity sums up how surprised the model is by a text. "
        "Type a sentence of your own, then a scrambled one.",
    ),
    Stop(
        Tab.INSPECT,
        {"view": Inspect.ATTENTION},
        "A GPT looks only left, so its map is a triangle. BERT's is a square. "
        "Press tab, then the arrows.",
    ),
    Stop(
        Tab.INSPECT,
        {"view": Inspect.FILL_MASK},
        "BERT sees both sides of a gap. Change the words after [MASK]: only its guesses move.",
    ),
    Stop(
        Tab.FEWSHOT,
        {"view": FewShot.WORKBENCH},
        "A few examples can teach a task with no training. Press tab, "
        "pick a shot, and switch it off with space.",
    ),
)


class Tour:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._done = shared, 0

    async def forward(self) -> None:
        shared, engine = self._shared, self._shared.engine
        if self._done == len(STOPS):
            self.end()
            shared.say("That was the tour. f1 explains every number.")
            return
        stop, self._done = STOPS[self._done], self._done + 1
        following, ending = map(shared.front.key_of, ("tour", "stop"))
        keys = f"({following} next, {ending} ends)"
        shared.guide = f"Tour {self._done}/{len(STOPS)}: {stop.text} {keys}"
        controller = await shared.front.go_to(stop.screen)
        if (
            stop.scene.get("view") == Inspect.ATTENTION
            and not (await engine.ready()).capabilities.inspects
        ):
            await engine.switch(engine.options.on("torch"))
        if "view" in stop.scene:
            controller.open_view(stop.scene["view"])
        else:
            controller.demonstrate(**stop.scene)

    def end(self) -> None:
        self._done, self._shared.guide = 0, ""
