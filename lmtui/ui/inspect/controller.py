"""The Inspect screen's controller. The open view measures its text as it is typed."""

from functools import partial
from typing import Any

from lmtui.models.options import DEFAULT_MASKED_MODEL
from lmtui.ui.actions import Outcome
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.inspect.attention import AttentionPanel
from lmtui.ui.inspect.circuits import HeadsPanel, MapState, PatchingPanel
from lmtui.ui.inspect.panel import Inputs, Panel
from lmtui.ui.inspect.panels import FillMaskPanel, LensPanel, ModelPanel, TokensPanel, VectorsPanel
from lmtui.ui.messages import InspectTokens, Message
from lmtui.ui.views import MAPS, InspectView
from lmtui.util.errors import LmtuiError


class InspectController(Controller[InspectView]):
    VIEWS = tuple(InspectView)

    def __init__(self, context: AppContext) -> None:
        super().__init__(context)
        self.inputs = Inputs(context)
        shared, maps = (context, self.inputs, self.wake), MapState()
        self._attention = AttentionPanel(*shared)
        self._heads, self._patching = HeadsPanel(*shared, maps), PatchingPanel(*shared, maps)
        others = (TokensPanel, VectorsPanel, LensPanel, FillMaskPanel, ModelPanel)
        panels = (self._attention, self._heads, self._patching, *(kind(*shared) for kind in others))
        self._panels: dict[InspectView, Panel[Any]] = {each.VIEW: each for each in panels}
        self.panel.open()
        self._is_up = False
        context.applied.listen(lambda: self.wake() if self._is_up else None)
        self.engine.listen(self._drop_results)

    @property
    def panel(self) -> Panel[Any]:
        """The open view's controller."""
        return self._panels[self.view]

    @property
    def map_panel(self) -> HeadsPanel | PatchingPanel:
        return self._patching if self.view is InspectView.PATCHING else self._heads

    @property
    def state(self) -> str:
        shown = self.map_panel.map
        return super().state or (shown.meaning if shown else "")

    def receive(self, message: Message) -> Outcome:
        if not isinstance(message, InspectTokens):
            return super().receive(message)
        self.inputs.ids, self.inputs.vocabulary = message.ids, message.vocabulary
        self.open_view(InspectView.ATTENTION)
        self.app.focus_pane("main")
        return None

    def take_offer(self, typed: str) -> str | None:
        offered, self.inputs.offered = self.inputs.offered, None
        return offered

    def open_view(self, view: InspectView) -> None:
        self._drop_results()
        self._panels[view].open()
        super().open_view(view)

    def open_head(self) -> None:
        """Shows the attention of the head under a map's cursor, on that map's text."""
        self._attention.layer, self._attention.head = self.map_panel.head()
        text = self.panel.text
        is_pair = self.view is InspectView.PATCHING
        self._attention.set_text(text.strip().splitlines()[0] if is_pair else text)
        self.inputs.ids = None
        self.open_view(InspectView.ATTENTION)

    def wake(self, delay: float = 0.0) -> None:
        self._is_up = True
        self.work.start(partial(_measure, self.panel), delay)

    def leave(self) -> None:
        """Stops work on a map, which is made again when the screen comes back."""
        self._is_up = False
        if self.view in MAPS:
            self.work.cancel()

    def edited(self, text: str) -> None:
        self.inputs.ids = None
        self.panel.set_text(text)
        self.wake(self.panel.TYPING_PAUSE)

    async def choose_masked(self) -> None:
        usual, hint = (
            self.inputs.masked or DEFAULT_MASKED_MODEL,
            "A Hub id or a folder. Empty is none.",
        )
        self.inputs.masked = (await self.app.ask("Masked model", usual, hint)).strip() or None
        self._drop_results()
        self.wake()

    def _drop_results(self) -> None:
        self.work.cancel()
        for panel in self._panels.values():
            panel.found = []


async def _measure(panel: Panel[Any]) -> None:
    panel.problem = ""
    try:
        await panel.measure()
    except LmtuiError as error:
        panel.found, panel.problem = [], str(error)  # what was shown is of another text or model
