"""The command for the experiments that are kept: `results`."""

from pathlib import Path
from typing import Any

import click

from lmtui.api.history import read_other
from lmtui.cli import options as flags
from lmtui.cli.experiments import run_and_show, show_results
from lmtui.cli.harness import save_harness
from lmtui.cli.output import (
    add_row,
    note,
    note_kept,
    show,
    show_bytes,
    show_json,
    show_lines,
    table,
    width,
)
from lmtui.eval import comparisons, export, reports, store
from lmtui.eval.axes import ReportLayout, varying
from lmtui.eval.harness.plan import HarnessResults
from lmtui.eval.pivot import pivot, task_warnings
from lmtui.eval.results import METHODS, Method, Run, as_run, provenance_of
from lmtui.eval.summary import check_method, checked_method, run_titles, warnings, warnings_of_sides
from lmtui.render import experiments as views
from lmtui.tasks.task import METRICS
from lmtui.training.results import Tuned
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.overwriting import check_output, write_output

_source = click.argument("experiment", default=store.LAST)
_method = click.option(
    "--method", **flags.one_of(*METHODS), default="raw", help="The scores to use."
)
_sources = click.argument("experiments", nargs=-1)
_metric = click.option("--metric", default="", help="Such as ece,auroc. By default the task's own.")
_average = click.option("--average", metavar="AXES", default="", help="Take the mean over these.")
_format = click.option(
    "-f", "--format", "kind", **flags.one_of(*reports.FORMATS), help="For printing."
)
_table_file = click.option(
    "-o", "--output", type=flags.PATH, help="Write a .tex, .md or .csv file instead."
)


@click.group(invoke_without_command=True)
@flags.json_flag
def results(as_json: bool) -> None:
    """List, reopen, compare, rescore, rerun, plot or delete experiments.

    An EXPERIMENT is an id from the list, `last`, or a file that `eval -o` saved as JSON.
    """
    context = click.get_current_context()
    if context.invoked_subcommand:
        if as_json:
            context.fail(f"Put --json after {context.invoked_subcommand}.")
        return
    entries = store.entries()
    if as_json:
        show_json({"experiments": entries})
    elif not entries:
        note("No experiment is kept yet. `lmtui eval` runs one.")
    else:
        listing = table(*views.ENTRY_COLUMNS)
        for entry in entries:
            add_row(listing, *views.entry_cells(entry))
        show(listing)


@results.command("show")
@_source
@_method
@click.option("--runs", "by_run", is_flag=True, help="List its runs, each with its number.")
@click.option("-o", "--output", type=flags.PATH, help="Save every item, as .json or .csv.")
@flags.json_flag
def show_one(
    experiment: str, method: Method, by_run: bool, output: Path | None, as_json: bool
) -> None:
    """Show an experiment again, or the results of `harness` or `tune`."""
    if other := read_other(experiment):
        _show_other(other, output, as_json)
        return
    saved = store.read(experiment)
    checked_method(saved.design.task, method)
    if output:
        output = check_output(output, "experiment", [experiment, *export.inputs(saved.design)])
        export.save_results(saved.design, saved.results, output)
    if by_run and not as_json:
        listing = table("run", ">score", "what")
        for at, (run, title) in enumerate(zip(saved.runs, run_titles(saved.runs), strict=True), 1):
            add_row(listing, f"{experiment}:{at}", f"{run.score(method):.1%}", title)
        show(listing)
        for each in warnings(saved.runs, method):
            warn(each)
    else:
        show_results(saved, method, as_json)


def _show_other(result: HarnessResults | Tuned, output: Path | None, as_json: bool) -> None:
    if output and isinstance(result, Tuned):
        raise LmtuiError("A tuning has no items to save. Use --json for its figures.")
    if output and isinstance(result, HarnessResults):
        save_harness(result, output)
    if as_json:
        show_json(result)
    else:
        show_lines(views.kept_result(result, width()))


@results.command()
@click.argument("first")
@click.argument("second")
@_method
@flags.json_flag
def compare(first: str, second: str, method: Method, as_json: bool) -> None:
    """Test SECOND against FIRST on the rows that they share. EXPERIMENT:3 is its third run."""
    names, before, after = (first, second), _runs(first, method), _runs(second, method)
    tests = comparisons.between(names, before, after, method)
    warned = warnings_of_sides(names, before, after, method)
    if as_json:
        provenance = [provenance_of(before), provenance_of(after)]
        show_json({"comparisons": tests, "warnings": warned, "provenance": provenance})
    else:
        show_lines(views.comparison_page(tests, [*before, *after], warned, width()))


@results.command()
@_source
@click.option("--metric", **flags.one_of(*METRICS), help="The new metric.")
@click.option("--extract", help="The new pattern for the answer; an empty one removes it.")
@flags.json_flag
def rescore(experiment: str, metric: str | None, extract: str | None, as_json: bool) -> None:
    """Grade generated answers again, with no model. That is kept as a new experiment."""
    if metric is None and extract is None:
        raise LmtuiError("Say what to change, with --metric or --extract.")
    from lmtui.eval.rescoring import rescored

    saved = store.keep(rescored(store.read(experiment), metric, extract))
    show_results(saved, "raw", as_json)
    note_kept(saved.id)


@results.command()
@_source
@_method
@flags.json_flag
def rerun(experiment: str, method: Method, as_json: bool) -> None:
    """Run the same design on the same models, with the data as it is now."""
    saved = store.read(experiment)
    run_and_show(as_run(saved.design, saved.runs), saved.options, method, None, as_json)


@results.command()
@_sources
@click.option("-o", "--output", type=flags.PATH, required=True, help="A .svg, .pdf or .png file.")
@click.option("-x", metavar="AXIS", help="Such as shots, size, checkpoint, layer or corrupt.")
@click.option("--panels", metavar="AXES", default="", help="By default, the tasks.")
@_metric
@_average
@_method
@flags.json_flag
def figure(
    experiments: tuple[str, ...], output: Path, method: Method, as_json: bool, **layout: Any
) -> None:
    """Draw a metric against any axis. The caption goes into a file beside the image."""
    reports.check_report_path(output, reports.FIGURES)
    runs = _all_runs(experiments, method)
    path = reports.save_report(runs, method, output, ReportLayout(**layout))
    if as_json:
        show_json({"path": str(path), "caption": str(reports.caption_path(path))})
    else:
        show(f"Saved {path}, and its caption as {reports.caption_path(path)}.")
    for each in task_warnings(runs, method):
        warn(each)


@results.command("table")
@_sources
@click.option("--rows", metavar="AXES", default="", help="Such as model,variant.")
@click.option("--columns", metavar="AXES", default="", help="By default task, or else shots.")
@_metric
@_average
@_format
@_table_file
@_method
@flags.json_flag
def summary_table(
    experiments: tuple[str, ...],
    kind: reports.Format | None,
    output: Path | None,
    method: Method,
    as_json: bool,
    **fields: Any,
) -> None:
    """Print the summary, or a pivot table of mean ± deviation, as Markdown, LaTeX or CSV."""
    runs, kind = _all_runs(experiments, method), _table_format(kind, output)
    layout = ReportLayout(**fields) if any(fields.values()) or len(experiments) > 1 else None
    text = reports.table(runs, method, kind or "markdown", layout)
    if output:
        write_output(output, "table", text)
    if as_json:
        show_json({"table": text, "pivot": pivot(runs, method, layout or ReportLayout())})
    else:
        _show_table(text, output)


@results.command()
@_sources
@click.option("--across", metavar="AXES", default="", help="Such as variant, or shots.")
@_format
@_table_file
@_method
@flags.json_flag
def tests(
    experiments: tuple[str, ...],
    across: str,
    kind: reports.Format | None,
    output: Path | None,
    method: Method,
    as_json: bool,
) -> None:
    """Print the paired tests between conditions as a table."""
    runs, kind = _all_runs(experiments, method), _table_format(kind, output)
    found, warned = comparisons.within(runs, method, across), task_warnings(runs, method)
    if not found:
        differing = ", ".join(varying(runs)) or "nothing"
        raise LmtuiError(f"There are no two conditions to test. The runs differ in: {differing}.")
    text = reports.tests_table(found, runs, method, kind or "markdown")
    if output:
        write_output(output, "table", text)
    if as_json:
        show_json({"comparisons": found, "warnings": warned, "provenance": provenance_of(runs)})
    elif kind:
        _show_table(text, output)
    else:
        show_lines(views.tests_table(found, width()))
        note(provenance_of(runs).summary)
        for each in warned:
            warn(each)


def _table_format(kind: reports.Format | None, output: Path | None) -> reports.Format | None:
    if not output:
        return kind
    named = reports.TABLES[reports.check_report_path(output, list(reports.TABLES)).suffix.lower()]
    if kind not in (None, named):
        raise LmtuiError(f"The name {output} asks for {named}, and --format for {kind}.")
    return named


def _show_table(text: str, output: Path | None) -> None:
    if output:
        show(f"Saved {output}.")
    else:
        show_bytes(text.removeprefix("\ufeff").encode())


@results.command()
@click.argument("experiment")
@flags.json_flag
def delete(experiment: str, as_json: bool) -> None:
    """Delete a kept experiment for good."""
    id = store.delete(experiment)
    if as_json:
        show_json({"deleted": id})
    else:
        note(f"Deleted {id}.")


def _all_runs(sources: tuple[str, ...], method: Method) -> list[Run]:
    runs = [run for source in sources or (store.LAST,) for run in _runs(source, "raw")]
    check_method(runs, method)
    return runs


def _runs(source: str, method: Method) -> list[Run]:
    name, _, number = source.rpartition(":")
    is_run = bool(name) and number.isdecimal() and len(number) < 10
    runs = store.read(name if is_run else source).runs
    checked_method(runs[0].template, method)
    if not is_run:
        return runs
    if not 1 <= int(number) <= len(runs):
        raise LmtuiError(f"{name} has the runs 1 to {len(runs)}, and no run {number}.")
    return [runs[int(number) - 1]]
