"""The Compare screen's controller. It measures one text on the loaded model, or on two sides."""

from typing import Any

from msgspec import structs

from lmtui.comparison.comparison import Compare, Ladder, QuantizationSweep
from lmtui.comparison.contrast import Contrast
from lmtui.comparison.drift import CompareLayers, Drift
from lmtui.comparison.export import Analysis, save_analysis
from lmtui.comparison.perplexity import Score, ScoreText
from lmtui.comparison.race import FreeRun, Race, divergence
from lmtui.comparison.windows import sample_text
from lmtui.decoding.events import Token
from lmtui.decoding.presets import apply_preset
from lmtui.decoding.settings import Settings
from lmtui.tasks.building import Question
from lmtui.ui.compare.heat_map import HeatMap
from lmtui.ui.compare.sides import CompareSetup, Sides
from lmtui.ui.compare.texts import TYPED, MeasuredText, choose_text
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.views import CompareView
from lmtui.util.errors import LmtuiError
from lmtui.util.overwriting import Output

_SHOWN_TOKENS = 50_000
_PROMPT_WORDS = 24


class CompareController(Controller[CompareView]):
    VIEWS = tuple(CompareView)

    def __init__(self, context: AppContext) -> None:
        super().__init__(context)
        self._setup = context.store.persist("compare", CompareSetup, CompareSetup())
        self._measured = context.store.persist(
            "compared", MeasuredText, MeasuredText(text=sample_text())
        )
        self.sides = Sides(context, self._setup)
        self.offered = self.setup.typed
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
    def display_key(self) -> object:
        """All that a view's display depends on. It is made again when this changes."""
        written = [len(side) for side in self.partial_run or ()]
        partial = (self.partial_score, written, self.work.is_running)
        return (
            self.measured,
            partial,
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
            CompareView.FREE_RUNNING: self._run_freely,
            CompareView.LAYERS: self._compare_layers,
            CompareView.LADDER: self._sweep_quantizations,
        }
        self.work.start(works[self.view])

    def move_to(self, place: int) -> None:
        self.heat.move_to(place)

    def move_to_index(self, index: int) -> None:
        """Moves to a token by its number in the text, if the map reaches that far."""
        place = next((n for n, each in enumerate(self.heat.tokens) if each.index == index), None)
        if place is None:
            self.context.say(f"Only the first {_SHOWN_TOKENS:,} tokens are shown.")
        else:
            self.move_to(place)

    async def switch_to_rung(self, row: int) -> None:
        if self.view is CompareView.LADDER and row < len(self.measured.rungs):
            model = self.measured.rungs[row].second.model
            options = structs.replace(self.engine.options, adapter=None, revision=None)
            options = options.as_loaded(model)
            await self.engine.switch(options.on(model.backend, model.precision))
            self.context.say(f"Now on {model.summary}.", "good")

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
            return measured.comparison
        if self.view is CompareView.FREE_RUNNING:
            if not all(measured.free_run):
                return None
            return FreeRun(
                *measured.free_run,
                divergence(*measured.free_run),
                provenance=measured.free_provenance,
                warnings=measured.free_warnings,
            )
        if self.view is CompareView.LAYERS:
            return measured.drift
        if self.view is CompareView.LADDER and measured.rungs:
            return Ladder.of(measured.rungs)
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

    def _show_results(self) -> None:
        score, comparison = self.measured.score, self.measured.comparison
        self.partial_score: Score | None = None
        """The totals so far, while a text is being scored or after that was stopped."""
        self.partial_run: tuple[list[Token], list[Token]] | None = None
        self.partial_titles = ("", "")
        self._surprise = HeatMap(score.tokens if score else ())
        self._disagreement = HeatMap(comparison.tokens if comparison else ())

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
            self._disagreement = HeatMap(result.tokens)
            self._record(comparison=result)

    async def _run_freely(self) -> None:
        start, prompt = Settings(max_tokens=96).seeded(), Question(text=self.measured.text)
        if chats := self.measured.chats:
            prompt = Question(text="", conversation=chats.conversations[0])
        elif self.measured.source != TYPED:
            prompt = Question(text=" ".join(prompt.text.split(" ", _PROMPT_WORDS)[:_PROMPT_WORDS]))
        names = self.sides.presets
        first, second = (
            structs.replace(self.sides.side(n), settings=apply_preset(start, names[n]))
            for n in (0, 1)
        )
        titles = (f"{self.sides.title(0)} · {names[0]}", f"{self.sides.title(1)} · {names[1]}")
        written: tuple[list[Token], list[Token]] = ([], [])
        async for step in self.context.run_standalone(Race(prompt, first, second)):
            if isinstance(step, FreeRun):
                self.partial_run = None
                self._record(
                    free_run=written,
                    free_titles=titles,
                    free_provenance=step.provenance,
                    free_warnings=step.warnings,
                )
            else:
                written[step.side].append(step.token)
                self.partial_run, self.partial_titles = written, titles

    async def _compare_layers(self) -> None:
        job = CompareLayers(self.measured.subject, self.sides.side(0), self.sides.side(1))
        async for drift in self.context.run_standalone(job):
            self._record(drift=drift)

    async def _sweep_quantizations(self) -> None:
        rungs, job = [], QuantizationSweep(self.measured.subject, self.sides.side(0))
        async for rung in self.context.run_standalone(job):
            rungs.append(rung)
            self._record(rungs=list(rungs))
