"""The sweep as the user types it, and the design that it stands for."""

from typing import Any

from lmtui.backends.intervention import Intervention
from lmtui.eval.design import RETRIEVALS, VARIANTS, Design
from lmtui.eval.pending import Pending
from lmtui.models.options import ModelOptions
from lmtui.tasks.task import METRICS, Task
from lmtui.tasks.task_file import load_task
from lmtui.ui import forms
from lmtui.ui.fewshot.benches import Benches
from lmtui.ui.forms import Form, FormEntry, number, yes_or_no
from lmtui.util.files import check_not_a_stream


def _seeds(text: str) -> int | tuple[int, ...] | None:
    """One number is a count, as on the command line."""
    found = forms.numbers(text)
    return found[0] if found and len(found) == 1 and "," not in text else found


def _templates(text: str) -> list[Task]:
    for name in (names := forms.lines(text)):
        check_not_a_stream(name)
    return list(map(load_task, names))


def _is_open(task: Task) -> bool:
    return not task.labels and not task.choices


def _is_text(task: Task) -> bool:
    return task.kind == "text"


def _writes(task: Task) -> bool:
    return task.kind == "text" or bool(task.reasoning)


ENTRIES = {
    "shots": FormEntry("", "Empty: your own shots. 0 4 8 sweeps those sizes.", forms.numbers),
    "seeds": FormEntry("3", "How many draws of each size; or seeds: 1 2 3.", _seeds),
    "retrieve": FormEntry(
        "", "Each item's nearest shots: bm25 or embedding.", forms.one_of(*RETRIEVALS)
    ),
    "balanced": FormEntry(
        "no", "yes draws equally from each class.", yes_or_no, lambda t: bool(t.labels)
    ),
    "orders": FormEntry("1", "How many orders of the shots.", number),
    "formats": FormEntry("1", "How many formats: separators, case, spacing.", number),
    "limit": FormEntry("64", "How many test rows to sample. Empty is all.", number),
    "limit_seed": FormEntry("", "The seed of that sample. Empty is 0.", number),
    "first": FormEntry("", "Takes so many rows from the top, and no sample.", number),
    "variants": FormEntry("gold", f"Shots' labels: {' '.join(VARIANTS)}.", forms.any_of(*VARIANTS)),
    "rotate": FormEntry("no", "yes also rotates the options.", yes_or_no, lambda t: t.can_rotate),
    "metric": FormEntry("", f"One of {' '.join(METRICS)}.", forms.one_of(*METRICS), _is_open),
    "extract": FormEntry(
        "", "A pattern for the answer, as in #### (.*)", lambda t: t or None, _is_text
    ),
    "samples": FormEntry("1", "Takes the majority of so many answers.", number, _is_text),
    "max_tokens": FormEntry(
        "", "Room for an answer. Empty follows the gold ones.", number, _writes
    ),
    "templates": FormEntry("", "Other wordings: a task file on each line.", _templates),
    "models": FormEntry("", "Other models, one on each line.", forms.lines),
}


def experiment_of(
    form: Form, task: Task, benches: Benches, loaded: ModelOptions, under: Intervention
) -> Pending:
    """The task's own shots are used, unless the form asks for others."""
    fields: dict[str, Any] = form.values(task) | {"steer": under.steering, "ablate": under.ablated}
    if "retrieve" in fields:
        fields.setdefault("shots", len(task.examples) or None)
    if "retrieve" in fields or "shots" not in fields:  # nothing is drawn
        fields |= {"seeds": 1, "balanced": False}
    if "first" in fields:
        fields.pop("limit", None)
    if "limit" not in fields:
        fields.pop("limit_seed", None)
    models = [loaded, *map(loaded.with_model, fields.pop("models"))]
    design = Design(task=task, chat=benches.chat, thinking=benches.thinking, **fields)
    return Pending(design, models)
