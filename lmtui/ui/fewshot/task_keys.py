"""The keys of a task that decide how its answers are scored, as the user types them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import structs

from lmtui.data.roles import names_in
from lmtui.tasks.choices import LISTING, Choices
from lmtui.tasks.fields import fields_of
from lmtui.tasks.task import METRICS, Task
from lmtui.util.errors import LmtuiError


class Key(NamedTuple):
    meaning: str
    hint: str
    show: Callable[[Any], str] = lambda value: value or ""
    parse: Callable[[str], Any] = str


def _show_pairs(values: dict[str, str]) -> str:
    return "\n".join(f"{value} = {word}" for value, word in values.items())


def _parse_pairs(text: str) -> dict[str, str]:
    pairs = {}
    for line in filter(str.strip, text.splitlines()):
        value, _, word = map(str.strip, line.partition("="))
        if value in pairs:
            raise LmtuiError(f"The value '{value}' has two lines. Give it one word.")
        pairs[value] = word or value
    return pairs


def _show_choices(choices: Choices) -> str:
    if isinstance(choices, dict):
        return _show_pairs(choices)
    return choices if isinstance(choices, str) else "\n".join(choices)


def _parse_choices(text: str) -> Choices:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if lines and all("=" in line.partition("{")[0] for line in lines):
        return _parse_pairs(text)
    if len(lines) == 1:
        lines = [name.strip() for name in names_in(lines[0])]
    if len(lines) == 1:
        return lines[0]
    return tuple(line if fields_of(line) else f"{{{line}}}" for line in lines)


KEYS = {
    "instruction": Key("", "It stands before the shots."),
    "example": Key("", "Fields go in braces. The query is this pattern up to the answer's field."),
    "labels": Key(
        "Fixed words to choose among",
        "One on each line: the stored value, =, and its word. With none, answers are generated.",
        _show_pairs,
        _parse_pairs,
    ),
    "choices": Key(
        "Each row's own options",
        "A column on each line, or the one column that holds their list. Empty is none.",
        _show_choices,
        _parse_choices,
    ),
    "letters": Key("Show the options, and score A, B, C", ""),
    "metric": Key("How a written answer is matched", f"One of: {', '.join(METRICS)}."),
    "extract": Key("A pattern that finds the answer", "A regular expression, such as #### (.*)"),
    "reasoning": Key(
        "A field that the model writes first",
        "It stands before the answer in the pattern: {steps} The answer is {answer}.",
    ),
    "extractive": Key("The answer is meant to be in the query", ""),
}
SWITCHES = ("letters", "extractive")


def scoring_keys(task: Task) -> list[str]:
    """Those that mean something for this kind of task."""
    if task.choices:
        return ["choices", "letters", "reasoning", "extractive"]
    if task.labels:
        return ["labels", "choices", "reasoning", "extractive"]
    return ["metric", "extract", "reasoning", "extractive", "labels", "choices"]


def with_key(task: Task, name: str, text: str) -> Task:
    value = KEYS[name].parse(text if name in ("instruction", "example") else text.strip())
    changes: dict[str, Any] = {}
    if name in ("labels", "choices") and value:  # it takes the place of any other way to score
        changes = {"labels": {}, "choices": (), "metric": None, "extract": None}
    if name in ("labels", "choices") and not (name == "choices" and value):
        changes["letters"] = False
    return structs.replace(task, **changes | {name: value}).with_checked_examples()


def switched(task: Task, name: str) -> Task:
    """Letters need the options in the prompt, so they are put above the answer's line."""
    changes: dict[str, Any] = {name: not getattr(task, name)}
    if changes.get("letters") and not task.can_rotate and LISTING not in fields_of(task.example):
        start = task.example.rfind("\n", 0, len(task.query_pattern))
        if start > 0:
            changes["example"] = f"{task.example[:start]}\n{{{LISTING}}}{task.example[start:]}"
    return structs.replace(task, **changes)
