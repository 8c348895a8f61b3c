"""Grading stored answers again, under another metric or pattern. It needs no model."""

from collections.abc import Iterator

from msgspec import structs

from lmtui.eval import metrics, store
from lmtui.eval.grading import grade_text
from lmtui.eval.results import Item, Results, Run
from lmtui.jobs import StandaloneJob
from lmtui.tasks.task import Task
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report


class Rescore(StandaloneJob[str], frozen=True):
    """Grades a saved experiment again, saves that as a new one, and gives its id."""

    id: str
    metric: str
    extract: str

    def run(self, report: Report) -> Iterator[str]:
        yield store.keep(rescored(store.read(self.id), self.metric, self.extract)).id


def rescored(
    saved: store.SavedExperiment, metric: str | None, extract: str | None
) -> store.SavedExperiment:
    """Returns a saved experiment under another metric or pattern. What is None stays as it was."""
    runs = rescore(saved.results, metric, extract).runs
    pattern = saved.design.extract if extract is None else extract
    design = structs.replace(saved.design, metric=metric or saved.design.metric, extract=pattern)
    return store.SavedExperiment(design=design, runs=runs, models=saved.models)


def rescore(results: Results, metric: str | None = None, extract: str | None = None) -> Results:
    """Returns new results.

    What is None stays as it was, and an empty `extract` removes the pattern.
    """
    rescored = Results([_rescored(run, metric, extract) for run in results.runs])
    rescored.tally()
    return rescored


def _rescored(run: Run, metric: str | None, extract: str | None) -> Run:
    task = run.template
    if task.labels or task.choices:
        raise LmtuiError(
            "Labels and choices are scored by their probabilities, and these results hold every "
            "metric of them already. Only generated answers can be rescored."
        )
    if "likelihood" in (task.metric, metric):
        raise LmtuiError(
            "The metric likelihood scores the gold answer, and the others what the model wrote. "
            "To change between them, run the experiment again."
        )
    pattern = task.extract if extract is None else extract
    task = structs.replace(task, metric=metric or task.metric, extract=pattern)
    metrics.check_gold(task, [item.row for item in run.items])
    return structs.replace(run, template=task, items=[_regraded(task, item) for item in run.items])


def _regraded(task: Task, item: Item) -> Item:
    grade = grade_text(task, item.row, item.written)
    return structs.replace(item, gold=grade.gold, predicted=grade.predicted, score=grade.score)
