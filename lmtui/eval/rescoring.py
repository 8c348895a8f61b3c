"""Grading stored answers again, under another metric or pattern. It needs no model."""

from collections.abc import Iterator

from msgspec import structs

from lmtui.eval import custom, metrics, store
from lmtui.eval.grading import grade_text
from lmtui.eval.results import Item, Results, Run, methods_of
from lmtui.jobs import StandaloneJob
from lmtui.tasks.task import Task
from lmtui.util.errors import LmtuiError, shortened
from lmtui.util.progress import Report


class Rescore(StandaloneJob[str], frozen=True):
    """Grades a saved experiment again, saves that as a new one, and gives its id."""

    id: str
    metric: str
    extract: str

    def run(self, report: Report) -> Iterator[str]:
        yield store.keep(rescored(store.read(self.id), self.metric, self.extract)).id


def rescored(
    saved: store.SavedExperiment, metric: str | custom.Function | None, extract: str | None
) -> store.SavedExperiment:
    """Returns a saved experiment under another metric or pattern. What is None stays as it was."""
    if metric is None and custom.is_custom(saved.design.metric):
        raise LmtuiError("A script's function scored these results, so give the metric too.")
    name = custom.name_of(metric) if callable(metric) else metric or saved.design.metric
    pattern = saved.design.extract if extract is None else extract
    results = saved.results
    if not callable(metric):
        results = rescore(results, metric, extract)
    elif extract is not None:
        results = rescore(results, None, extract)
    design = structs.replace(saved.design, metric=name, extract=pattern)
    if callable(metric):
        results = scored_by(metric, str(name), results)
    return store.SavedExperiment(design=design, runs=results.runs, models=saved.models)


def scored_by(function: custom.Function, name: str, results: Results) -> Results:
    """Returns tallied results under a script's metric. The best of several gold answers counts."""
    custom.check_signature("metric", function)
    takes_row = custom.takes_row(function)

    def score(answer: str, gold: str, item: Item) -> float:
        value = function(answer, gold, **({"row": dict(item.row)} if takes_row else {}))
        if not hasattr(value, "__float__") or not 0 <= float(value) <= 1:
            raise LmtuiError(
                f"The function for metric= must return a score from 0 to 1. For test row "
                f"{item.index + 1}, it gave {shortened(repr(value))}."
            )
        return float(value)

    def scored(task: Task, item: Item) -> Item:
        answers: dict[str, str] = {method: item.answer(method) for method in methods_of(task)}
        golds = [item.gold]
        if task.kind == "text":
            answers["raw"] = metrics.given_answer(task, item)
            golds = metrics.gold_answers(task, item.row)
        best = {
            each: max(score(each, gold, item) for gold in golds) for each in {*answers.values()}
        }
        return structs.replace(item, custom_scores={m: best[each] for m, each in answers.items()})

    runs = [
        structs.replace(run, custom_metric=name, items=[scored(run.template, i) for i in run.items])
        for run in results.runs
    ]
    (results := Results(runs)).tally()
    return results


def rescore(results: Results, metric: str | None = None, extract: str | None = None) -> Results:
    """Returns new results.

    What is None stays as it was, and an empty `extract` removes the pattern.
    """
    rescored = Results([_rescored(run, metric, extract) for run in results.runs])
    rescored.tally()
    return rescored


def _rescored(run: Run, metric: str | None, extract: str | None) -> Run:
    run, task = run.without_custom_metric(), run.template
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
