"""Faults in a prompt that quietly spoil its numbers, each with its fix."""

from collections.abc import Iterator

from msgspec import structs

from lmtui.fewshot.encoding import Encoded
from lmtui.fewshot.readings import Flaw
from lmtui.fewshot.shots import input_key
from lmtui.fewshot.task import Row, Task
from lmtui.text.figures import count


def find_flaws(task: Task, row: Row, encoded: Encoded) -> list[Flaw]:
    return [*_spacing(task, encoded), *_collisions(task, encoded), *_shots(task, row, encoded)]


def _spacing(task: Task, encoded: Encoded) -> Iterator[Flaw]:
    if len(task.gap) > 1:
        message = "Extra spaces before the answer become a token of their own."
        yield Flaw(message, "keep one", task.with_gap(" "))
    if task.example.endswith(" "):
        fixed = structs.replace(task, example=task.example.rstrip(" "))
        yield Flaw("The pattern ends in a space, which trails every shot.", "remove it", fixed)
    if encoded.merged and not task.gap:
        message = "One token runs from the query into the label, so both are scored from before it."
        yield Flaw(message, "add a space", task.with_gap(" "))


def _collisions(task: Task, encoded: Encoded) -> Iterator[Flaw]:
    labels = dict(task.labels)
    for at, (label, tokens) in enumerate(zip(task.labels, encoded.labels, strict=True)):
        if tokens in encoded.labels[:at]:
            labels[label] = f"{labels[label]} {label}"
            message = f"Two labels are both '{task.labels[label]}', so they always tie."
            yield Flaw(message, f"call one '{labels[label]}'", structs.replace(task, labels=labels))
            return


def _shots(task: Task, row: Row, encoded: Encoded) -> Iterator[Flaw]:
    others = [shot for shot in task.examples if input_key(task, shot) != input_key(task, row)]
    if len(others) < len(task.examples):
        message = "The query is among the shots, so its answer is in the prompt."
        yield Flaw(message, "switch that shot off", task.with_examples(others))
    if dropped := len(task.examples) - encoded.shots:
        message = f"The context has no room for the first {count(dropped, 'shot')}."
        yield Flaw(message, "switch them off", task.with_examples(task.examples[dropped:]))
