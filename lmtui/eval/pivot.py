"""Means and deviations of runs, laid out by any axes."""

from collections.abc import Sequence
from statistics import fmean, stdev

from msgspec import Struct

from lmtui.eval import axes
from lmtui.eval.axes import REPLICATES, Level, LocatedRun, ReportLayout
from lmtui.eval.results import Method, Run, method_for, provenance_of
from lmtui.eval.summary import by_draw, item_error, method_notes, score_title, warnings
from lmtui.result import Result
from lmtui.util.errors import LmtuiError, check_keys

SCORE = "score"
"""The name that stands for each task's own metric."""
MAX_CELLS = 100_000
_DECIMALS = {"ece": 3, "auroc": 3, "perplexity": 2, "bleu": 1, "chrf": 1}
"""Of the metrics that are not shown as percentages."""
_TITLES = {"ece": "ECE", "auroc": "AUROC", "bleu": "BLEU", "chrf": "chrF"}
_MOST_NAMED = 12


class CellMean(Struct, frozen=True, kw_only=True):
    """One cell of a table, or one point of a figure."""

    metric: str
    mean: float
    deviation: float | None
    """The sample standard deviation over seeds, orders and formats. None with one run."""
    item_error: float | None
    """The standard error over test rows, for the score of one condition."""
    runs: int

    @property
    def scale(self) -> int:
        return 1 if self.metric in _DECIMALS else 100

    def __str__(self) -> str:
        numbers = (each for each in (self.mean, self.deviation) if each is not None)
        decimals = _DECIMALS.get(self.metric, 1)
        return " ± ".join(f"{self.scale * each:.{decimals}f}" for each in numbers)


class Pivot(Result, frozen=True, kw_only=True):
    """A table of estimates. Shares are from 0 to 1 here, and percentages where it is shown."""

    row_axes: list[str]
    column_axes: list[str]
    rows: list[list[str]]
    """Each row's value on each of its axes."""
    columns: list[list[str]]
    """Each column's title on each of its axes."""
    cells: list[list[CellMean | None]]
    notes: list[str]
    """What the cells hold, and all that they are averaged over."""


class Aggregate:
    """The estimates for each combination of levels on the `shown` axes.

    Those are the axes that were asked for, and then `extra`: all others on which the runs differ,
    but for those that are averaged. The metric counts as an axis.
    """

    def __init__(
        self, runs: Sequence[Run], method: Method, layout: ReportLayout, placed: Sequence[str]
    ) -> None:
        self._method, self._runs = method, runs
        located = axes.locate(runs, [*placed, *layout.average])
        if not located:
            raise LmtuiError("These results hold no scored item.")
        self.metrics = list(layout.metric) or [SCORE]
        known = dict.fromkeys(name for each in located for name in each.run.metrics)
        check_keys("The report", self.metrics, [SCORE, *known], "metric")
        self.located = [
            LocatedRun(each.run, each.at | {"metric": Level(metric)})
            for metric in self.metrics
            for each in located
        ]
        self._averaged = [a for a in layout.average if a not in REPLICATES and self.differs(a)]
        self.extra = axes.unplaced(self.located, [*placed, *self._averaged])
        if "metric" not in placed and len(self.metrics) > 1:
            self.extra.append("metric")
        self.shown = [*placed, *self.extra]
        self._groups: dict[tuple[Level, ...], list[LocatedRun]] = {}
        for each in self.located:
            self._groups.setdefault(each.key(self.shown), []).append(each)
        self._all_parts = {each.key(self._averaged) for each in located}
        self._has_gaps = False
        self.estimates = {key: self._estimate(own) for key, own in self._groups.items()}

    def differs(self, axis: str) -> bool:
        return axes.differs(self.located, axis)

    def get(self, names: Sequence[str], levels: Sequence[Level]) -> CellMean | None:
        """Returns the estimate at these levels of all the shown axes, named in any order."""
        at = dict(zip(names, levels, strict=True))
        return self.estimates.get(tuple(at[axis] for axis in self.shown))

    def metric_title(self, metric: str, located: Sequence[LocatedRun] = ()) -> str:
        """Names a metric with its unit. `score` has its own name if these runs agree on that."""
        if metric != SCORE:
            return _TITLES.get(metric, metric) if metric in _DECIMALS else f"{metric} (%)"
        names = {self._score_title(each.run) for each in located or self.located}
        return f"{names.pop() if len(names) == 1 else SCORE} (%)"

    def replicates(self) -> str:
        """Says what a deviation is over, as in "4 runs that differ in seed". Empty if none is."""
        groups = self._groups.values()
        names = [a for a in REPLICATES if any(axes.splits(g, a, self._averaged) for g in groups)]
        sizes = {len(part) for own in groups for part in self._parts(own).values()} - {1}
        if not sizes:
            return ""
        number = str(min(sizes)) if len(sizes) == 1 else f"{min(sizes)} to {max(sizes)}"
        return f"{number} runs that differ in {' and '.join(names)}"

    def notes(self) -> list[str]:
        """Says what was averaged, what all the runs share, and what each task's score is."""
        found = []
        for axis in self._averaged:
            labels = [key[0].label for key in axes.ordered(self.located, [axis])]
            named = f"{len(labels)} values" if len(labels) > _MOST_NAMED else "; ".join(labels)
            found.append(f"Averaged with equal weights over {axis}: {named}.")
        if self._has_gaps:
            found.append("A mean is left out where one of the values that it is over has no run.")
        scores = {(e.at["task"].label, self._score_title(e.run)): None for e in self.located}
        if SCORE in self.metrics and len({name for _, name in scores}) > 1:
            found.append(f"Scores: {'; '.join(f'{name} on {task}' for task, name in scores)}.")
        if self._method != "raw" and self.metrics != [SCORE]:
            found.append(f"The method {self._method} changes only the score, and no other metric.")
        if any(each.at["variant"].label != each.run.variant for each in axes.locate(self._runs)):
            found.append("With zero shots the variants have one prompt, which was run once.")
        return [*found, self._setting(), *method_notes(self._runs)]

    def _setting(self) -> str:
        first, usual = self.located[0].at, ("gold", "drawn", axes.NONE.label)
        shared = [
            axes.title(axis, first[axis])
            for axis in ("task", "retrieve", "selection", "variant", "shots")
            if not self.differs(axis) and first[axis].label not in usual
        ]
        sizes: dict[str, set[int]] = {}
        for each in self.located:
            sizes.setdefault(each.at["task"].label, set()).add(len(each.run.items))
        counts = {task: " or ".join(f"{n:,}" for n in sorted(own)) for task, own in sizes.items()}
        if len(set(counts.values())) == 1:
            rows = counts.popitem()[1]
        else:
            rows = "; ".join(f"{number} on {task}" for task, number in counts.items())
        return f"{'All runs: ' + ', '.join(shared) + '. ' if shared else ''}Test rows: {rows}."

    def _value(self, run: Run, metric: str) -> float:
        return run.score(method_for(run, self._method)) if metric == SCORE else run.metrics[metric]

    def _score_title(self, run: Run) -> str:
        return score_title(run, method_for(run, self._method))

    def _parts(self, located: Sequence[LocatedRun]) -> dict[tuple[Level, ...], list[LocatedRun]]:
        parts: dict[tuple[Level, ...], list[LocatedRun]] = {}
        for each in located:
            parts.setdefault(each.key(self._averaged), []).append(each)
        return parts

    def _estimate(self, located: Sequence[LocatedRun]) -> CellMean | None:
        metric, parts = located[0].at["metric"].label, list(self._parts(located).values())
        runs = {id(each.run): each.run for each in located}
        if metric != SCORE and not all(metric in run.metrics for run in runs.values()):
            return None
        if len(parts) < len(self._all_parts):  # it would be a mean over other things than the rest
            self._has_gaps = True
            return None
        values = {key: self._value(run, metric) for key, run in runs.items()}
        draws = [by_draw([each.run for each in part]).values() for part in parts]
        means = [fmean(fmean(values[id(run)] for run in draw) for draw in own) for own in draws]
        replicates = [{e.key(REPLICATES): values[id(e.run)] for e in part} for part in parts]
        error = None
        if metric == SCORE and len(parts) == 1:
            error = item_error([*runs.values()], method_for(located[0].run, self._method))
        deviation = _deviation(replicates)
        return CellMean(
            metric=metric, mean=fmean(means), deviation=deviation, item_error=error, runs=len(runs)
        )


def pivot(runs: Sequence[Run], method: Method, layout: ReportLayout) -> Pivot:
    rows, columns = list(layout.rows), list(layout.columns)
    if not columns:
        taken = (*rows, *layout.average)
        free = [axis for axis in axes.varying(runs) if axis not in taken]
        columns += [axis for axis in ("task", "shots") if axis in free][:1]
    found = Aggregate(runs, method, layout, [*rows, *columns])
    rows += [axis for axis in found.extra if axis != "metric"]
    columns += [axis for axis in found.extra if axis == "metric"]
    if not rows and "model" not in (*columns, *layout.average):
        rows = [] if found.differs("model") else ["model"]
    row_keys, column_keys = (axes.ordered(found.located, own) for own in (rows, columns))
    if (size := len(row_keys) * len(column_keys)) > MAX_CELLS:
        raise LmtuiError(f"The table would have {size:,} cells, and the limit is {MAX_CELLS:,}.")

    def name(axis: str, level: Level, has_header: bool) -> str:
        if axis == "metric":
            return found.metric_title(level.label)
        return level.label if has_header else axes.title(axis, level)

    what = ", ".join(map(found.metric_title, found.metrics))
    over = found.replicates()
    spread = f"mean ± standard deviation over {over}" if over else "one run for each condition"
    if over and any(each and each.deviation is None for each in found.estimates.values()):
        spread += ". A figure with no ± is of one prompt"
    return Pivot(
        row_axes=rows,
        column_axes=columns,
        rows=[[name(a, v, True) for a, v in zip(rows, key, strict=True)] for key in row_keys],
        columns=[
            [name(a, v, False) for a, v in zip(columns, key, strict=True)] or [what]
            for key in column_keys
        ],
        cells=[[found.get([*rows, *columns], r + c) for c in column_keys] for r in row_keys],
        notes=[f"Cells: {what}, {spread}.", *found.notes()],
        warnings=task_warnings(runs, method),
        provenance=provenance_of(runs),
    )


def task_warnings(runs: Sequence[Run], method: Method) -> list[str]:
    """Returns the warnings of each task, under its name if there are several."""
    tasks, names = axes.by_task(runs), dict[str, list[str]]()
    for task, own in tasks.items():
        for each in warnings(own, method_for(own[0], method)):
            names.setdefault(each, []).append(task)
    return [f"{', '.join(own)}: {text}" if len(tasks) > 1 else text for text, own in names.items()]


def _deviation(parts: Sequence[dict[tuple[Level, ...], float]]) -> float | None:
    """Returns the deviation of the mean over the parts, from one replicate to the next.

    A part with one run, as at zero shots, is the same in every replicate.
    """
    several = [part for part in parts if len(part) > 1]
    shared = [key for key in several[0] if all(key in part for part in several)] if several else []
    if len(shared) < 2:
        return None
    return stdev(sum(part[key] for part in several) / len(parts) for key in shared)
