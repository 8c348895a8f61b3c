"""The jobs that train a model. Each imports PyTorch, and the module that does the work, late."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from lmtui.eval import store
from lmtui.jobs import StandaloneJob
from lmtui.models.options import ModelOptions
from lmtui.training.plan import MAX_MEGABYTES, Plan, Recipe, check_ranges
from lmtui.training.results import Outcome, Pretrained, Setup, Snapshot, Step, Tuned
from lmtui.util.errors import LmtuiError, check_utf8, needing
from lmtui.util.progress import Progress, Report, ignore


class Tune(StandaloneJob[Step | Outcome | Tuned], frozen=True):
    """Fine-tunes a model into the plan's output folder."""

    options: ModelOptions
    plan: Plan

    def run(self, report: Report) -> Iterator[Step | Outcome | Tuned]:
        report(Progress("Starting PyTorch"))
        with needing("torch"):
            from lmtui.training.tuning import tune
        yield from tune(self.options, self.plan, report)

    def events(self, report: Report = ignore) -> Iterator[Step | Outcome | Tuned | None]:
        """Runs it, and keeps its result in the history."""
        events: Any = super().events(report)
        with closing(events):
            for event in events:
                yield self._kept(event) if isinstance(event, Tuned) else event

    def _kept(self, tuned: Tuned) -> Tuned:
        last = tuned.table[-1]
        entry = store.HistoryEntry(
            kind="tune",
            task=self.plan.task.name if self.plan.task else Path(self.plan.output).name,
            models=[Path(self.options.model).name],
            runs=1,
            metric="accuracy" if last.loss is None else "perplexity",
            best=last.score,
            is_share=last.loss is None,
        )
        return store.keep_result(entry, tuned)


class Pretrain(StandaloneJob[Setup | Snapshot | Pretrained], frozen=True, kw_only=True):
    """Trains a new model on a text, into the folder `output`."""

    text: str
    output: str
    recipe: Recipe = Recipe()
    device: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        check_utf8(self.text, "The text")
        check_ranges(self, {"threads": (1, 512)})
        if len(self.text) > MAX_MEGABYTES * 1_000_000:
            raise LmtuiError(f"The text is past the limit of {MAX_MEGABYTES} MB. Use a part of it.")

    def run(self, report: Report) -> Iterator[Setup | Snapshot | Pretrained]:
        report(Progress("Starting PyTorch"))
        with needing("torch"):
            from lmtui.training.pretraining import pretrain
        yield from pretrain(self.text, self.output, self.recipe, self.device, self.threads, report)
