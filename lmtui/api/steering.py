"""Steering vectors and task vectors."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from msgspec import structs

from lmtui.api.model import Model, ModelName, as_options
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.interpret.steering.making import MakeVector, Vector
from lmtui.interpret.steering.pairs import Pairs, pairs_path, read_pairs
from lmtui.interpret.steering.task_vectors import USUAL_ROWS, TaskVectorResult, TryTaskVector
from lmtui.models.capabilities import NEEDS_WEIGHTS
from lmtui.models.options import DEFAULT_MODEL, ModelOptions
from lmtui.tasks.starter import open_task
from lmtui.tasks.task import Task
from lmtui.util.arguments import checks_arguments
from lmtui.util.errors import LmtuiError, recording_warnings
from lmtui.util.overwriting import check_output, write_output
from lmtui.util.progress import Report, ignore


@checks_arguments
def vector(
    pairs: Pairs,
    output: str | Path,
    model: Model | ModelName = DEFAULT_MODEL,
    *,
    layers: Sequence[int] | None = None,
    chat: bool | None = None,
    system: str = "",
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> Vector:
    """Makes a steering vector from contrasting pairs, and writes it as a control-vector GGUF."""
    options = model.options if isinstance(model, Model) else as_options(model)
    _check_local(options)
    source = pairs_path(pairs) if isinstance(pairs, str | Path) else None
    path = check_output(output, "vector", [source, options.model, options.adapter])
    with recording_warnings([]):  # so that those about the pairs' file reach the result
        job = MakeVector(
            read_pairs(pairs),
            None if layers is None else list(layers),
            chat,
            system,
            intervention=Intervention.of(steer, ablate),
        )
        with nullcontext(model) if isinstance(model, Model) else Model(options, report) as loaded:
            made = loaded.result(job)
    write_output(path, "vector", made.gguf)
    return made.saved_as(str(path.absolute()))


@checks_arguments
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
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> TaskVectorResult:
    """Measures zero-shot accuracy with the shots' hidden state put in after each layer in turn.

    `metric` takes the place of the task's own.
    """
    options = model.options if isinstance(model, Model) else as_options(model).unquantized()
    _check_local(options)
    opened = open_task(task) if isinstance(task, str | Path) else task
    job = TryTaskVector(
        task=structs.replace(opened, metric=metric or opened.metric),
        shots=shots,
        seed=seed,
        limit=limit,
        layers=None if layers is None else list(layers),
        chat=chat,
        intervention=Intervention.of(steer, ablate),
    )
    if not isinstance(model, Model):
        job.check()
    with nullcontext(model) if isinstance(model, Model) else Model(options, report) as loaded:
        return loaded.result(job)


def _check_local(options: ModelOptions) -> None:
    if not options.capabilities.inspects:
        raise LmtuiError(NEEDS_WEIGHTS)
