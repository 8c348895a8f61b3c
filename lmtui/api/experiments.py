"""Few-shot experiments."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.api.evaluation import Evaluation
from lmtui.api.model import Model, ModelName, as_options
from lmtui.eval.design import Design
from lmtui.eval.experiment import Experiment
from lmtui.eval.sweep import Sweep
from lmtui.models.options import ModelOptions
from lmtui.tasks.memory_rows import as_file
from lmtui.tasks.starter import open_task
from lmtui.tasks.task import Task, TaskSource
from lmtui.util.errors import LmtuiError, check_keys, recording_warnings
from lmtui.util.progress import Report, ignore

COLUMN_ARGUMENTS = ("answer", "columns")


def evaluate(
    task: TaskSource,
    models: Sequence[ModelName] | ModelName,
    *,
    report: Report = ignore,
    keep: bool = True,
    **design: Any,
) -> Evaluation:
    """`Model.evaluate` on several models, loaded one after the other.

    Each runs unquantized, unless its options ask for a quantization.
    """
    if isinstance(models, str | Path | ModelOptions):
        models = [models]
    options = [as_options(each).unquantized() for each in models]
    return run_experiment(make_design(task, design), options, report, keep)


def run_experiment(
    design: Design, models: Sequence[Model | ModelOptions], report: Report, keep: bool = True
) -> Evaluation:
    with recording_warnings([]) as raised:
        sweep = run_sweep(design, models, report)
    saved = sweep.finish(keep)
    sweep.discard_checkpoints()
    return Evaluation.of(saved, raised)


def run_sweep(design: Design, models: Sequence[Model | ModelOptions], report: Report) -> Sweep:
    """The checkpoints stay, for a caller that has yet to save the results."""
    if not models:
        raise LmtuiError("Give at least one model.")
    experiment = Experiment(design, report)
    sweep = Sweep(design, [each.options if isinstance(each, Model) else each for each in models])
    for each in models:
        with nullcontext(each) if isinstance(each, Model) else Model(each, report) as model:
            for part in experiment.run(model.runner):
                sweep.add(part)
                report(sweep.progress)
    return sweep


def make_design(task: TaskSource, fields: dict[str, Any]) -> Design:
    """`fields` are those of `Design`, and the arguments of `make_task`."""
    known = (*Design.__struct_fields__[1:], *COLUMN_ARGUMENTS)
    check_keys("The experiment", fields, known, "argument")
    fields = dict(fields)
    about_columns = {name: fields.pop(name) for name in COLUMN_ARGUMENTS if name in fields}
    return Design(task=make_task(task, **about_columns), **fields)


def make_task(
    task: TaskSource, answer: str | None = None, columns: Sequence[str] | str | None = None
) -> Task:
    """For a data file, or rows from memory, a task is guessed."""
    if isinstance(task, Task):
        if answer:
            raise LmtuiError("answer= is for a data file. A Task names its own answer.")
        return structs.replace(task, columns=columns) if columns else task
    if isinstance(task, str | Path):
        return open_task(task, answer=answer, columns=columns or ())
    return structs.replace(open_task(as_file(task), answer=answer), name="rows")
