"""Finding the gold answer in its own query, where a model need only copy it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from msgspec import structs

from lmtui.data.roles import PASSAGES
from lmtui.eval import metrics
from lmtui.tasks.choices import choice_fields, option_texts
from lmtui.tasks.task import Row, Task
from lmtui.util.errors import LmtuiError

_SHORTEST_TELLING = 4


def leaking_field(task: Task, row: Row) -> str | None:
    """The field of the query that holds the gold answer, and none of the wrong options."""
    if task.extractive:
        return None
    wrong: list[str] = []
    if task.choices or task.labels:
        wrong = option_texts(task.choices, row) if task.choices else task.options(row)
        golds = [wrong.pop(task.gold_place(row))]
    else:
        golds = metrics.gold_answers(task, row)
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
    """A number, a label or a short word is often there by chance, so those count only if most
    rows have theirs."""
    leaks = [(row, field) for row in rows if (field := leaking_field(task, row))]
    if 2 * len(leaks) <= len(rows):
        leaks = [(row, field) for row, field in leaks if _is_telling(task, row)]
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
    """In words, and as the task that has it."""
    if not task.reasoning:
        with suppress(LmtuiError):
            return "let the model write it", structs.replace(task, reasoning=field)
    return "call the task extractive", structs.replace(task, extractive=True)


def _is_telling(task: Task, row: Row) -> bool:
    if task.kind != "text" or task.metric == "number":
        return False
    return sum(map(str.isalpha, metrics.gold_answers(task, row)[0])) >= _SHORTEST_TELLING
