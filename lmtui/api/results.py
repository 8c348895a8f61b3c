"""The experiments that are kept: reopening, comparing, rerunning and deleting them."""

from pathlib import Path

from lmtui.api.evaluation import Evaluation
from lmtui.api.experiments import run_experiment
from lmtui.eval import comparisons, store
from lmtui.eval.results import Method, Results, Run, as_run
from lmtui.eval.significance import Difference
from lmtui.eval.summary import checked_method, warnings_of_sides
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.progress import Report, ignore

Source = str | Path
"""An id from `list_results`, "last", or a file that was exported as JSON."""


def list_results() -> list[store.HistoryEntry]:
    """Every finished experiment, the newest first."""
    return store.entries()


def open_results(source: Source = store.LAST) -> Evaluation:
    return Evaluation.of(store.read(source))


def delete_results(id: str) -> None:
    store.delete(id)


def rerun(source: Source = store.LAST, *, report: Report = ignore) -> Evaluation:
    """The same design on the same models, with the data as it is now."""
    saved = store.read(source)
    return run_experiment(as_run(saved.design, saved.runs), saved.options, report)


def compare_results(
    first: Results | Run | Source, second: Results | Run | Source, method: Method = "raw"
) -> list[Difference]:
    """Paired tests of the second against the first, on the rows that they share."""
    before, after = _runs(first), _runs(second)
    for runs in (before, after):
        checked_method(runs[0].template, method)
    names = ("first", "second")
    tests = comparisons.between(names, before, after, method)
    for each in warnings_of_sides(names, before, after, method):
        warn(each)
    return tests


def _runs(given: Results | Run | Source) -> list[Run]:
    if isinstance(given, Run):
        return [given]
    runs = given.runs if isinstance(given, Results) else store.read(given).runs
    if not runs:
        raise LmtuiError("These results hold no run.")
    return runs
