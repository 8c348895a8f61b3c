"""What the runs of an experiment add up to."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import fmean, stdev, variance
from typing import NamedTuple

from msgspec import Struct, structs

from lmtui.eval import metrics
from lmtui.eval.custom import is_custom
from lmtui.eval.results import Item, Method, Run, Thinking, methods_of, titles_of
from lmtui.tasks.task import Task
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError

_COLLAPSED = 0.95
_THINKING = {
    "on": "thinks first, and {} after its thoughts",
    "off": "has thinking switched off in its chat template, and {} where the answer goes",
    "skipped": "is given an empty thinking block, and {} after it, where the answer goes",
    "unavailable": "has no thinking switch in this form of prompt, so it answers as it always does",
}


class Point(Struct, frozen=True, kw_only=True):
    """The distinct runs that differ only in their seed, order and format."""

    model: str
    """Its title, like `template`."""
    engine: str
    """The backend and the precision."""
    parameters: int
    template: str
    variant: str
    shots: int
    real_shots: float
    """The mean over items, after any were dropped."""
    runs: int
    items: int
    accuracy: float
    """The mean over the draws of shots, each with the mean of its orders and formats."""
    item_error: float
    """The standard error across test items: how far other items might move the mean."""
    prompt_spread: float | None
    """The sample standard deviation across runs: how far other shots or orders move it."""
    order_spread: float | None = None
    """The same across orders alone, pooled over draws and formats."""
    format_spread: float | None = None
    """The same across equivalent formats alone, pooled over draws and orders."""
    retrieve: str | None = None
    selection: str = ""
    """The pattern of the shots' labels, or their given rows."""
    metrics: dict[str, float] = {}
    """Each one's mean over the runs."""


class Condition(NamedTuple):
    """What the runs of a point share."""

    model: str
    template: str
    variant: str
    selection: str
    shots: int


def summarize(runs: Sequence[Run], method: Method) -> list[Point]:
    return [_point(key.model, key.template, own, method) for key, own in grouped(runs).items()]


def grouped(runs: Sequence[Run]) -> dict[Condition, list[Run]]:
    """Returns the runs that count, by condition: identical ones once, and all on the same rows.

    A run that is still going counts only until one of its kind has finished.
    """
    groups: dict[Condition, list[Run]] = {}
    for run, (model, template) in zip(runs, titles_of(runs), strict=True):
        key = Condition(model, template, run.variant, run.selection, run.shots)
        is_ready = run.items and (key not in groups or run.done == run.total)
        if is_ready and not any(map(run.repeats, groups.get(key, ()))):
            groups.setdefault(key, []).append(run)
    skipped, distinct = _skipped(runs), dict[Condition, list[Run]]()
    for key, own in groups.items():
        if not any(are_identical(own, other) for other in distinct.values()):
            distinct[key] = own
    return {
        key: [_without(run, skipped[run.data_sha256["test"]]) for run in own]
        for key, own in distinct.items()
    }


def counted(runs: Sequence[Run]) -> list[Run]:
    """Returns the runs of `grouped`, in one list."""
    return [run for own in grouped(runs).values() for run in own]


def are_identical(first: Sequence[Run], second: Sequence[Run]) -> bool:
    return len(first) == len(second) and all(map(Run.repeats, first, second))


def by_draw(runs: Sequence[Run]) -> dict[Hashable, list[Run]]:
    """Groups by their draw one condition's runs.

    A seed takes the same rows from the same pool in every condition.
    """
    draws: dict[Hashable, list[Run]] = {}
    for run in runs:
        draws.setdefault((run.data_sha256["shots"], run.seed), []).append(run)
    return draws


def shared_items(runs: Sequence[Run]) -> list[list[Item]]:
    """Returns each run's items for the rows that all of them scored, in one order.

    Rows of the same data are known by their place, and others by their inputs.
    """
    fields = None
    if len({run.data_sha256["test"] for run in runs}) > 1:
        inputs = [run.template.inputs for run in runs]
        fields = [field for field in inputs[0] if all(field in own for own in inputs)]
        fields = fields or [*inputs[0], *inputs[-1]]
    by_row = [_by_row(run, fields) for run in runs]
    rows = [row for row in by_row[0] if all(row in own for own in by_row)]
    return [[own[row] for row in rows] for own in by_row]


def error_bars(points: Sequence[Point]) -> tuple[list[float], bool]:
    """Returns a bar for each point, and whether they are by prompt.

    No draw moves a zero-shot score.
    """
    spreads = [point.prompt_spread for point in points if point.shots or point.runs > 1]
    if spreads and None not in spreads:
        return [point.prompt_spread or 0.0 for point in points], True
    return [point.item_error for point in points], False


def checked_method(task: Task, method: Method) -> Method:
    if method not in (known := methods_of(task)):
        raise LmtuiError(f"This task has no {method} scores. It has: {', '.join(known)}.")
    return method


def check_method(runs: Sequence[Run], method: Method) -> None:
    """Refuses a method that none of the runs' tasks has."""
    if runs and not any(method in methods_of(run.template) for run in runs):
        checked_method(runs[0].template, method)


def score_name(task: Task, method: Method) -> str:
    """Returns what a run's score is called."""
    if task.kind == "labels":
        return f"{method} accuracy"
    if task.kind == "choices":
        return {"normalized": "acc_norm", "calibrated": "acc_pmi"}.get(method, "acc")
    names = {"f1": "F1", "chrf": "chrF by row", "bleu": "BLEU by row", "likelihood": "acc"}
    return names.get(task.metric or "", f"{task.metric or 'exact'} match")


def score_title(run: Run, method: Method) -> str:
    """Returns `score_name`, or the name of the script's function that took the metric's place."""
    if not run.custom_metric:
        return score_name(run.template, method)
    return run.custom_metric if method == "raw" else f"{method} {run.custom_metric}"


def run_titles(runs: Sequence[Run]) -> list[str]:
    """Names each run by all that sets it apart from the others."""
    rows = [
        (
            model,
            template,
            run.variant,
            f"{run.shots}-shot",
            run.selection or "drawn",
            f"seed {run.seed}",
            f"order {run.order}",
            f"format {run.format}",
        )
        for run, (model, template) in zip(runs, titles_of(runs), strict=True)
    ]
    varying = [at for at, column in enumerate(zip(*rows, strict=True)) if len(set(column)) > 1]
    return [", ".join(row[at] for at in varying or range(4)) for row in rows]


def majority_baseline(run: Run) -> float:
    """Returns the accuracy of always giving the commonest answer."""
    return max(Counter(item.gold for item in run.items).values(), default=0) / (len(run.items) or 1)


def confusion(run: Run, method: Method) -> dict[str, Counter[str]]:
    """Returns, for each gold label, how often each label was predicted."""
    table: dict[str, Counter[str]] = {word: Counter() for word in run.template.labels.values()}
    for item in run.items if table else ():
        table[item.gold][item.answer(method)] += 1
    return table


def mistakes(run: Run, method: Method) -> list[Item]:
    return [item for item in run.items if not item.is_right(method)]


def flips(first: Run, second: Run, method: Method) -> list[tuple[Item, Item]]:
    """Returns the items that one run got right and the other wrong."""
    pairs = zip(*shared_items([first, second]), strict=True)
    return [(a, b) for a, b in pairs if a.is_right(method) != b.is_right(method)]


def notes(runs: Sequence[Run]) -> list[str]:
    """Returns the `method_notes`, and which runs were left out."""
    found = method_notes(runs)
    if left_out := max((run.left_out for run in runs), default=0):
        found.append(
            f"Left out: {count(left_out, 'run')} with the very prompts of another, as every seed "
            "has at zero shots."
        )
    return found


def method_notes(runs: Sequence[Run]) -> list[str]:
    """Returns how each reasoning model's answers were found, and which functions a script gave."""
    found = []
    for run, (model, _) in zip(runs, titles_of(runs), strict=True):
        found.append(thinking_note(model, run.thinking, run.template))
        if run.custom_metric:
            found.append(f"A script's function scored the answers: {run.custom_metric}.")
        if is_custom(run.retrieve):
            found.append(f"A script's function chose the shots: {run.retrieve}.")
    return [note for note in dict.fromkeys(found) if note]


def thinking_note(model: str, thinking: Thinking | None, task: Task) -> str:
    if thinking is None:
        return ""
    what = "its labels are scored" if task.labels else "its answer is graded"
    return f"{model} {_THINKING[thinking].format(what)}."


def warnings(runs: Sequence[Run], method: Method) -> list[str]:
    """Returns all that a reader of the scores must know.

    Every view and report of them shows these.
    """
    found = [each for run in runs for each in (*run.cautions, *run.warnings)]
    skipped, runs = sum(map(len, _skipped(runs).values())), counted(runs)
    if len({run.data_sha256["test"] for run in runs}) > 1:
        found.append(
            "The runs have different test rows, so their scores are not on the same rows. "
            "They are tested only on those that they share."
        )
    collapsed = [answer for run in runs if (answer := collapse(run, method)) is not None]
    if collapsed:
        commonest = f"'{Counter(collapsed).most_common(1)[0][0]}'"
        answer = commonest if len({*collapsed}) == 1 else f"one answer, most often {commonest}"
        found.append(
            f"In {len(collapsed)} of {count(len(runs), 'run')}, nearly every {method} prediction "
            f"is {answer}. Such an accuracy says little; try calibration or other label words."
        )
    if short := sum(item.shots < run.shots for run in runs for item in run.items):
        found.append(
            f"{count(short, 'prompt')} had fewer shots than asked for: the rest did not fit in "
            "the context, or were the test item itself."
        )
    if skipped:
        found.append(
            f"{count(skipped, 'test row')} did not fit in the context in some run, and went "
            "uncounted in all."
        )
    if ties := sum(item.tie for run in runs for item in run.items):
        found.append(f"{count(ties, 'item')} tied; the first of the tied labels was taken.")
    if cut := sum(item.cut for run in runs for item in run.items):
        found.append(_cut_short(cut, runs))
    return list(dict.fromkeys(found))


def warnings_of_sides(
    names: tuple[str, str], first: Sequence[Run], second: Sequence[Run], method: Method
) -> list[str]:
    """Returns the warnings of two experiments that are compared, each under its name."""
    sides = zip(names, (first, second), strict=True)
    return [f"{name}: {each}" for name, runs in sides for each in warnings(runs, method)]


def _cut_short(cut: int, runs: Sequence[Run]) -> str:
    share = f"{cut:,} of {count(sum(len(run.items) for run in runs), 'item')}"
    if runs[0].template.labels:
        return (
            f"In {share}, the thoughts were cut short, and closed there to score the labels. "
            "Raise --thinking-tokens."
        )
    thinks = any(run.thinking == "on" for run in runs)
    flags = "--max-tokens or --thinking-tokens" if thinks else "--max-tokens"
    return (
        f"In {share}, the answer was cut short by the limit on tokens or by the context, and "
        f"graded as it stood. Raise {flags}."
    )


def collapse(run: Run, method: Method) -> str | None:
    """Returns the one answer that a run nearly always gives, unless the data itself is that
    one-sided.
    """
    if len(run.items) < 8 or majority_baseline(run) >= 0.9:
        return None
    ((answer, times),) = Counter(item.answer(method) for item in run.items).most_common(1)
    return answer if answer and times >= _COLLAPSED * len(run.items) else None


def _skipped(runs: Sequence[Run]) -> dict[str, set[int]]:
    """Returns, for each set of test rows, those that are too long for some run."""
    skipped: dict[str, set[int]] = {}
    for run in runs:
        skipped.setdefault(run.data_sha256["test"], set()).update(run.skipped)
    return skipped


def _without(run: Run, rows: set[int]) -> Run:
    if len(rows) == len(run.skipped):
        return run
    items = [item for item in run.items if item.index not in rows]
    if not items:  # no row fits every run, or this one has only begun
        return run
    own = structs.replace(run, items=items)
    return structs.replace(own, metrics=metrics.of_run(own) if run.metrics else {})


def _by_row(run: Run, fields: list[str] | None) -> dict[Hashable, Item]:
    items: dict[Hashable, Item] = {}
    seen: Counter[Hashable] = Counter()
    for item in run.items:
        row = item.index if fields is None else tuple(map(item.row.get, fields))
        seen[row] += 1
        items[row, seen[row]] = item
    return items


def item_error(runs: Sequence[Run], method: Method) -> float:
    """Returns the standard error of the runs' mean score across test rows."""
    marks: dict[int, list[float]] = {}
    for item in (item for run in runs for item in run.items):
        marks.setdefault(item.index, []).append(item.value(method))
    by_item = [sum(each) / len(each) for each in marks.values()]
    mean = fmean(by_item)
    spread = sum((each - mean) ** 2 for each in by_item) / max(len(by_item) - 1, 1)
    # Rows that all agree do not show that others would. That is the reach of Wilson's interval.
    return math.sqrt(spread / len(by_item)) if spread > 1e-20 else 1 / (len(by_item) + 1)


def _point(model: str, template: str, runs: list[Run], method: Method) -> Point:
    by_run = [run.score(method) for run in runs]
    draws = by_draw(runs).values()
    return Point(
        model=model,
        engine=runs[0].model.engine,
        parameters=runs[0].model.parameters,
        template=template,
        variant=runs[0].variant,
        shots=runs[0].shots,
        real_shots=fmean(item.shots for run in runs for item in run.items),
        runs=len(runs),
        items=len({item.index for run in runs for item in run.items}),
        accuracy=fmean(fmean(run.score(method) for run in own) for own in draws),
        item_error=item_error(runs, method),
        prompt_spread=stdev(by_run) if len(runs) > 1 else None,
        order_spread=_pooled_spread([(run.seed, run.format) for run in runs], by_run),
        format_spread=_pooled_spread([(run.seed, run.order) for run in runs], by_run),
        retrieve=runs[0].retrieve,
        selection=runs[0].selection,
        metrics={
            name: fmean(fmean(r.metrics[name] for r in own) for own in draws)
            for name in runs[0].metrics
            if all(name in run.metrics for run in runs)
        },
    )


def _pooled_spread(keys: Sequence[tuple[int, int]], scores: Sequence[float]) -> float | None:
    """Returns the deviation among the scores that have the same key."""
    groups: dict[tuple[int, int], list[float]] = {}
    for key, score in zip(keys, scores, strict=True):
        groups.setdefault(key, []).append(score)
    variances = [variance(own) for own in groups.values() if len(own) > 1]
    return math.sqrt(fmean(variances)) if variances else None
