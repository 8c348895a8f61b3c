"""The Circuits view: a map of the layers around its cursor, and its strongest cells."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from lmtui.backends.intervention import AblatedHead, Head
from lmtui.interpret.heads import Heads, MapHeads
from lmtui.interpret.patching import PatchActivations, Patching
from lmtui.models.options import ModelInfo
from lmtui.render import circuits as views
from lmtui.render import layer_map
from lmtui.render.circuits import Measure, PatchedBy, difference
from lmtui.render.display import ClickTarget, Display
from lmtui.render.layer_map import MARGIN, LayerMap, Place
from lmtui.render.lines import Line, beside, fit, length, paragraph, plain
from lmtui.result import Result
from lmtui.ui.context import AppContext
from lmtui.ui.inspect.panel import Inputs, Panel
from lmtui.ui.views import InspectView
from lmtui.util.errors import LmtuiError

Kind = Measure | PatchedBy
Shown = TypeVar("Shown", bound=Kind)
Mapped = TypeVar("Mapped", bound=Result)
OfText = TypeVar("OfText", bound=Heads | Patching)
Pair = tuple[str | int | None, str | int | None]
_NAMES = "When John and Mary went to the shops, {} gave the bag to"
_RANKING = 28
"""The width that the list of the strongest cells needs, to stand beside the map."""


@dataclass
class MapState:
    """What the two maps share: the cursor, and the pair of answers."""

    show: Callable[[Kind], None]
    """Opens another map."""
    place: Place | None = None
    typed: Pair = (None, None)
    chosen: tuple[object, Pair] = (None, (None, None))
    """The model's own pair for a text. It holds while heads go off, so that figures compare."""


class MapPanel(Panel[Mapped], Generic[Mapped, Shown]):
    KEYS = ("cell",)
    KINDS: tuple[Kind, ...] = (
        Measure.DIRECT,
        Measure.INDUCTION,
        Measure.PREVIOUS_TOKEN,
        *PatchedBy,
    )
    """The maps, in the order of their tabs."""
    kind: Shown

    def __init__(
        self, context: AppContext, inputs: Inputs, refresh: Callable[[float], None], state: MapState
    ) -> None:
        super().__init__(context, inputs, refresh)
        self._state = state

    @property
    def map(self) -> LayerMap | None:
        raise NotImplementedError

    @property
    def display_key(self) -> object:
        places = (self.kind, self._state.place)
        return (super().display_key, places, self._context.applied.intervention)

    def display(self, width: int, height: int) -> Display:
        tabs = _tab_row(self.KINDS, self.kind, self._state.show, width)
        top = list(tabs.lines)
        if (shown := self.map) is None:
            declined = getattr(self.found[0], "declined", "")
            return tabs._replace(lines=[*top, [], *paragraph(declined, width, "warn")])
        cursor = self.cursor_on(shown)
        top.append([(fit(_reading(shown, cursor), width), "title")])
        body = self._draw_map(shown, cursor, width, height - len(top)).under(top)
        return body._replace(targets=[*tabs.targets, *body.targets])

    def set_text(self, text: str) -> None:
        super().set_text(text)
        self.forget_answers()

    def forget_answers(self) -> None:
        self._state.place, self._state.typed = None, (None, None)

    def choose_kind(self, kind: Shown) -> None:
        self.kind, self._state.place = kind, None

    def next_token(self, step: int) -> None:
        self.move(0, step)

    def cursor_on(self, shown: LayerMap) -> Place:
        """Returns the cursor's place. Until it is moved, it rests on the strongest cell."""
        if self._state.place:
            return shown.nearest(self._state.place)
        return next((place for place, _ in shown.strongest()), shown.nearest((0, 0)))

    def choose(self, place: Place) -> None:
        self._state.place = place

    def move(self, rows: int, columns: int) -> None:
        if shown := self.map:
            row, column = self.cursor_on(shown)
            self._state.place = shown.nearest((row + rows, column + columns), rows or 1)

    def next_strongest(self, step: int = 1) -> None:
        if (shown := self.map) and (places := [place for place, _ in shown.strongest()]):
            cursor = self.cursor_on(shown)
            at = places.index(cursor) + step if cursor in places else 0
            self._state.place = places[at % len(places)]

    def head(self) -> Head:
        """Returns the head under the cursor, and pins the cursor there."""
        shown = self.map
        if shown is None or self.kind is PatchedBy.POSITION:
            raise LmtuiError("The cursor is not on a head.")
        self._state.place = self.cursor_on(shown)
        return views.head_at(self._state.place)

    def toggle_head(self) -> None:
        head, applied = self.head(), self._context.applied
        applied.toggle_head(ablated := self._ablated(head))
        if ablated in applied.intervention.ablated:
            state = "off" if ablated == head else "at its mean"
            told = f"Head {head} is {state}: here, in the chat and in experiments."
            self._context.say(told, "warn")
        else:
            self._context.say(f"Head {head} is on again.", "good")

    def all_heads_on(self) -> None:
        applied = self._context.applied
        applied.set(applied.intervention.with_ablated(()))
        self._context.say("Every head is on.", "good")

    async def ask_for_answers(self) -> None:
        hint = 'Two words, such as Mary John. Each gets a space first, unless it is in "quotes". '
        hint += "With none, the model chooses."
        title = "One answer against another"
        await self._context.ask_until_valid(title, self.set_answers, hint=hint)

    def set_answers(self, text: str) -> None:
        words = [quoted or f" {bare}" for quoted, bare in re.findall(r'"([^"]+)"|(\S+)', text)]
        if len(words) > 2:
            raise LmtuiError(f"Give the answer and the word to set against it, not {len(words)}.")
        answer, versus, *_ = [*words, None, None]
        self._state.typed, self._state.chosen = (answer, versus), (None, (None, None))
        self._refresh(0)

    def _ablated(self, head: Head) -> AblatedHead:
        """Returns how this map switches a head off."""
        return head

    def _draw_map(self, shown: LayerMap, cursor: Place, width: int, height: int) -> Display:
        cell = shown.cell_width(width)
        rows = _window(len(shown.layers), height - 1, cursor[0])
        columns = _window(len(shown.columns), (width - MARGIN) // cell, cursor[1])
        lines = layer_map.draw(shown, cell, rows, columns, cursor)
        targets = [
            ClickTarget(y, range(x, x + cell), partial(self.choose, (row, column)))
            for y, row in enumerate(rows, 1)
            for x, column in zip(range(MARGIN, width, cell), columns, strict=False)
        ]
        note = paragraph(
            f"{shown.meaning} Rows are layers; {layer_map.legend(shown, cell)}.", width
        )
        left = MARGIN + cell * len(columns) + 4
        if width - left >= _RANKING:
            ranked = layer_map.ranking(shown, len(rows), width - left)
            lines = beside([lines, [[("Strongest", "dim")], *ranked]], left)
            targets += [
                ClickTarget(y, range(left, width), partial(self.choose, place))
                for y, (place, _) in enumerate(shown.strongest()[: len(ranked)], 1)
            ]
        if len(lines) + len(note) < height:
            lines += [[], *note]
        return Display(lines, targets=targets)


class _TextMapPanel(MapPanel[OfText, Shown], Generic[OfText, Shown]):
    def title(self) -> str:
        return plain([difference(self.found[0])])

    def _pair(self, info: ModelInfo) -> Pair:
        subject, pair = self._state.chosen
        return pair if subject == (self.text, info.name, info.vocabulary_key) else self._state.typed

    def _show(self, found: OfText, info: ModelInfo) -> None:
        subject = (self.text, info.name, info.vocabulary_key)
        self.found, self._state.chosen = [found], (subject, (found.answer_id, found.versus_id))


class HeadsPanel(_TextMapPanel[Heads, Measure]):
    VIEW = InspectView.HEADS
    SAMPLE = _NAMES.format("John")
    TAKES_PROMPT = True
    STORED_AS = "Heads"
    kind = Measure.DIRECT

    @property
    def map(self) -> LayerMap | None:
        off = self._context.applied.intervention.ablated
        return views.head_map(self.found[0], self.kind, off) if self.found else None

    async def measure(self) -> None:
        info, intervention = await self._local_model(), self._context.applied.intervention
        job = MapHeads(
            self.text, *self._pair(info), intervention=intervention, vocabulary=info.vocabulary_key
        )
        self._show(await self._context.engine.ask(job), info)


class PatchingPanel(_TextMapPanel[Patching, PatchedBy]):
    VIEW = InspectView.PATCHING
    SAMPLE = "\n".join(map(_NAMES.format, ("John", "Mary")))
    FIELD = "The clean text, and on a second line (^j) the corrupt one"
    kind = PatchedBy.HEAD

    @property
    def map(self) -> LayerMap | None:
        if not self.found:
            return None
        found, off = self.found[0], self._context.applied.intervention.ablated
        return views.patched_heads(found, off) if found.heads else views.patched_positions(found)

    async def measure(self) -> None:
        info = await self._local_model()
        lines = [line for line in self.text.splitlines() if line.strip()]
        if len(lines) != 2:
            raise LmtuiError(
                "Type two lines of as many tokens: the clean text, and the corrupt one, in which "
                "a word is changed so that the answer changes."
            )
        job = PatchActivations(
            lines[0],
            lines[1],
            *self._pair(info),
            self.kind.name.lower(),
            intervention=self._context.applied.intervention,
            vocabulary=info.vocabulary_key,
        )
        async for so_far in self._context.engine.run(job):
            self._show(so_far, info)


def _tab_row(
    kinds: tuple[Kind, ...], chosen: Kind, choose: Callable[[Kind], None], width: int
) -> Display:
    lines: list[Line] = [[]]
    targets = []
    for kind in kinds:
        if length(lines[-1]) + len(kind.value) > width:
            lines.append([])
        start = length(lines[-1])
        lines[-1] += [(kind.value, "accent title tile" if kind is chosen else "dim"), ("  ", "")]
        columns = range(start, length(lines[-1]))
        targets.append(ClickTarget(len(lines) - 1, columns, partial(choose, kind)))
    return Display(lines, targets=targets)


def _reading(shown: LayerMap, cursor: Place) -> str:
    return f"{shown.name(cursor)}: {'off' if cursor in shown.off else shown.reading(cursor)}"


def _window(size: int, room: int, cursor: int) -> range:
    room = max(min(room, size), 1)
    start = max(0, min(cursor - room // 2, size - room))
    return range(start, start + room)
