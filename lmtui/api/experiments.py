"""Few-shot experiments."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmtui.api.model import Model, ModelName, as_options
from lmtui.fewshot import checkpoint
from lmtui.fewshot.design import Design
from lmtui.fewshot.experiment import Experiment
from lmtui.fewshot.results import Results
from lmtui.fewshot.starter import open_task
from lmtui.models.options import ModelOptions
from lmtui.progress import Progress, Report, ignore
from lmtui.prompts.task import Task

if TYPE_CHECKING:
    pass


def evaluate(
    task: Task | str | Path, models: Sequence[ModelName], *, report: Report = ignore, **design: Any
) -> Results:
    """`Model.evaluate` on several models, loaded one after the other."""
    return run_experiment(make_design(task, design), list(map(as_options, models)), report)


def run_experiment(
    design: Design, models: Sequence[Model | ModelOptions], report: Report
) -> Results:
    experiment, results = Experiment(design), Results()
    total, done = len(experiment.test) * design.size * len(models), 0
    for each in models:
        model = each if isinstance(each, Model) else Model(each, report)
        try:
            for part in experiment.run(model.runner):
                results.add(part)
                report(Progress("Running the experiment", done := done + part.done, total, "items"))
        finally:
            if model is not each:
                model.close()
    checkpoint.discard(design)
    results.tally()
    return results


def make_design(task: Task | str | Path, fields: dict[str, Any]) -> Design:
    fields = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
    return Design(task=task if isinstance(task, Task) else open_task(task), **fields)
