"""The Compare screen's controller. It measures one text on the loaded model, or on two sides."""

from functools import partial
from typing import Any

from msgspec import structs

from lmtui.comparison.comparison import Compare, Comparison, Ladder, QuantizationSweep
from lmtui.comparison.contrast import Contrast
from lmtui.comparison.drift import CompareLayers, Drift
from lmtui.comparison.export import Analysis, save_analysis
from lmtui.comparison.perplexity import Score, ScoreText
from lmtui.comparison.windows import sample_text
from lmtui.result import Result
from lmtui.ui.compare.heat_map import HeatMap
from lmtui.ui.compare.sides import CompareSetup, Sides, as_measured
from lmtui.ui.compare.texts import TYPED, MeasuredText, choose_text
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.messages import OpenVersus
from lmtui.ui.views import CompareView, tabs
from lmtui.util.errors import LmtuiError
from lmtui.util.overwriting import Output

_SHOWN_TOKENS = 50_000
_EARLIER_ROWS = 7


class CompareController(Controller[CompareView]):
    VIEWS = tabs(CompareView)

    def __init__(self, context: AppContext) -> None:
        super().__init__(context)
        self._setup = context.store.persist("compare", CompareSetup, CompareSetup())
        self._measured = context.store.persist(
            "compared", MeasuredText, MeasuredText(text=sample_text())
        )
        self.sides = Sides(context, self._setup)
        self.offered = self.setup.typed
        self.chosen: Comparison | None = None
        """The comparison whose tokens are shown."""
        self._disagreement = HeatMap()
        self._show_results()

    @property
    def setup(self) -> CompareSetup:
        return self._setup.value

    @property
    def measured(self) -> MeasuredText:
        return self._measured.value

    @property
    def heat(self) -> HeatMap:
        return self._disagreement if self.view is CompareView.SAME_TOKENS else self._surprise

    @property
    def is_empty(self) -> bool:
        has_contrast = self.view is CompareView.CONTRAST and self.measured.continuations
        return not (self.result or has_contrast or self.work.label is self.view)

    @property
    def display_key(self) -> object:
        """All that a view's display depends on. It is made again when this changes."""
        return (
            self.measured,
            self.partial_score,
            self.work.label,
            self.heat,
            self.heat.cursor,
            self.sides.options,
            self.context.applied.intervention,
        )

    def wake(self) -> None:
        """Scores the text, unless the stored score is of this model and its steering."""
        score, loaded = self.measured.score, self.engine.info
        applied = self.context.applied.intervention
        is_stale = score is None or score.model != score.model.with_applied(applied)
        if score and loaded:
            is_stale |= score.model.summary != loaded.with_applied(applied).summary
            is_stale |= score.model.revision != loaded.revision
        if self.view is CompareView.SCORE and is_stale and not self.work.is_running:
            self.run()

    def edited(self, text: str) -> None:
        self._setup.set(structs.replace(self.setup, typed=text))

    def submit(self, text: str) -> bool:
        if text.strip():
            self._set_text(MeasuredText(text=text, source=TYPED))
        self.run()
        return False

    def run(self) -> None:
        works = {
            CompareView.SCORE: self._score,
            CompareView.CONTRAST: self._contrast,
            CompareView.SAME_TOKENS: self._compare,
            CompareView.LAYERS: self._compare_layers,
            CompareView.LADDER: self._compare,
        }
        self.work.start(works[self.view], label=self.view)

    def move_to(self, place: int) -> None:
        self.heat.move_to(place)

    def move_to_index(self, index: int) -> None:
        """Moves to a token by its number in the text, if the map reaches that far."""
        place = next((n for n, each in enumerate(self.heat.tokens) if each.index == index), None)
        if place is None:
            self.context.say(f"Only the first {_SHOWN_TOKENS:,} tokens are shown.")
        else:
            self.move_to(place)

    def show_contrast(self) -> None:
        self.open_view(CompareView.CONTRAST)
        if not self.measured.continuations:
            self.run()

    def show_tokens(self, row: int) -> None:
        self._choose(self._row(row))
        self.open_view(CompareView.SAME_TOKENS)

    def show_layers(self, row: int) -> None:
        """Opens a comparison's layers, and measures them unless the last ones were its own."""
        self._choose(chosen := self._row(row))
        self.open_view(CompareView.LAYERS)
        if not self.measured.drift or _pair(self.measured.drift) != _pair(chosen):
            self._record(drift=None)
            self.work.start(partial(self._compare_layers, chosen), label=self.view)

    def add_quantizations(self) -> None:
        self.open_view(CompareView.LADDER)
        self.work.start(self._sweep_quantizations, label=self.view)

    async def switch_to(self, row: int) -> None:
        model = self._row(row).second.model
        await self.engine.switch(as_measured(self.engine.options, model))
        self.context.say(f"Now on {model.summary}.", "good")

    async def open_versus(self) -> None:
        """Has the loaded model write beside the side that it is not, in Write."""
        loaded, (first, second) = await self.engine.ready(), self.sides.options
        is_second = second == self.engine.options.on(loaded.backend)
        rival = first if is_second else second
        prompt = self.measured.text if self.measured.source == TYPED else ""
        prompt = await self.app.ask("A prompt for both sides", prompt, "Empty takes Write's last.")
        await self.app.send(OpenVersus(rival, prompt))

    async def open(self) -> None:
        self._set_text(await choose_text(self.context))
        self.wake()

    async def export(self) -> None:
        if (result := self.result) is None:
            raise LmtuiError(
                "Run this view to its end first. Every view but the contrast can be exported."
            )
        kind: Output = "score" if isinstance(result, Score) else "comparison"
        reads = [
            self.measured.path,
            self.engine.options.model,
            *(s.model for s in self.sides.options),
        ]
        path = await self.context.ask_new_path(
            "Export to", f"{kind}.json", "End it in .json or .csv.", kind, reads
        )
        if isinstance(result, Drift):
            result.save(path)
        else:
            save_analysis(result, path)
        self.context.say(f"Saved {path}.", "good")

    @property
    def result(self) -> Analysis | Drift | None:
        """What the open view has finished measuring."""
        measured = self.measured
        if self.view is CompareView.SCORE:
            return measured.score
        if self.view is CompareView.SAME_TOKENS:
            return self.chosen
        if self.view is CompareView.LAYERS:
            return measured.drift
        if self.view is CompareView.LADDER:
            return Ladder.of(measured.rungs) if measured.rungs else measured.comparison
        return None

    def _set_text(self, fresh: MeasuredText) -> None:
        """Replaces the text. The same text again keeps its results."""
        old = self.measured
        if (fresh.subject, fresh.source, fresh.ids) != (old.subject, old.source, old.ids):
            self.work.cancel()
            self._measured.set(fresh)
            self._show_results()

    def _record(self, **results: Any) -> None:
        self._measured.set(structs.replace(self.measured, **results))

    def _row(self, row: int) -> Comparison:
        """Returns the comparison in a row of the table, or on a page the one that it shows."""
        if self.view is not CompareView.LADDER and self.chosen:
            return self.chosen
        if row >= len(rows := self.measured.rows):
            raise LmtuiError(f"Nothing is compared yet. Press {self.app.key_of('run')} in A/B.")
        return rows[row]

    def _choose(self, comparison: Comparison | None) -> None:
        if comparison is not self.chosen:
            self.chosen = comparison
            self._disagreement = HeatMap(comparison.tokens if comparison else ())

    def _show_results(self) -> None:
        score = self.measured.score
        self.partial_score: Score | None = None
        """The totals so far, while a text is being scored or after that was stopped."""
        self._surprise = HeatMap(score.tokens if score else ())
        self._choose(self.measured.comparison)

    async def _score(self) -> None:
        heat = HeatMap()
        job = ScoreText(
            self.measured.subject, _SHOWN_TOKENS, intervention=self.context.applied.intervention
        )
        async for part in self.engine.run(job):
            heat.extend(part.tokens)
            self.partial_score, self._surprise = part, heat
        self.partial_score = None
        self._record(score=structs.replace(part, tokens=heat.tokens))

    async def _contrast(self) -> None:
        if self.measured.chats:
            raise LmtuiError("This view continues a plain text. Type one, or open one.")
        job = Contrast(self.measured.text, 0, intervention=self.context.applied.intervention)
        texts = []
        async for each in self.engine.run(job):
            texts.append(each)
            self._record(continuations=list(texts), continued_by=each.provenance.models[0].summary)

    async def _compare(self) -> None:
        first, second, measured = self.sides.side(0), self.sides.side(1), self.measured
        ids = measured.ids if measured.ids_model == first.options.model else None
        job = Compare(measured.subject, first, second, ids, measured.vocabulary)
        async for result in self.context.run_standalone(job):
            before = filter(None, [*measured.earlier, measured.comparison])
            earlier = [each for each in before if _sides(each) != _sides(result)]
            self._record(comparison=result, earlier=earlier[-_EARLIER_ROWS:])
            self._choose(result)

    async def _compare_layers(self, row: Comparison | None = None) -> None:
        first, second = (row.first.model, row.second.model) if row else (None, None)
        sides = self.sides.side(0, first), self.sides.side(1, second)
        async for drift in self.context.run_standalone(
            CompareLayers(self.measured.subject, *sides)
        ):
            self._record(drift=drift)

    async def _sweep_quantizations(self) -> None:
        rungs, job = [], QuantizationSweep(self.measured.subject, self.sides.side(0))
        async for rung in self.context.run_standalone(job):
            rungs.append(rung)
            self._record(rungs=list(rungs))


def _pair(result: Result) -> set[str]:
    """Returns what a result's two sides were."""
    return {each.summary for each in result.provenance.models}


def _sides(result: Comparison) -> list[tuple[str, str]]:
    return [(each.model.name, each.model.summary) for each in (result.first, result.second)]
