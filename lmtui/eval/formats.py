"""Formats of a prompt that mean the same to a reader (Sclar et al. 2024, arXiv:2310.11324)."""

import random
import re
from collections.abc import Callable
from functools import cache
from itertools import product

from msgspec import structs

from lmtui.tasks.task import Task
from lmtui.util.errors import LmtuiError

_CAPTION = re.compile(r"^([^\W\d][\w ]{0,30}):(?= |$)", re.MULTILINE)
"""The words that introduce a field at the start of a line, as in "Review: {text}"."""
_CASES: tuple[Callable[[str], str], ...] = (str, str.lower, str.upper)
_COLONS = (":", " :", "::", " -", " =")
_LINE_ENDS = ("\n", " \n", " ", " | ")
_SEPARATORS: tuple[str, ...] = ("\n\n", "\n", "\n\n\n", "\n---\n")


def formats_of(task: Task) -> list[tuple[str, str]]:
    """Returns a task's formats, each as its example pattern and its separator.

    The task's own is first.
    """
    # Where the model writes several lines, their captions and ends tell where the answer is.
    is_fixed = bool(task.reasoning or task.extract)
    separators = _SEPARATORS
    if task.kind == "text" or task.reasoning:  # one line end could not close an answer of several
        separators = tuple(each for each in separators if each != "\n")
    return _formats(task.example, (task.separator, *separators), is_fixed)


def in_format(task: Task, number: int) -> Task:
    if number == 0:
        return task
    known = formats_of(task)
    if number >= len(known):
        raise LmtuiError(
            f"The task '{task.name}' has {len(known)} equivalent formats. Ask for no more."
        )
    example, separator = known[number]
    return structs.replace(task, example=example, separator=separator)


@cache
def _formats(example: str, separators: tuple[str, ...], is_fixed: bool) -> list[tuple[str, str]]:
    patterns = [example]
    if not is_fixed:
        patterns += [_restyled(example, *style) for style in product(_CASES, _COLONS, _LINE_ENDS)]
    others = list(product(dict.fromkeys(patterns), dict.fromkeys(separators)))
    own = others.pop(0)
    random.Random(0).shuffle(others)
    return [own, *others]


def _restyled(example: str, case: Callable[[str], str], colon: str, line_end: str) -> str:
    """Rewrites a pattern's captions.

    Only a line end between a field and a caption changes: any other may end an answer.
    """
    first, *rest = example.split("\n")
    text = _CAPTION.sub(lambda match: case(match[1]) + colon, first)
    for line in rest:
        is_between = text.endswith("}") and _CAPTION.match(line)
        text += line_end if is_between else "\n"
        text += _CAPTION.sub(lambda match: case(match[1]) + colon, line)
    return text
