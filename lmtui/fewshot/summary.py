"""What the runs of an experiment add up to."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from lmtui.errors import LmtuiError
from lmtui.fewshot.results import Item, Method, Run, Thinking, methods_of, titles_of
from lmtui.prompts.task import Task
from lmtui.text.figures import count

_COLLAPSED = 0.95
_THINKING = {
    "on": "thinks first, and {} after its thoughts",
    "off": "has thinking switched off in its chat template, and {} where the answer goes",
    "skipped": "is given an empty thinking block, and {} after it, where the answer goes",
    "unavailable": "has no thinking switch in this form of prompt, so it answers as it always does",
}


class Point(Struct, frozen=True, kw_only=True):
    """The runs that differ only in their seed, order and format."""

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
    item_error: float
    """The standard error across test items: how far other items might move the mean."""
    prompt_spread: float | None
    """The sample standard deviation across runs: how far other shots or orders move it."""
    order_spread: float | None = None
    """The same across orders alone, pooled over draws and formats."""
    format_spread: float | None = None
    """The same across equivalent formats alone, pooled over draws and orders."""
    retrieve: str | None = None
    metrics: dict[str, float] = {}
    """Each one's mean over the runs."""


class Condition(NamedTuple):
    """What the runs of a point share."""

    model: str
    template: str
    variant: str
    shots: int


def summarize(runs: Sequence[Run], method: Method) -> list[Point]:
    return [_point(key.model, key.template, own, method) for key, own in grouped(runs).items()]


def grouped(runs: Sequence[Run]) -> dict[Condition, list[Run]]:
    """A run that is still going counts only until one of its kind has finished."""
    groups: dict[Condition, list[Run]] = {}
    for run, (model, template) in zip(runs, titles_of(runs), strict=True):
        key = Condition(model, template, run.variant, run.shots)
        if run.items and (key not in groups or run.done == run.total):
            groups.setdefault(key, []).append(run)
    return groups


def checked_method(task: Task, method: Method) -> Method:
    if method not in (known := methods_of(task)):
        raise LmtuiError(f"This task has no {method} scores. It has: {', '.join(known)}.")
    return method


def score_name(task: Task, method: Method) -> str:
    """What a run's score is called."""
    if task.kind == "labels":
        return f"{method} accuracy"
    if task.kind == "choices":
        return {"normalized": "acc_norm", "calibrated": "acc_pmi"}.get(method, "acc")
    names = {"f1": "F1", "chrf": "chrF by row", "bleu": "BLEU by row", "likelihood": "acc"}
    return names.get(task.metric or "", f"{task.metric or 'exact'} match")


def run_titles(runs: Sequence[Run]) -> list[str]:
    """For choosing among runs: each by all that sets it apart from the others."""
    rows = [
        (
            model,
            template,
            run.variant,
            f"{run.shots}-shot",
            f"seed {run.seed}",
            f"order {run.order}",
            f"format {run.format}",
        )
        for run, (model, template) in zip(runs, titles_of(runs), strict=True)
    ]
    varying = [at for at, column in enumerate(zip(*rows, strict=True)) if len(set(column)) > 1]
    return [", ".join(row[at] for at in varying or range(4)) for row in rows]


def majority_baseline(run: Run) -> float:
    """The accuracy of always giving the commonest answer."""
    return max(Counter(item.gold for item in run.items).values(), default=0) / (len(run.items) or 1)


def confusion(run: Run, method: Method) -> dict[str, Counter[str]]:
    """For each gold label, how often each label was predicted."""
    table: dict[str, Counter[str]] = {word: Counter() for word in run.template.labels.values()}
    for item in run.items if table else ():
        table[item.gold][item.answer(method)] += 1
    return table


def mistakes(run: Run, method: Method) -> list[Item]:
    return [item for item in run.items if not item.is_right(method)]


def flips(first: Run, second: Run, method: Method) -> list[tuple[Item, Item]]:
    """The items that one run got right and the other wrong."""
    others = {item.index: item for item in second.items}
    pairs = ((item, others[item.index]) for item in first.items if item.index in others)
    return [(a, b) for a, b in pairs if a.is_right(method) != b.is_right(method)]


def notes(runs: Sequence[Run]) -> list[str]:
    """How the answers of each reasoning model were found."""
    found = [
        thinking_note(model, run.thinking, run.template)
        for run, (model, _) in zip(runs, titles_of(runs), strict=True)
    ]
    return [note for note in dict.fromkeys(found) if note]


def thinking_note(model: str, thinking: Thinking | None, task: Task) -> str:
    if thinking is None:
        return ""
    what = "its labels are scored" if task.labels else "its answer is graded"
    return f"{model} {_THINKING[thinking].format(what)}."


def warnings(runs: Sequence[Run], method: Method) -> list[str]:
    found = []
    collapsed = [answer for run in runs if (answer := collapse(run, method)) is not None]
    for answer, times in Counter(collapsed).items():
        found.append(
            f"In {times} of {count(len(runs), 'run')}, nearly every {method} prediction is "
            f"'{answer}'. Such an accuracy says little; try calibration or other label words."
        )
    if short := sum(item.shots < run.shots for run in runs for item in run.items):
        found.append(
            f"{count(short, 'prompt')} had fewer shots than asked for: the rest did not fit in "
            "the context, or were the test item itself."
        )
    if skipped := len({number for run in runs for number in run.skipped}):
        found.append(f"{count(skipped, 'test row')} did not fit in the context and went unscored.")
    if ties := sum(item.tie for run in runs for item in run.items):
        found.append(f"{count(ties, 'item')} tied; the first of the tied labels was taken.")
    if cut := sum(item.cut for run in runs for item in run.items):
        found.append(_cut_short(cut, runs))
    return found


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
    """The one answer that a run nearly always gives, unless the data itself is that one-sided."""
    if len(run.items) < 8 or majority_baseline(run) >= 0.9:
        return None
    ((answer, times),) = Counter(item.answer(method) for item in run.items).most_common(1)
    return answer if times >= _COLLAPSED * len(run.items) else None


def _point(model: str, template: str, runs: list[Run], method: Method) -> Point:
    marks: dict[int, list[float]] = {}
    for item in (item for run in runs for item in run.items):
        marks.setdefault(item.index, []).append(item.value(method))
    by_item = [sum(each) / len(each) for each in marks.values()]
    by_run = [run.score(method) for run in runs]
    mean = statistics.fmean(by_item)
    variance = sum((each - mean) ** 2 for each in by_item) / max(len(by_item) - 1, 1)
    return Point(
        model=model,
        engine=runs[0].model.engine,
        parameters=runs[0].model.parameters,
        template=template,
        variant=runs[0].variant,
        shots=runs[0].shots,
        real_shots=statistics.fmean(item.shots for run in runs for item in run.items),
        runs=len(runs),
        items=len(by_item),
        accuracy=statistics.fmean(by_run),
        item_error=math.sqrt(variance / len(by_item)),
        prompt_spread=statistics.stdev(by_run) if len(runs) > 1 else None,
        order_spread=_pooled_spread([(run.seed, run.format) for run in runs], by_run),
        format_spread=_pooled_spread([(run.seed, run.order) for run in runs], by_run),
        retrieve=runs[0].retrieve,
        metrics={
            name: statistics.fmean(run.metrics[name] for run in runs)
            for name in runs[0].metrics
            if all(name in run.metrics for run in runs)
        },
    )


def _pooled_spread(keys: Sequence[tuple[int, int]], scores: Sequence[float]) -> float | None:
    """The deviation among the scores that have the same key."""
    groups: dict[tuple[int, int], list[float]] = {}
    for key, score in zip(keys, scores, strict=True):
        groups.setdefault(key, []).append(score)
    variances = [statistics.variance(own) for own in groups.values() if len(own) > 1]
    return math.sqrt(statistics.fmean(variances)) if variances else None
