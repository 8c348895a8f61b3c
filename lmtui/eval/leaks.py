"""Finding the gold answer in its own query, where a model need only copy it."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec import structs

from lmtui.data.roles import PASSAGES
from lmtui.eval import metrics
from lmtui.tasks.choices import choice_fields, option_texts
from lmtui.tasks.task import Row, Task
from lmtui.util.errors import LmtuiError

_SHORTEST_TELLING = 4
_TRUTH_VALUES = {"true", "false", "yes", "no"}
_FEWEST_ROWS = 8
"""With fewer, most queries may hold their own truth value by chance."""
_MOST_CLASSES = 30


def leaking_field(task: Task, row: Row, classes: Collection[str] = ()) -> str | None:
    """Returns the field of the query that holds the gold answer, and none of the wrong options.

    In a task with no labels, the other `classes` are the wrong options.
    """
    if task.extractive or task.answer_key in task.inputs:
        return None
    wrong: list[str] = []
    if task.choices or task.labels:
        wrong = option_texts(task.choices, row) if task.choices else task.options(row)
        golds = [wrong.pop(task.gold_place(row))]
    else:
        golds = metrics.gold_answers(task, row)
        wrong = list(set(classes) - set(map(metrics.normalize, golds)))
    if task.metric == "number":
        golds = [metrics.last_number(gold) for gold in golds]
    options = tuple(choice_fields(task.choices))
    for field in reversed(task.inputs):
        if field in PASSAGES or field.startswith(options):
            continue
        holds = [metrics.contains(row[field], each) for each in (*golds, *wrong)]
        if any(holds[: len(golds)]) and not any(holds[len(golds) :]):
            return field
    return None


def leak_warning(task: Task, rows: Sequence[Row]) -> str | None:
    """Returns a warning if the rows' queries hold their answers.

    A number, a label or a short word is often there by chance, so those count only if most rows
    have theirs.
    """
    classes = _classes(task, rows)
    leaks = [(row, field) for row in rows if (field := leaking_field(task, row, classes))]
    if len(rows) < _FEWEST_ROWS:
        leaks = [(row, field) for row, field in leaks if not has_truth_value(task, row)]
    if 2 * len(leaks) <= len(rows):
        leaks = [(row, field) for row, field in leaks if not classes and _is_telling(task, row)]
    if not leaks:
        return None
    ((field, _),) = Counter(field for _, field in leaks).most_common(1)
    advice = "If the answer is meant to be found there, set extractive = true."
    if remedy(task, field)[1].reasoning != task.reasoning:
        advice = f'If the model should write that field, set reasoning = "{field}". {advice}'
    return (
        f"In {len(leaks):,} of {len(rows):,} test rows the gold answer is in the query, in "
        f"'{field}', so the score may measure copying. {advice}"
    )


def remedy(task: Task, field: str) -> tuple[str, Task]:
    """Returns the fix for a leak, in words, and as the task that has it."""
    if not task.reasoning:
        with suppress(LmtuiError):
            return "let the model write it", structs.replace(task, reasoning=field)
    return "call the task extractive", structs.replace(task, extractive=True)


def has_truth_value(task: Task, row: Row) -> bool:
    """Whether a row's answer is a word such as True, which "not True is" may hold by chance."""
    return metrics.normalize(task.word(row)) in _TRUTH_VALUES


def _classes(task: Task, rows: Sequence[Row]) -> set[str]:
    """Returns the gold answers if they are a few words that recur, and so are labels in effect."""
    if task.kind != "text" or task.metric == "number":
        return set()
    golds = {metrics.normalize(metrics.gold_answers(task, row)[0]) for row in rows}
    are_words = all(any(map(str.isalpha, gold)) for gold in golds)
    return golds if are_words and 1 < len(golds) <= min(len(rows) / 2, _MOST_CLASSES) else set()


def _is_telling(task: Task, row: Row) -> bool:
    if task.kind != "text" or task.metric == "number" or has_truth_value(task, row):
        return False
    return sum(map(str.isalpha, metrics.gold_answers(task, row)[0])) >= _SHORTEST_TELLING
