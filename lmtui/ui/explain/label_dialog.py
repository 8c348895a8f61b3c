"""The workbench's dialog: which words of the query, and which shots, decide the label."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from textual.app import ComposeResult

from lmtui.data.fields import Row
from lmtui.interpret.attribution.attribute import AttributeLabel, AttributionOptions, Source
from lmtui.interpret.attribution.parts import Part, opening_parts, query_parts
from lmtui.render import explanations
from lmtui.render.lines import Line, Span, fit, flat, wrap
from lmtui.render.scale import shade
from lmtui.tasks.task import Task
from lmtui.ui.context import AppContext
from lmtui.ui.dialogs import Dialog
from lmtui.ui.explain.attribution import AttributionLevel, AttributionRun
from lmtui.ui.explain.listing import ListingPane
from lmtui.ui.widgets.pane import Pane, literal
from lmtui.util.errors import LmtuiError

_KEYS = "↑↓ choose  enter its words  ← back  a all words  esc close"
_FEWEST_ROWS = 8


class LabelDialog(Dialog):
    """Shows the prompt lit by attribution, above the list of its sources."""

    BINDINGS = [("enter,right", "refine"), ("left,backspace", "back"), ("a", "all_words")]
    DEFAULT_CSS = """
    LabelDialog > Vertical { height: 100%; max-height: 36; }
    LabelDialog #lit { margin-bottom: 1; }
    """

    def __init__(self, context: AppContext, task: Task, row: Row, chat: bool | None) -> None:
        super().__init__()
        intervention = context.applied.intervention
        self.attribution = AttributionRun(
            context, lambda how: AttributeLabel(task, row, chat, how, intervention=intervention)
        )
        parts = [*opening_parts(task, task.examples), *query_parts(task, row, "query", "query")]
        self._texts = dict(_texts(parts))
        self._lit, self._list, self._heading = Pane("lit"), ListingPane("sources"), ""

    @property
    def own_keys(self) -> Sequence[str]:
        return ("a",)

    def compose(self) -> ComposeResult:
        with self.frame("What decides the answer", _KEYS, "why"):
            yield from (self._lit, self._list)

    def on_mount(self) -> None:
        self.attribution.open(AttributionOptions(by="sentence"))

    def on_unmount(self) -> None:
        self.attribution.work.cancel()

    def action_refine(self) -> None:
        source = self.attribution.level.source
        if source and source.unit != "word":
            self.attribution.refine()

    def action_back(self) -> None:
        self.attribution.back()

    def action_all_words(self) -> None:
        if self.attribution.level.options.by != "word":
            self.attribution.open(AttributionOptions(by="word"))

    def draw(self) -> None:
        if not self.attribution.levels:
            return
        self.fit_to(self.room)
        level = self.attribution.level
        if result := level.result:
            answer = fit(result.answer.strip(), 24).rstrip()
            heading = f"What decides “{answer}”: {explanations.method(result)}"
            if heading != self._heading:
                self._heading, self._box.border_title = heading, literal(heading)
        room = max(self._box.size.height - _FEWEST_ROWS - 1, 2)
        lines = self._prompt_lines(level, self.room, room)
        self._lit.styles.height = len(lines)
        self._lit.paint(lines)
        self._list.show_attribution(self.attribution)

    def _prompt_lines(self, level: AttributionLevel, width: int, height: int) -> list[Line]:
        """Returns the lit texts, or if they do not all fit, those around the chosen source."""
        chosen, strengths = level.source, level.strengths()
        indent = max(map(len, self._texts)) + 1
        lines: list[Line] = []
        pointed = None
        for name, text in self._texts.items():
            own = [(each, share) for each, share in strengths if each.where == name]
            is_chosen = chosen is not None and chosen.where == name
            spans = _lit_spans(text, own, chosen if is_chosen else None)
            if is_chosen:
                pointed = len(lines)
            for at, line in enumerate(wrap(spans, width - indent)):
                label = "" if at else name
                lines.append([(label.ljust(indent), "accent" if is_chosen else "dim"), *line])
        last_top = max(len(lines) - height, 0)
        top = last_top if pointed is None else min(pointed, last_top)
        return lines[top : top + height]


async def explain_label(
    context: AppContext, task: Task, row: Row | None, chat: bool | None
) -> None:
    if row is None:
        raise LmtuiError("Type a query first, or take a test row.")
    await context.app.open(LabelDialog(context, task, row, chat))


def _texts(parts: Sequence[Part]) -> Iterator[tuple[str, str]]:
    for name, pieces in groupby(parts, lambda part: part.name):
        yield name, "".join(piece.text for piece in pieces)


def _lit_spans(text: str, lit: list[tuple[Source, float]], chosen: Source | None) -> list[Span]:
    roles = [""] * len(text)
    for source, share in lit:
        roles[source.start : source.end] = [shade(abs(share), share < 0)] * len(source.text)
    if chosen and chosen.unit != "part":
        for at in range(chosen.start, chosen.end):
            roles[at] += " underline"
    runs = groupby(zip(text, roles, strict=True), lambda pair: pair[1])
    return [(flat("".join(letter for letter, _ in run)), role) for role, run in runs]
