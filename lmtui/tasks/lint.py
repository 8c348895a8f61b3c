"""Faults in a prompt that quietly spoil its numbers, each with its fix."""

from collections.abc import Iterator

from msgspec import structs

from lmtui.eval.encoding import EncodedQuery
from lmtui.eval.leaks import leaking_field, remedy
from lmtui.eval.prompt_analysis import LintWarning
from lmtui.eval.shots import input_key
from lmtui.tasks.task import Row, Task
from lmtui.text.figures import count


def lint(task: Task, row: Row, encoded: EncodedQuery) -> list[LintWarning]:
    return [
        *_spacing(task, encoded),
        *_collisions(task, encoded),
        *_shots(task, row, encoded),
        *_leak(task, row),
    ]


def _spacing(task: Task, encoded: EncodedQuery) -> Iterator[LintWarning]:
    if len(task.gap) > 1:
        message = "Extra spaces before the answer become a token of their own."
        yield LintWarning(message, "keep one", task.with_gap(" "))
    if task.example.endswith(" "):
        fixed = structs.replace(task, example=task.example.rstrip(" "))
        yield LintWarning(
            "The pattern ends in a space, which trails every shot.", "remove it", fixed
        )
    if encoded.merged and not task.gap:
        message = "One token runs from the query into the label, so both are scored from before it."
        yield LintWarning(message, "add a space", task.with_gap(" "))


def _collisions(task: Task, encoded: EncodedQuery) -> Iterator[LintWarning]:
    labels = dict(task.labels)
    for at, (label, tokens) in enumerate(zip(task.labels, encoded.labels, strict=False)):
        if tokens in encoded.labels[:at]:
            labels[label] = f"{labels[label]} {label}"
            message = f"Two labels are both '{task.labels[label]}', so they always tie."
            yield LintWarning(
                message, f"call one '{labels[label]}'", structs.replace(task, labels=labels)
            )
            return


def _leak(task: Task, row: Row) -> Iterator[LintWarning]:
    if task.kind == "text" and task.answer_key in row and (field := leaking_field(task, row)):
        yield LintWarning(f"The gold answer is in the query, in '{field}'.", *remedy(task, field))


def _shots(task: Task, row: Row, encoded: EncodedQuery) -> Iterator[LintWarning]:
    others = [shot for shot in task.examples if input_key(task, shot) != input_key(task, row)]
    if len(others) < len(task.examples):
        message = "The query is among the shots, so its answer is in the prompt."
        yield LintWarning(message, "switch that shot off", task.with_examples(others))
    if dropped := len(task.examples) - encoded.shots:
        message = f"The context has no room for the first {count(dropped, 'shot')}."
        yield LintWarning(message, "switch them off", task.with_examples(task.examples[dropped:]))
