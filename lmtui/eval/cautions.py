"""Signs that a run's score does not measure what it seems to."""

import re
import statistics
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from lmtui.eval import metrics
from lmtui.eval.leaks import leak_warning

if TYPE_CHECKING:
    from lmtui.eval.results import Run

_LIST_AS_TEXT = re.compile(r"""(?s)\[\s*(["']).*\1\s*\]""")
_TELLING_GAP = 0.1
_TELLING_BIAS = 0.2
_FEWEST_ITEMS = 8
"""With fewer, the places that a model picks are uneven by chance."""


def add_cautions(runs: Sequence["Run"]) -> None:
    """Judges all the runs of each model and wording, and gives the findings to their last."""
    groups: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        run.cautions = []
        if run.items:
            groups.setdefault((run.model_title, run.template_title), []).append(run)
    models, templates = {model for model, _ in groups}, {template for _, template in groups}
    for (model, template), own in groups.items():
        wording = f"{template}: " if len(templates) > 1 else ""
        who = f"{model}{', ' if wording else ': '}{wording}" if len(models) > 1 else wording
        own[-1].cautions = [
            *(wording + each for each in _of_rows(own[0])),
            *(who + each for each in (*_of_positions(own), *_of_answers(own))),
        ]


def _of_rows(run: "Run") -> Iterator[str]:
    task, rows = run.template, [item.row for item in run.items]
    if leak := leak_warning(task, rows):
        yield leak
    if task.kind in ("text", "likelihood") and all(
        _LIST_AS_TEXT.fullmatch(metrics.gold_answers(task, row)[0]) for row in rows
    ):
        yield (
            "Each gold answer is a list written as text, and is matched whole. For several right "
            "answers, save the data as JSON Lines or Parquet, with real lists."
        )


def _of_positions(runs: Sequence["Run"]) -> Iterator[str]:
    picked = [
        (share, name.removeprefix("picked_"), run.shots)
        for run in runs
        for name, share in run.metrics.items()
        if name.startswith("picked_") and len(run.items) >= _FEWEST_ITEMS
    ]
    if not picked:
        return
    share, place, shots = max(picked)
    even = statistics.fmean(1 / len(item.rotations) for item in runs[0].items)
    if share - even >= _TELLING_BIAS:
        yield (
            f"Position bias: with the options rotated, the model picks place {place} {share:.0%} "
            f"of the time{_where(shots, runs)}, where {even:.0%} would be even."
        )


def _of_answers(runs: Sequence["Run"]) -> Iterator[str]:
    task, items = runs[0].template, [item for run in runs for item in run.items]
    if task.kind != "text":
        return
    texts = [item.written[metrics.majority(task, item.written)] for item in items]
    if empty := sum(not text.strip() for text in texts):
        yield f"{empty:,} of {len(items):,} answers are empty, and count as wrong."
    if task.extract and (missed := sum(not metrics.extracted(task, text) for text in texts)):
        yield (
            f"The pattern '{task.extract}' finds nothing in {missed:,} of {len(items):,} answers, "
            "which count as wrong."
        )
    if task.metric not in (None, "exact"):
        return
    endings = (metrics.gold_answers(task, item.row)[0].rstrip(". ") for item in runs[0].items)
    other = "number" if all(ending[-1:].isdecimal() for ending in endings) else "contains"
    scores = [
        (statistics.fmean(metrics.under(other, task, run.items)), run.score("raw"), run.shots)
        for run in runs
    ]
    lenient, exact, shots = max(scores, key=lambda each: each[0] - each[1])
    if round(lenient - exact, 9) >= _TELLING_GAP:
        what = "end in the right number" if other == "number" else "contain the right answer"
        yield (
            f"Exact match may mislead: {exact:.0%} of the answers match{_where(shots, runs)}, but "
            f"{lenient:.0%} {what}. To read it out of the text, rescore with --metric {other}, or "
            "use --extract."
        )


def _where(shots: int, runs: Sequence["Run"]) -> str:
    return f" in a {shots}-shot run" if len(runs) > 1 else ""
