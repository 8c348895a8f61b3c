"""Signs that a run's score does not measure what it seems to."""

import re
import statistics
from collections.abc import Iterator, Sequence

from lmtui.fewshot import metrics
from lmtui.fewshot.leaks import leak_warning
from lmtui.fewshot.results import Run

_LIST_AS_TEXT = re.compile(r"""(?s)\[\s*(["']).*\1\s*\]""")
_TELLING_GAP = 0.1
_TELLING_BIAS = 0.2


def cautions(runs: Sequence[Run]) -> list[str]:
    """Each wording is judged by its last run, which has the most shots."""
    last = {run.wording: run for run in runs if run.items}
    return list(dict.fromkeys(each for run in last.values() for each in _of_run(run)))


def _of_run(run: Run) -> Iterator[str]:
    if leak := leak_warning(run.template, [item.row for item in run.items]):
        yield leak
    if run.template.kind == "text":
        yield from _of_answers(run)
    picked = {name: share for name, share in run.metrics.items() if name.startswith("picked_")}
    if picked:
        name = max(picked, key=picked.__getitem__)
        even = statistics.fmean(1 / len(item.rotations) for item in run.items)
        if picked[name] - even >= _TELLING_BIAS:
            yield (
                f"Position bias: with the options rotated, the model picks place "
                f"{name.removeprefix('picked_')} {picked[name]:.0%} of the time, where {even:.0%} "
                "would be even."
            )


def _of_answers(run: Run) -> Iterator[str]:
    task, items = run.template, run.items
    golds = [metrics.gold_answers(task, item.row)[0] for item in items]
    if all(map(_LIST_AS_TEXT.fullmatch, golds)):
        yield (
            "Each gold answer is a list written as text, and is matched whole. For several right "
            "answers, save the data as JSON Lines or Parquet, with real lists."
        )
    texts = [item.written[metrics.majority(task, item.written)] for item in items]
    if task.extract and (missed := sum(not metrics.extracted(task, text) for text in texts)):
        yield (
            f"The pattern '{task.extract}' finds nothing in {missed:,} of {len(items):,} answers, "
            "which count as wrong."
        )
    if task.metric not in (None, "exact"):
        return
    endings = (gold.rstrip(". ") for gold in golds)
    other = "number" if all(ending[-1:].isdecimal() for ending in endings) else "contains"
    exact, lenient = run.score("raw"), statistics.fmean(metrics.under(other, task, items))
    if lenient - exact >= _TELLING_GAP:
        what = "end in the right number" if other == "number" else "contain the right answer"
        yield (
            f"Exact match may mislead: {exact:.0%} of the answers match, but {lenient:.0%} {what}. "
            f"To read it out of the text, rescore with --metric {other}, or use --extract."
        )
