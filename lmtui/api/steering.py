"""Steering vectors and task vectors."""

from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from msgspec import structs

from lmtui.api.model import Model, ModelName, as_options
from lmtui.backends import control_vector
from lmtui.interpret.inspector import Inspector
from lmtui.interpret.steering.making import make_vector
from lmtui.interpret.steering.pairs import Pairs, pairs_path, read_pairs
from lmtui.interpret.steering.results import USUAL_ROWS, TaskVectorPlan, TaskVectorResult, Vector
from lmtui.interpret.steering.task_vectors import TaskVectorExperiment
from lmtui.models.capabilities import NEEDS_WEIGHTS
from lmtui.models.options import DEFAULT_MODEL, ModelOptions
from lmtui.result import Provenance, measure, sha256
from lmtui.tasks.starter import open_task
from lmtui.tasks.task import Task
from lmtui.util.errors import LmtuiError
from lmtui.util.overwriting import check_output, write_output
from lmtui.util.progress import Report, ignore


def vector(
    pairs: Pairs,
    output: str | Path,
    model: Model | ModelName = DEFAULT_MODEL,
    *,
    layers: Sequence[int] | None = None,
    report: Report = ignore,
) -> Vector:
    """Make a steering vector from contrasting pairs, and write it as a control-vector GGUF."""
    options = model.options if isinstance(model, Model) else as_options(model)
    _check_local(options)
    source = pairs_path(pairs) if isinstance(pairs, str | Path) else None
    path = check_output(output, "vector", [source, options.model, options.adapter])
    return measure(partial(_make_vector, pairs, path, model, layers, report))


def task_vector(
    task: Task | str | Path,
    model: Model | ModelName = DEFAULT_MODEL,
    *,
    shots: int | None = None,
    seed: int = 0,
    limit: int = USUAL_ROWS,
    layers: Sequence[int] | None = None,
    chat: bool | None = None,
    metric: str | None = None,
    report: Report = ignore,
) -> TaskVectorResult:
    """Zero-shot accuracy with the shots' hidden state put in after each layer in turn.

    `metric` takes the place of the task's own.
    """
    options = model.options if isinstance(model, Model) else as_options(model).unquantized()
    _check_local(options)
    opened = open_task(task) if isinstance(task, str | Path) else task
    plan = TaskVectorPlan(
        task=structs.replace(opened, metric=metric or opened.metric),
        shots=shots,
        seed=seed,
        limit=limit,
        layers=None if layers is None else list(layers),
        chat=chat,
    )
    experiment = TaskVectorExperiment(plan)
    with nullcontext(model) if isinstance(model, Model) else Model(options, report) as loaded:
        return deque(experiment.run(Inspector.of(loaded.local), loaded.info, report), 1)[0]


def _make_vector(
    pairs: Pairs, path: Path, model: Model | ModelName, layers: Sequence[int] | None, report: Report
) -> Vector:
    listed = read_pairs(pairs)
    with (
        nullcontext(model) if isinstance(model, Model) else Model(as_options(model), report) as own
    ):
        target = own.local.backend.target
        made, scale = make_vector(Inspector.of(own.local), target, listed, layers, own.report)
    write_output(path, "vector", control_vector.encode(made))
    return Vector(
        path=str(path.absolute()),
        layers=list(made.directions),
        width=target.width,
        pairs=len(listed),
        scale=scale,
        model=own.info,
        provenance=Provenance.of(own.info, data={"pairs": sha256(listed)}),
    )


def _check_local(options: ModelOptions) -> None:
    if not options.capabilities.inspects:
        raise LmtuiError(NEEDS_WEIGHTS)
