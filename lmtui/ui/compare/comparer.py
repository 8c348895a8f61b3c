"""Measuring one text: on the loaded model, or on two sides."""

from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.backends.intervention import UNCHANGED
from lmtui.comparison.export import Analysis, save_analysis
from lmtui.comparison.jobs import (
    Compare,
    CompareLayers,
    Contrast,
    QuantizationSweep,
    Race,
    ScoreText,
)
from lmtui.comparison.results import (
    MAX_TEXT_MEGABYTES,
    FreeRun,
    Ladder,
    Score,
    Side,
    divergence,
    sample_text,
)
from lmtui.decoding.events import Token
from lmtui.decoding.presets import apply_preset, presets
from lmtui.decoding.settings import Settings
from lmtui.interpret.results import Drift
from lmtui.models.options import DEFAULT_QUANT, ModelOptions
from lmtui.sessions.branch import Branch, join
from lmtui.ui.actions import Tab
from lmtui.ui.compare.heat_map import HeatMap
from lmtui.ui.compare.state import SAMPLE, TYPED, CompareSetup, Measured
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.models import pick_model
from lmtui.ui.views import CompareView
from lmtui.util.errors import LmtuiError, showing_warnings
from lmtui.util.files import check_not_a_stream, read_text, user_path
from lmtui.util.overwriting import Output

SIDES = ("A", "B")
_SHOWN_TOKENS = 50_000
_PROMPT_WORDS = 24


class CompareController(Controller[CompareView]):
    VIEWS = tuple(CompareView)

    def __init__(self, context: AppContext) -> None:
        super().__init__(context)
        self._setup = context.store.persist("compare", CompareSetup, CompareSetup())
        self._measured = context.store.persist("compared", Measured, Measured(text=sample_text()))
        self._chosen = list(self.setup.sides)
        self.offered = self.setup.typed
        self._show_results()

    @property
    def setup(self) -> CompareSetup:
        return self._setup.value

    @property
    def measured(self) -> Measured:
        return self._measured.value

    @property
    def heat(self) -> HeatMap:
        return self._disagreement if self.view is CompareView.SAME_TOKENS else self._surprise

    @property
    def sides(self) -> list[ModelOptions]:
        """Until they are chosen: the loaded model on PyTorch, and on llama.cpp."""
        now = self.engine.options
        usual = (now.on("llama" if now.is_gguf else "torch"), now.on("llama"))
        return [chosen or each for chosen, each in zip(self._chosen, usual, strict=True)]

    @property
    def shown(self) -> object:
        """All that a view's display depends on. It is made again when this changes."""
        written = [len(side) for side in self.partial_run or ()]
        partial = (self.partial_score, written, self.work.is_running)
        return (
            self.measured,
            partial,
            self.heat,
            self.heat.cursor,
            self.sides,
            self.context.applied.intervention,
        )

    def side_title(self, number: int) -> str:
        side, other = self.sides[number], self.sides[1 - number]
        name = Path(side.model).name
        if side.model != other.model and name == Path(other.model).name:
            name = side.model
        if side.revision:
            name += f"@{side.revision}"
        if side.adapter:
            name += f"+{Path(side.adapter).name}"
        title = f"{SIDES[number]}: {name} · {side.capabilities.title}"
        if side.capabilities.quantizes and not side.is_gguf:
            title += f" {side.quant or DEFAULT_QUANT}"
        applied = self._side(number).intervention.summary
        return f"{title} [{applied}]" if applied else title

    def _side(self, number: int) -> Side:
        """Steering and ablations belong to the loaded model, so another model runs without."""
        options = self.sides[number]
        is_loaded = options.model == self.engine.options.model
        applied = self.context.applied.intervention if is_loaded else UNCHANGED
        return Side(options, intervention=structs.replace(applied, adapter=True))

    def wake(self) -> None:
        """A score that an earlier run left stays, unless the model or its steering has changed."""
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
            self._take(Measured(text=text, source=TYPED))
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
        """To a token by its number in the text, if the map reaches that far."""
        place = next((n for n, each in enumerate(self.heat.tokens) if each.index == index), None)
        if place is None:
            self.context.say(f"Only the first {_SHOWN_TOKENS:,} tokens are shown.")
        else:
            self.move_to(place)

    def next_doubt(self) -> None:
        self.heat.jump(1)

    def previous_doubt(self) -> None:
        self.heat.jump(-1)

    async def take(self, row: int) -> None:
        if self.view is CompareView.LADDER and row < len(self.measured.rungs):
            model = self.measured.rungs[row].second.model
            options = structs.replace(self.engine.options, adapter=None, revision=None)
            options = options.as_loaded(model)
            await self.engine.switch(options.on(model.backend, model.precision))
            self.context.say(f"Now on {model.summary}.", "good")

    async def settings(self) -> None:
        while True:
            rows = {self.side_title(number): (self._pick_model, number) for number in (0, 1)}
            for number, preset in enumerate(self.setup.presets):
                rows[f"{SIDES[number]}'s preset: {preset}"] = (self._pick_preset, number)
            pick, number = await self.context.choose("The two sides", rows)
            await pick(number)

    async def open(self) -> None:
        ways = {
            "A file…": self._from_file,
            "The session in Write": self._from_session,
            "The model-written sample": self._from_sample,
        }
        way = await self.context.choose("Take the text from", ways)
        self._take(await way())
        self.wake()

    async def export(self) -> None:
        if (result := self.result) is None:
            raise LmtuiError(
                "Run this view to its end first. Every view but the contrast can be exported."
            )
        kind: Output = "score" if isinstance(result, Score) else "comparison"
        reads = [self.measured.path, self.engine.options.model, *(s.model for s in self.sides)]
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

    async def _pick_model(self, number: int) -> None:
        title = f"Side {SIDES[number]}"
        self._chosen[number] = await pick_model(self.context, self.sides[number], title)
        first, second = map(_without_trust, self._chosen)
        self._setup.set(structs.replace(self.setup, sides=(first, second)))

    async def _pick_preset(self, number: int) -> None:
        names = list(self.setup.presets)
        names[number] = await self.context.choose("Preset", {name: name for name in presets()})
        self._setup.set(structs.replace(self.setup, presets=tuple(names)))

    async def _from_file(self) -> Measured:
        name = (await self.app.ask("Open", "", "A text file.")).strip()
        check_not_a_stream(name)
        notes: list[str] = []
        with showing_warnings(notes.append):
            text = read_text(name, MAX_TEXT_MEGABYTES)
        if not text.strip():
            raise LmtuiError(f"{name} is empty.")
        path = user_path(name)
        return Measured(text=text, source=path.name, path=str(path.resolve()), notes=notes)

    async def _from_session(self) -> Measured:
        session = self.app.controller_of(Tab.WRITE).session
        if not session.head:
            raise LmtuiError("The session is empty. Write something first.")
        branch = Branch(session, session.head)
        text = "".join(join(each.tokens) for each in branch.passages)
        return Measured(
            text=text,
            source="the session",
            ids=branch.ids(),
            ids_model=branch.model.name,
            vocabulary=branch.model.vocabulary_key,
        )

    async def _from_sample(self) -> Measured:
        return Measured(text=sample_text(), source=SAMPLE)

    def _take(self, fresh: Measured) -> None:
        """The same text again keeps its results."""
        old = self.measured
        if (fresh.text, fresh.source, fresh.ids) != (old.text, old.source, old.ids):
            self.work.cancel()
            self._measured.set(fresh)
            self._show_results()

    def _keep(self, **results: Any) -> None:
        self._measured.set(structs.replace(self.measured, **results))
        self.app.changed()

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
            self.measured.text, _SHOWN_TOKENS, intervention=self.context.applied.intervention
        )
        async for part in self.engine.run(job):
            heat.extend(part.tokens)
            self.partial_score, self._surprise = part, heat
            self.app.changed()
        self.partial_score = None
        self._keep(score=structs.replace(part, tokens=heat.tokens))

    async def _contrast(self) -> None:
        texts, job = (
            [],
            Contrast(self.measured.text, 0, intervention=self.context.applied.intervention),
        )
        async for each in self.engine.run(job):
            texts.append(each)
            self._keep(continuations=list(texts), continued_by=each.provenance.models[0].summary)

    async def _compare(self) -> None:
        first, second, measured = self._side(0), self._side(1), self.measured
        ids = measured.ids if measured.ids_model == first.options.model else None
        job = Compare(measured.text, first, second, ids, measured.vocabulary)
        async for result in self.context.run_standalone(job):
            self._disagreement = HeatMap(result.tokens)
            self._keep(comparison=result)

    async def _run_freely(self) -> None:
        start, prompt = Settings(max_tokens=96).seeded(), self.measured.text
        if self.measured.source != TYPED:
            prompt = " ".join(prompt.split(" ", _PROMPT_WORDS)[:_PROMPT_WORDS])
        names = self.setup.presets
        first, second = (
            structs.replace(self._side(n), settings=apply_preset(start, names[n])) for n in (0, 1)
        )
        titles = (f"{self.side_title(0)} · {names[0]}", f"{self.side_title(1)} · {names[1]}")
        written: tuple[list[Token], list[Token]] = ([], [])
        async for step in self.context.run_standalone(Race(prompt, first, second)):
            if isinstance(step, FreeRun):
                self.partial_run = None
                self._keep(
                    free_run=written,
                    free_titles=titles,
                    free_provenance=step.provenance,
                    free_warnings=step.warnings,
                )
            else:
                written[step.side].append(step.token)
                self.partial_run, self.partial_titles = written, titles

    async def _compare_layers(self) -> None:
        job = CompareLayers(self.measured.text, self._side(0), self._side(1))
        async for drift in self.context.run_standalone(job):
            self._keep(drift=drift)

    async def _sweep_quantizations(self) -> None:
        rungs, job = [], QuantizationSweep(self.measured.text, self._side(0))
        async for rung in self.context.run_standalone(job):
            rungs.append(rung)
            self._keep(rungs=list(rungs))


def _without_trust(side: ModelOptions | None) -> ModelOptions | None:
    """Remote code and pickles need their flag at each start, so a stored side has neither."""
    if side is None:
        return None
    return structs.replace(side, trust_remote_code=False, allow_pickle=False)
