"""Few-shot experiments and their history, the search for a prompt, and lm-eval's tasks."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from lmtui.api.evaluation import Evaluation, ResultSet
from lmtui.api.history import read_other
from lmtui.api.model import Model, ModelName, as_options
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.eval import comparisons, store
from lmtui.eval.design import Design
from lmtui.eval.harness.plan import (
    HarnessPlan,
    HarnessResults,
    ShortContextError,
)
from lmtui.eval.results import Method, Results, Run, as_run
from lmtui.eval.search import Found, Search, check_winner_path, save_winner
from lmtui.eval.significance import Difference
from lmtui.eval.summary import checked_method, warnings_of_sides
from lmtui.eval.sweep import RunExperiment, Sweep
from lmtui.jobs import LoadedModel
from lmtui.models.options import ModelOptions
from lmtui.tasks.memory_rows import as_file
from lmtui.tasks.starter import open_task, with_data
from lmtui.tasks.task import Task, TaskSource
from lmtui.training.results import Tuned
from lmtui.util.arguments import check_type, checks_arguments
from lmtui.util.errors import LmtuiError, check_keys, recording_warnings, warn
from lmtui.util.process import restoring_random_state
from lmtui.util.progress import Report, ignore

COLUMN_ARGUMENTS = ("answer", "columns", "test", "train")
Source = str | Path
"""An id from `list_results`, "last", or a file that was exported as JSON."""


@checks_arguments
def evaluate(
    task: TaskSource,
    models: Sequence[Model | ModelName] | Model | ModelName,
    *,
    report: Report = ignore,
    keep: bool = True,
    **design: Any,
) -> Evaluation:
    """Runs `Model.evaluate` on several models, loaded one after the other.

    Each runs unquantized, unless its options ask for a quantization.
    """
    if isinstance(models, Model | ModelName):
        models = [models]
    wanted = list(map(_for_measuring, models))
    return run_experiment(make_design(task, design), wanted, report, keep)


def run_experiment(
    design: Design, models: Sequence[Model | ModelOptions], report: Report, keep: bool = True
) -> Evaluation:
    with recording_warnings([]) as raised:
        sweep = run_sweep(design, models, report)
    saved = sweep.finish(keep)
    sweep.discard_checkpoints()
    return Evaluation.of(saved, raised)


def run_sweep(design: Design, models: Sequence[Model | ModelOptions], report: Report) -> Sweep:
    """Runs a design on each model. Its checkpoints stay until the caller has saved the results."""
    if not models:
        raise LmtuiError("Give at least one model.")
    job = RunExperiment(design)
    job.prepare(report)
    sweep = Sweep(design, [each.options if isinstance(each, Model) else each for each in models])
    for each in models:
        with _opened(each, report) as model:
            for part in filter(None, model.events(job)):
                sweep.add(part)
                report(sweep.progress)
    return sweep


@checks_arguments
def optimize(
    task: TaskSource,
    model: Model | ModelName,
    *,
    output: str | Path | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
    **fields: Any,
) -> Found:
    """Searches for a better prompt. `output` gets the winner, as a task file.

    The other keywords are the fields of `Search`.
    """
    known = (*_keywords(Search, "task"), *COLUMN_ARGUMENTS)
    check_keys("The search", fields, known, "argument")
    about_columns = {name: fields.pop(name) for name in COLUMN_ARGUMENTS if name in fields}
    intervention = Intervention.of(steer, ablate)
    search = Search(task=make_task(task, **about_columns), intervention=intervention, **fields)
    path = check_winner_path(search.task, output) if output else None
    found = run_search(search, model, report)
    if path:
        save_winner(found, path)
    return found


def run_search(search: Search, model: Model | ModelName, report: Report) -> Found:
    search.prepare()
    with _opened(_for_measuring(model), report) as own:
        found = own.result(search)
    assert isinstance(found, Found)
    return found


@checks_arguments
def harness(
    tasks: Sequence[str | Path] | str | Path,
    model: Model | ModelName,
    *,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
    keep: bool = True,
    **fields: Any,
) -> HarnessResults:
    """Runs tasks of lm-evaluation-harness. The other keywords are the fields of `HarnessPlan`."""
    check_keys("The harness", fields, _keywords(HarnessPlan, "tasks"), "argument")
    fields |= {"tasks": tasks, "intervention": Intervention.of(steer, ablate)}
    results = run_harness(HarnessPlan(**fields), model, report)
    return results.kept() if keep else results


@restoring_random_state()  # lm-eval and its tasks seed the global generators
def run_harness(plan: HarnessPlan, model: Model | ModelName, report: Report) -> HarnessResults:
    """Runs a plan. A model that is given by name is loaded again if its context is too short."""
    plan.prepare(report)
    wanted = _for_measuring(model)
    context = None
    while True:  # only lm-eval's requests tell how long a context they need
        source = wanted
        if context and isinstance(wanted, ModelOptions):
            source = structs.replace(wanted, context=context)
        with _opened(source, report) as own:
            if isinstance(wanted, ModelOptions):
                own.options = wanted  # only a context that the user chose may cut a prompt
            try:
                return own.result(plan)
            except ShortContextError as error:
                if isinstance(wanted, Model) or error.needed == context:
                    raise
                context = error.needed


def make_design(task: TaskSource, fields: dict[str, Any]) -> Design:
    """Builds a design. `fields` are those of `Design`, and the arguments of `make_task`."""
    known = (*Design.__struct_fields__[1:], *COLUMN_ARGUMENTS)
    check_keys("The experiment", fields, known, "argument")
    fields = dict(fields)
    about_columns = {name: fields.pop(name) for name in COLUMN_ARGUMENTS if name in fields}
    return Design(task=make_task(task, **about_columns), **fields)


def make_task(
    task: TaskSource,
    answer: str | None = None,
    columns: Sequence[str] | str | None = None,
    test: Any = None,
    train: Any = None,
) -> Task:
    """Opens a task. For a data file, or rows from memory, a task is guessed.

    `test` and `train`, which are files or rows, take the place of its own data.
    """
    test, train = (None if rows is None else as_file(rows) for rows in (test, train))
    if isinstance(task, Task):
        if answer:
            raise LmtuiError("answer= is for a data file. A Task names its own answer.")
        return with_data(structs.replace(task, columns=columns) if columns else task, test, train)
    if isinstance(task, str | Path):
        return open_task(task, answer=answer, columns=columns or (), test=test, train=train)
    guessed = open_task(as_file(task), answer=answer, test=test, train=train)
    return structs.replace(guessed, name="rows")


def list_results() -> list[store.HistoryEntry]:
    """Returns the history of experiments, lm-eval's tasks and tunings, the newest first."""
    return store.entries()


@checks_arguments
def open_results(source: Source = store.LAST) -> Evaluation | HarnessResults | Tuned:
    """Reopens a result, as the function that made it returned it."""
    return read_other(source) or Evaluation.of(store.read(source))


@checks_arguments
def delete_results(id: str) -> None:
    store.delete(id)


@checks_arguments
def rerun(source: Source = store.LAST, *, report: Report = ignore) -> Evaluation:
    """Runs the same design on the same models, with the data as it is now."""
    saved = store.read(source)
    return run_experiment(as_run(saved.design, saved.runs), saved.options, report)


@checks_arguments
def compare_results(
    first: Results | Run | Source, second: Results | Run | Source, method: Method = "raw"
) -> list[Difference]:
    """Returns paired tests of the second against the first, on the rows that they share."""
    before, after = _runs(first), _runs(second)
    for runs in (before, after):
        checked_method(runs[0].template, method)
    names = ("first", "second")
    tests = comparisons.between(names, before, after, method)
    for each in warnings_of_sides(names, before, after, method):
        warn(each)
    return tests


def combine_results(*results: Results | Run | Source) -> ResultSet:
    """Joins experiments on any tasks and models, for one table, figure or family of tests."""
    if not results:
        raise LmtuiError("Give the results to combine, or their ids.")
    for each in results:
        check_type("Each result", each, Results | Run | Source)
    return ResultSet([run for each in results for run in _runs(each)])


def _runs(given: Results | Run | Source) -> list[Run]:
    if isinstance(given, Run):
        return [given]
    runs = given.runs if isinstance(given, Results) else store.read(given).runs
    if not runs:
        raise LmtuiError("These results hold no run.")
    return runs


def _for_measuring(model: Model | ModelName) -> Model | ModelOptions:
    check_type("Each model", model, Model | ModelName)
    return model if isinstance(model, Model) else as_options(model).unquantized()


def _opened(model: Model | ModelOptions, report: Report) -> AbstractContextManager[LoadedModel]:
    """Loads a model for a while, or lends one that is loaded. Its progress goes to `report`."""
    if isinstance(model, ModelOptions):
        return Model(model, report)
    model.catch_up()
    lent = copy.copy(model)
    lent.report = report
    return nullcontext(lent)


def _keywords(job: type[Struct], argument: str) -> list[str]:
    own = [name for name in job.__struct_fields__ if name not in (argument, "intervention")]
    return [*own, "steer", "ablate"]
