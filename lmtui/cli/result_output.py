"""Printing an experiment, whether it has just run or was kept."""

from lmtui.cli.output import note, show_json, show_lines, width
from lmtui.eval import comparisons, summary
from lmtui.eval.export import as_document
from lmtui.eval.results import NORMALIZATION, Method, Run, provenance_of
from lmtui.eval.store import SavedExperiment
from lmtui.render import experiments as views
from lmtui.util.errors import warn


def show_results(saved: SavedExperiment, method: Method, as_json: bool) -> None:
    if as_json:
        show_json(as_document(saved.design, saved.results, method) | {"id": saved.id})
    else:
        _show_runs(saved.runs, method)
    for each in summary.notes(saved.runs):
        note(each)
    for each in summary.warnings(saved.runs, method):
        warn(each)


def note_kept(saved: SavedExperiment) -> None:
    if saved.id:
        note(f"Kept as {saved.id}: `lmtui results show {saved.id}` shows it again.")


def _show_runs(runs: list[Run], method: Method) -> None:
    size = (min(width(), 90), 11)
    blocks = [views.accuracy_table(runs, method, width()), views.metrics_table(runs, width())]
    if len(summary.grouped(runs)) > 1:
        blocks.append(views.accuracy_plot(runs, method, size))
    if len({run.model.parameters for run in runs}) > 1:
        blocks.append(views.accuracy_plot(runs, method, size, by_size=True))
    if len(runs) == 1:
        blocks.append(views.confusion_table(runs[0], method, width()))
    show_lines(*blocks, views.verdicts(comparisons.within(runs, method), width()))
    note(provenance_of(runs).summary)
    note("by item: the standard error over test rows · by prompt: the deviation over runs")
    if runs[0].template.kind == "text":
        note(f"Answers are matched in this form: {NORMALIZATION}.")
