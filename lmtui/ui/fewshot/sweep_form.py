"""The sweep as the user types it, and the design that it stands for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lmtui.errors import LmtuiError, check_keys
from lmtui.fewshot.design import VARIANTS
from lmtui.fewshot.task_file import load_task
from lmtui.files import check_not_a_stream
from lmtui.models.options import ModelOptions


class Entry(NamedTuple):
    usual: str
    hint: str


ENTRIES = {
    "shots": Entry(
        "0 2 4", "How many to draw, as in 0 4 8. Empty uses the workbench's shots as they are."
    ),
    "seeds": Entry("3", "How many draws of each size."),
    "orders": Entry("1", "How many orders of each draw."),
    "limit": Entry("64", "How many test rows. Empty is all."),
    "balanced": Entry("no", "yes draws equally from each class."),
    "variants": Entry("gold", f"The shots' labels: any of {' '.join(VARIANTS)}."),
    "templates": Entry("", "Other wordings: task files or names, one on each line."),
    "models": Entry("", "Other models, one on each line. They give the plot against size."),
}
USUAL = {name: entry.usual for name, entry in ENTRIES.items()}
_YES, _NO = ("yes", "y", "true", "on"), ("no", "n", "false", "off", "")


def design_fields(form: Mapping[str, str]) -> dict[str, Any]:
    """The fields of `Design` that the form sets."""
    fields: dict[str, Any] = {}
    if shots := _numbers("shots", form["shots"]):
        fields["shots"] = shots
    for name in ("seeds", "orders", "limit"):
        numbers = _numbers(name, form[name])
        if len(numbers) > 1:
            raise LmtuiError(f"{name} takes one number, not '{form[name]}'.")
        if numbers:
            fields[name] = numbers[0]
    if (balanced := form["balanced"].lower()) not in (*_YES, *_NO):
        raise LmtuiError(f"balanced takes yes or no, not '{form['balanced']}'.")
    variants = _words(form["variants"].lower())
    check_keys("The list of variants", variants, VARIANTS, "variant")
    for name in (names := _lines(form["templates"])):
        check_not_a_stream(name)
    templates = tuple(map(load_task, names))
    return fields | {"balanced": balanced in _YES, "variants": variants, "templates": templates}


def models_of(form: Mapping[str, str], loaded: ModelOptions) -> list[ModelOptions]:
    return [loaded, *map(loaded.with_model, _lines(form["models"]))]


def _numbers(name: str, text: str) -> tuple[int, ...]:
    words = _words(text)
    if not all(word.isdecimal() and len(word) < 10 for word in words):
        raise LmtuiError(f"{name} takes whole numbers, not '{text}'.")
    return tuple(map(int, words))


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
