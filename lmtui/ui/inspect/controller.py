"""The Inspect screen's controller. The open view measures its text as it is typed."""

from functools import partial
from typing import Any

from lmtui.models.options import DEFAULT_MASKED_MODEL
from lmtui.render.circuits import Measure
from lmtui.sessions.branch import Branch
from lmtui.ui.actions import Outcome
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.inspect.attention import AttentionPanel
from lmtui.ui.inspect.averages import TaskHeadsPanel, TaskLensPanel, TaskPatchingPanel
from lmtui.ui.inspect.circuits import HeadsPanel, Kind, MapPanel, MapState, PatchingPanel
from lmtui.ui.inspect.panel import Inputs, Panel
from lmtui.ui.inspect.panels import FillMaskPanel, LensPanel, ModelPanel, TokensPanel, VectorsPanel
from lmtui.ui.messages import CurrentSession, InspectTokens, ScreenMessage
from lmtui.ui.views import MAPS, InspectView, tabs
from lmtui.util.errors import LmtuiError

_LONGEST_PROMPT = 400
"""In characters. Of a longer prompt the views take the end, so that they open at once."""


class InspectController(Controller[InspectView]):
    VIEWS = tabs(InspectView)

    def __init__(self, context: AppContext) -> None:
        super().__init__(context)
        self.inputs = Inputs(context)
        shared, maps = (context, self.inputs, self.wake), MapState(self.show_map)
        self._attention = AttentionPanel(*shared)
        self._heads, self._patching = HeadsPanel(*shared, maps), PatchingPanel(*shared, maps)
        others = (TokensPanel, VectorsPanel, LensPanel, FillMaskPanel, ModelPanel)
        panels = (self._attention, self._heads, self._patching, *(kind(*shared) for kind in others))
        self._panels: dict[InspectView, Panel[Any]] = {each.VIEW: each for each in panels}
        averages = (
            TaskLensPanel(*shared),
            TaskHeadsPanel(*shared, maps),
            TaskPatchingPanel(*shared, maps),
        )
        self._averages: dict[InspectView, Panel[Any]] = {each.VIEW: each for each in averages}
        self.panel.open()
        self._follow_prompt()
        self._is_up = False
        context.applied.listen(lambda: self.wake() if self._is_up else None)
        self.engine.listen(self._drop_results)

    @property
    def panel(self) -> Panel[Any]:
        """The open view's controller."""
        return self._panel_of(self.view)

    @property
    def map_panel(self) -> MapPanel[Any, Any]:
        return self._map_of(self.view)

    def _panel_of(self, view: InspectView) -> Panel[Any]:
        is_average = self.inputs.is_task and view in self._averages
        return self._averages[view] if is_average else self._panels[view]

    def _map_of(self, view: InspectView) -> MapPanel[Any, Any]:
        panel = self._panel_of(view if view in MAPS else InspectView.HEADS)
        assert isinstance(panel, MapPanel)
        return panel

    def toggle_task(self) -> None:
        """Turns Lens and Circuits from their texts to the workbench's task, or back."""
        self.inputs.is_task = not self.inputs.is_task
        self.map_panel.forget_answers()
        self.open_view(self.view if self.view in self._averages else InspectView.HEADS)

    @property
    def state(self) -> str:
        shown = self.map_panel.map
        return super().state or (shown.meaning if shown else "")

    def receive(self, message: ScreenMessage) -> Outcome:
        if not isinstance(message, InspectTokens):
            return super().receive(message)
        self._follow_prompt()
        self.inputs.is_task = False
        self.inputs.ids, self.inputs.vocabulary = message.ids, message.vocabulary
        self.open_view(InspectView.ATTENTION)
        self.app.focus_pane("main")
        return None

    def take_offer(self, typed: str) -> str | None:
        offered, self.inputs.offered = self.inputs.offered, None
        return offered

    def open_view(self, view: InspectView) -> None:
        self._drop_results()
        self._panel_of(view).open()
        super().open_view(view)

    def next_detail(self) -> None:
        if self.view in MAPS:
            kinds = self.map_panel.KINDS
            self.show_map(kinds[(kinds.index(self.map_panel.kind) + 1) % len(kinds)])
        else:
            self.panel.next_detail()

    def show_map(self, kind: Kind) -> None:
        """Opens one of the maps of Circuits. A text's maps of the heads are measured together."""
        view = InspectView.HEADS if isinstance(kind, Measure) else InspectView.PATCHING
        self._map_of(view).choose_kind(kind)
        if self.panel is not self._heads or view is not InspectView.HEADS:
            self.open_view(view)

    def open_head(self) -> None:
        """Shows the attention of the head under a map's cursor, on that map's text."""
        self._attention.layer, self._attention.head = self.map_panel.head()
        text = self.panel.found[0].prompt if self.inputs.is_task else self.panel.text
        is_pair = self.panel is self._patching
        self._attention.set_text(text.strip().splitlines()[0] if is_pair else text)
        self.inputs.ids = None
        self.open_view(InspectView.ATTENTION)

    def wake(self, delay: float = 0.0) -> None:
        self._is_up = True
        self._follow_prompt()
        subject = self.panel.subject
        if subject is None or subject != self.work.label:
            self.work.start(partial(_measure, self.panel, self.context), delay, subject)

    def leave(self) -> None:
        """Stops work on a map, which is made again when the screen comes back."""
        self._is_up = False
        if self.view in MAPS or self.inputs.is_task:
            self.work.cancel()

    def edited(self, text: str) -> None:
        self._follow_prompt()
        self.inputs.ids = self.inputs.offered = None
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

    def _follow_prompt(self) -> None:
        """Takes the user's last prompt in Write, if it is a new one. A lesson keeps its samples."""
        prompt = "" if self.context.scratch else self._last_prompt()
        if prompt != self.inputs.prompt:
            self.inputs.prompt, self.inputs.ids, self.inputs.edited = prompt, None, set()
            self._heads.forget_answers()
            self._drop_results()
            self.panel.open()

    def _last_prompt(self) -> str:
        session = self.app.reply_to(CurrentSession())
        turns = (each.turn for each in reversed(Branch(session, session.head).passages))
        text = next((each.text for each in turns if each.role == "user"), "")
        if len(text) > _LONGEST_PROMPT:
            text = text[-_LONGEST_PROMPT:].split(" ", 1)[-1]
        return text if text.strip() else ""

    def _drop_results(self) -> None:
        self.work.cancel()
        for panel in (*self._panels.values(), *self._averages.values()):
            panel.found = []


async def _measure(panel: Panel[Any], context: AppContext) -> None:
    panel.problem = ""
    try:
        await panel.measure()
    except LmtuiError as error:
        panel.found, panel.problem = [], str(error)  # what was shown is of another text or model
    for warning in (text for each in panel.results for text in each.warnings):
        context.warnings.pop(warning, None)  # it stands above its result, and goes with that
