"""The search for a better prompt."""

from pathlib import Path
from typing import Any

from lmtui.api.experiments import COLUMN_ARGUMENTS, make_task
from lmtui.api.model import Model, ModelName, as_options
from lmtui.eval.search.optimizer import Optimizer
from lmtui.eval.search.plan import Found, Search
from lmtui.eval.search.saving import check_winner_path, save_winner
from lmtui.tasks.task import TaskSource
from lmtui.util.errors import check_keys
from lmtui.util.progress import Report, ignore


def optimize(
    task: TaskSource,
    model: Model | ModelName,
    *,
    output: str | Path | None = None,
    report: Report = ignore,
    **fields: Any,
) -> Found:
    """The keywords are the fields of `Search`. `output` gets the winner, as a task file."""
    check_keys("The search", fields, (*Search.__struct_fields__[1:], *COLUMN_ARGUMENTS), "argument")
    about_columns = {name: fields.pop(name) for name in COLUMN_ARGUMENTS if name in fields}
    search = Search(task=make_task(task, **about_columns), **fields)
    path = check_winner_path(search.task, output) if output else None
    optimizer = Optimizer(search)
    if isinstance(model, Model):
        found = optimizer.finish(model.runner, report)
    else:
        with Model(as_options(model).unquantized(), report) as own:
            found = optimizer.finish(own.runner, report)
    if path:
        save_winner(found, path)
    return found
