"""The jobs of this package."""

from collections.abc import Iterator

from lmtui.comparison.results import Comparison, Continuation, FreeRun, RaceStep, Score, Side
from lmtui.interpret.results import Drift
from lmtui.jobs import Job, LoadedModel, StandaloneJob
from lmtui.util.progress import Report


class ScoreText(Job[Score], frozen=True):
    text: str
    detail: int

    def run(self, model: LoadedModel) -> Iterator[Score]:
        from lmtui.comparison.perplexity import score_in_parts

        yield from score_in_parts(
            model.local, self.text, None, None, self.detail, model.report, self.intervention
        )


class Contrast(Job[Continuation], frozen=True):
    text: str
    seed: int

    def run(self, model: LoadedModel) -> Iterator[Continuation]:
        from lmtui.comparison.contrast import contrast

        yield from contrast(model.local, self.text, self.seed, model.report, self.intervention)


class Compare(StandaloneJob[Comparison], frozen=True):
    text: str
    first: Side
    second: Side
    ids: list[int] | None
    vocabulary: str

    def run(self, report: Report) -> Iterator[Comparison]:
        from lmtui.comparison import comparison

        yield from comparison.compare(
            self.text, self.first, [self.second], (None, None), report, self.ids, self.vocabulary
        )


class CompareLayers(StandaloneJob[Drift], frozen=True):
    text: str
    first: Side
    second: Side

    def run(self, report: Report) -> Iterator[Drift]:
        from lmtui.comparison.drift import drift

        yield drift(self.text, self.first, self.second, report)


class QuantizationSweep(StandaloneJob[Comparison], frozen=True):
    """The ladder of quantizations."""

    text: str
    side: Side

    def run(self, report: Report) -> Iterator[Comparison]:
        from lmtui.comparison import comparison
        from lmtui.models.options import QUANTS

        yield from comparison.ladder(self.text, self.side, QUANTS, report)


class Race(StandaloneJob[FreeRun | RaceStep], frozen=True):
    prompt: str
    first: Side
    second: Side

    def run(self, report: Report) -> Iterator[FreeRun | RaceStep]:
        from lmtui.comparison.race import race

        yield from race(self.prompt, self.first, self.second, None, report)
