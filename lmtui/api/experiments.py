"""Few-shot experiments."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.api.model import Model, ModelName, as_options
from lmtui.errors import LmtuiError, check_keys
from lmtui.fewshot.design import Design
from lmtui.fewshot.experiment import Experiment
from lmtui.fewshot.results import Results
from lmtui.fewshot.starter import open_task
from lmtui.fewshot.sweep import Sweep
from lmtui.models.options import ModelOptions
from lmtui.progress import Report, ignore
from lmtui.prompts.task import Task


def evaluate(
    task: Task | str | Path,
    models: Sequence[ModelName] | ModelName,
    *,
    report: Report = ignore,
    **design: Any,
) -> Results:
    """`Model.evaluate` on several models, loaded one after the other."""
    if isinstance(models, str | Path | ModelOptions):
        models = [models]
    return run_experiment(make_design(task, design), list(map(as_options, models)), report)


def run_experiment(
    design: Design, models: Sequence[Model | ModelOptions], report: Report
) -> Results:
    sweep = run_sweep(design, models, report)
    sweep.discard_checkpoints()
    return sweep.results


def run_sweep(design: Design, models: Sequence[Model | ModelOptions], report: Report) -> Sweep:
    """The checkpoints stay, for a caller that has yet to save the results."""
    if not models:
        raise LmtuiError("Give at least one model.")
    experiment, sweep = Experiment(design), Sweep(design, len(models))
    for each in models:
        with nullcontext(each) if isinstance(each, Model) else Model(each, report) as model:
            for part in experiment.run(model.runner):
                sweep.add(part)
                report(sweep.progress)
    sweep.results.tally()
    return sweep


def make_design(task: Task | str | Path, fields: dict[str, Any]) -> Design:
    """`fields` are those of `Design`; and for a data file, `answer` and `columns`."""
    check_keys(
        "The experiment", fields, (*Design.__struct_fields__[1:], "answer", "columns"), "argument"
    )
    fields = dict(fields)
    answer, columns = fields.pop("answer", None), fields.pop("columns", None)
    if isinstance(task, str | Path):
        task = open_task(task, answer=answer, columns=columns or ())
    elif answer:
        raise LmtuiError("answer= is for a data file. A Task names its own answer.")
    elif columns:
        task = structs.replace(task, columns=columns)
    return Design(task=task, **fields)
