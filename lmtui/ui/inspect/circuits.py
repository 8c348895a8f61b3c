"""The Heads and Patching views: their questions to the model, and the cursor on their maps."""

import re
from collections.abc import AsyncIterator, Callable

from lmtui.backends.intervention import Head
from lmtui.interpret.heads import Heads, MapHeads
from lmtui.interpret.patching import PatchActivations, Patching
from lmtui.models.options import ModelInfo
from lmtui.render import circuits as views
from lmtui.render.circuits import Measure, PatchedBy
from lmtui.render.layer_map import LayerMap, Place
from lmtui.ui.context import AppContext
from lmtui.util.errors import LmtuiError

Pair = tuple[str | int | None, str | int | None]
_NO_HEAD = "The cursor is not on a head."


class Circuits:
    def __init__(
        self, context: AppContext, shown: Callable[[], object], ask_again: Callable[[], None]
    ):
        self._context, self._shown, self._ask_again = context, shown, ask_again
        self.measure, self.by = Measure.DIRECT, PatchedBy.HEAD
        self._place: Place | None = None
        self._typed: Pair = (None, None)
        self._chosen: tuple[object, Pair] = (None, (None, None))
        """The model's own choice for a text. It holds while heads go off, so figures compare."""

    @property
    def key(self) -> object:
        return (self.measure, self.by, self._place, self._context.applied.intervention)

    @property
    def map(self) -> LayerMap | None:
        found, off = self._shown(), self._context.applied.intervention.ablated
        if isinstance(found, Heads):
            return views.head_map(found, self.measure, off)
        if isinstance(found, Patching):
            return (
                views.patched_heads(found, off) if found.heads else views.patched_positions(found)
            )
        return None

    def cursor_on(self, shown: LayerMap) -> Place:
        """Until it is moved, it rests on the strongest cell."""
        if self._place:
            return shown.nearest(self._place)
        return next((place for place, _ in shown.strongest()), shown.nearest((0, 0)))

    async def heads(self, text: str) -> Heads:
        info, under = await self._context.engine.ready(), self._context.applied.intervention
        job = MapHeads(
            text, *self._pair(text, info), intervention=under, vocabulary=info.vocabulary_key
        )
        found = await self._context.engine.ask(job)
        self._keep_pair(text, info, found)
        return found

    async def patching(self, text: str) -> AsyncIterator[Patching]:
        lines = [line for line in text.splitlines() if line.strip()]
        if len(lines) != 2:
            raise LmtuiError(
                "Type two lines of as many tokens: the clean text, and the corrupt one, in which "
                "a word is changed so that the answer changes."
            )
        info = await self._context.engine.ready()
        answer, versus = self._pair(text, info)
        under, by = self._context.applied.intervention, self.by.name.lower()
        job = PatchActivations(
            lines[0],
            lines[1],
            answer,
            versus,
            by,
            intervention=under,
            vocabulary=info.vocabulary_key,
        )
        async for found in self._context.engine.run(job):
            self._keep_pair(text, info, found)
            yield found

    def start_afresh(self) -> None:
        self._place, self._typed = None, (None, None)

    def choose(self, place: Place) -> None:
        self._place = place

    def move(self, rows: int, columns: int) -> None:
        if shown := self.map:
            row, column = self.cursor_on(shown)
            self._place = shown.nearest((row + rows, column + columns), rows or 1)

    def next_strongest(self, step: int = 1) -> None:
        if (shown := self.map) and (places := [place for place, _ in shown.strongest()]):
            cursor = self.cursor_on(shown)
            at = places.index(cursor) + step if cursor in places else 0
            self._place = places[at % len(places)]

    def show_measure(self, measure: Measure) -> None:
        self.measure, self._place = measure, None

    def patch_by(self, by: PatchedBy) -> None:
        self.by, self._place = by, None
        self._ask_again()

    def next_map(self, is_patching: bool) -> None:
        if is_patching:
            self.patch_by(PatchedBy.POSITION if self.by is PatchedBy.HEAD else PatchedBy.HEAD)
        else:
            measures = list(Measure)
            self.show_measure(measures[(measures.index(self.measure) + 1) % len(measures)])

    def head(self) -> Head:
        """The one under the cursor, which stays there from now on."""
        shown, found = self.map, self._shown()
        if shown is None or (isinstance(found, Patching) and not found.heads):
            raise LmtuiError(_NO_HEAD)
        self._place = self.cursor_on(shown)
        return views.head_at(self._place)

    def toggle_head(self) -> None:
        head, applied = self.head(), self._context.applied
        applied.toggle_head(head)
        if head in applied.intervention.ablated:
            self._context.say(f"Head {head} is off: here, in the chat and in experiments.", "warn")
        else:
            self._context.say(f"Head {head} is on again.", "good")

    def all_heads_on(self) -> None:
        applied = self._context.applied
        applied.set(applied.intervention.with_ablated(()))
        self._context.say("Every head is on.", "good")

    async def ask_for_answers(self) -> None:
        hint = 'Two words, such as Mary John. Each gets a space first, unless it is in "quotes". '
        hint += "With none, the model chooses."
        self.set_answers(await self._context.app.ask("One answer against another", "", hint))

    def set_answers(self, text: str) -> None:
        words = [quoted or f" {bare}" for quoted, bare in re.findall(r'"([^"]+)"|(\S+)', text)]
        if len(words) > 2:
            raise LmtuiError(f"Give the answer and the word to set against it, not {len(words)}.")
        answer, versus, *_ = [*words, None, None]
        self._typed, self._chosen = (answer, versus), (None, (None, None))
        self._ask_again()

    def _pair(self, text: str, info: ModelInfo) -> Pair:
        subject, pair = self._chosen
        return pair if subject == (text, info.name, info.vocabulary_key) else self._typed

    def _keep_pair(self, text: str, info: ModelInfo, found: Heads | Patching) -> None:
        self._chosen = (text, info.name, info.vocabulary_key), (found.answer_id, found.versus_id)
