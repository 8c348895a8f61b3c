"""The command that runs a few-shot experiment: `eval`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.output import note, note_kept, reporting, show_json, show_lines, then_saving, width
from lmtui.eval import checkpoint, comparisons, export, summary
from lmtui.eval.design import (
    RETRIEVALS,
    THINKING_TOKENS,
    VARIANTS,
    VOTE_TEMPERATURE,
    Design,
    parse_shares,
)
from lmtui.eval.export import as_document
from lmtui.eval.results import (
    METHODS,
    NORMALIZATION,
    Method,
    Results,
    Run,
    methods_of,
    provenance_of,
)
from lmtui.eval.store import SavedExperiment
from lmtui.models.options import ModelOptions
from lmtui.render import experiments as views
from lmtui.tasks.starter import describe_guess, is_data_file, open_task
from lmtui.tasks.task import METRICS, Task
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.overwriting import check_output

_POSITIVE = click.IntRange(1)


def column_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags of a command that takes a data file in the place of a task."""
    answer = click.option("--answer", help="For a data file: the column that is the answer.")
    columns = click.option("--columns", help="For data with no header: its columns, as in a,b.")
    return answer(columns(command))


def data_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags that give a task other data."""
    test = click.option("--test", metavar="FILE", help="Test on this, not on the task's own data.")
    train = click.option("--train", metavar="FILE", help="Draw the shots from this.")
    return test(train(command))


def open_shown(
    source: str,
    answer: str | None,
    columns: str | None,
    test: str | None = None,
    train: str | None = None,
) -> Task:
    """Opens a task, and shows it if it had to be guessed."""
    task = open_task(source, answer=answer, columns=columns or (), test=test, train=train)
    if is_data_file(source):
        note(describe_guess(task))
    return task


def _seeds(context: click.Context, option: click.Parameter, text: str) -> int | tuple[int, ...]:
    """Parses --seeds. One number is a count. A comma makes a list, so 42, is the one seed 42."""
    numbers = flags.numbers(context, option, text) or ()
    return numbers[0] if len(numbers) == 1 and "," not in text else tuple(numbers)


def _shares(context: click.Context, option: click.Parameter, text: str) -> tuple[float, ...]:
    try:
        return tuple(parse_shares(text))
    except ValueError as error:
        raise click.BadParameter(f"'{text}' is not {error}.") from None


def _row_sets(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> tuple[tuple[int, ...], ...]:
    return tuple(flags.numbers(context, option, text) or () for text in texts)


@click.command("eval")
@click.argument("task")
@column_flags
@data_flags
@click.option("--shots", callback=flags.numbers, help="Draw this many, as in 0,4,8.")
@click.option(
    "--seeds", default="1", callback=_seeds, help="Draws of each size; or their seeds, as in 1,2,3."
)
@click.option("--orders", type=_POSITIVE, default=1, help="Orders of each draw.")
@click.option("--formats", type=_POSITIVE, default=1, help="Equivalent formats of each prompt.")
@click.option("--retrieve", **flags.one_of(*RETRIEVALS), help="Give each item its nearest shots.")
@click.option("--variants", default="gold", help=f"The shots' labels: {','.join(VARIANTS)}.")
@click.option(
    "--corrupt", default="", callback=_shares, help="Also give so many wrong labels: 0.25,0.5."
)
@click.option(
    "--pattern", "patterns", multiple=True, help="Draw shots with these labels: good,good,bad."
)
@click.option(
    "--shot-rows", multiple=True, callback=_row_sets, help="Use these rows, from 0: 3,17,5."
)
@click.option("--balanced", is_flag=True, help="Draw equally from each class.")
@click.option("--limit", type=_POSITIVE, help="Use a seeded sample of so many test rows.")
@click.option("--limit-seed", type=click.IntRange(0), help="The seed of that sample [0]")
@click.option("--first", type=_POSITIVE, help="Use the first test rows instead, as papers do.")
@click.option("--metric", **flags.one_of(*METRICS), help="For a task with no labels or choices.")
@click.option("--extract", metavar="REGEX", help="Finds the answer in a text, as in '#### (.*)'.")
@click.option("--samples", type=_POSITIVE, default=1, help="Take the majority of so many answers.")
@click.option("--temperature", type=float, default=VOTE_TEMPERATURE, help="For those samples.")
@click.option("--rotate", is_flag=True, help="Also rotate the options, to show position bias.")
@click.option(
    "--max-tokens", type=_POSITIVE, help="For an answer. By default, past the longest gold one."
)
@click.option(
    "--thinking-tokens", type=_POSITIVE, default=THINKING_TOKENS, help="For a model's thoughts."
)
@click.option("--vs-template", "templates", multiple=True, help="Also run this wording.")
@click.option("--vs-model", "others", multiple=True, help="Also run this model.")
@click.option("--method", **flags.one_of(*METHODS), default="raw", help="The scores to show.")
@click.option("-o", "--output", type=flags.PATH, help="Save every item, as .json or .csv.")
@click.option("--system", default="", help="The system prompt, before the task's instruction.")
@flags.chat_flag
@flags.thinking_flag
@flags.json_flag
@flags.model_options(measures=True)
@flags.intervention_options
def evaluate(
    options: ModelOptions,
    intervention: Intervention,
    task: str,
    answer: str | None,
    columns: str | None,
    others: tuple[str, ...],
    method: Method,
    output: Path | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Run a few-shot experiment. TASK is a task file, a data file, a template or a benchmark."""
    fields["variants"] = fields["variants"].lower().replace(",", " ").split()
    fields["patterns"] = [[text] for text in fields["patterns"]]
    fields |= {"steer": intervention.steering, "ablate": intervention.ablated}
    data = {name: fields.pop(name) for name in ("test", "train")}
    design = Design(task=open_shown(task, answer, columns, **data), **fields)
    models = [each.unquantized() for each in (options, *map(options.with_model, others))]
    run_and_show(design, models, method, output, as_json)


def run_and_show(
    design: Design, models: list[ModelOptions], method: Method, output: Path | None, as_json: bool
) -> None:
    if output:
        reads = export.inputs(design)
        for model in models:
            reads += [model.model, model.draft, model.adapter]
        output = check_output(output, "experiment", reads)
    if method not in methods_of(design.task):
        method = "raw"
    from lmtui.api.experiments import run_sweep

    with reporting() as report:
        sweep = run_sweep(design, models, report)
    saved = sweep.finish()
    with then_saving(output, partial(_save, design, sweep.results)):
        show_results(saved, method, as_json)
        if not as_json:
            note_kept(saved.id)
    sweep.discard_checkpoints()


def _save(design: Design, results: Results, path: Path) -> None:
    try:
        export.save_results(design, results, path)
    except LmtuiError as error:
        if not checkpoint.exists(design):
            raise
        raise LmtuiError(
            f"{error} The scores are kept: run the same command with another -o to save them."
        ) from None


def show_results(saved: SavedExperiment, method: Method, as_json: bool) -> None:
    if as_json:
        show_json(as_document(saved.design, saved.results, method) | {"id": saved.id})
    else:
        _show_runs(saved.runs, method)
    for each in summary.notes(saved.runs):
        note(each)
    for each in summary.warnings(saved.runs, method):
        warn(each)


def _show_runs(runs: list[Run], method: Method) -> None:
    size = (min(width(), 90), 11)
    blocks = [views.accuracy_table(runs, method, width()), views.metrics_table(runs, width())]
    if len(summary.grouped(runs)) > 1:
        blocks.append(views.accuracy_plot(runs, method, size))
    if len({run.model.parameters for run in runs}) > 1:
        blocks.append(views.accuracy_plot(runs, method, size, by_size=True))
    if len(runs) == 1:
        blocks.append(views.confusion_table(runs[0], method, width()))
    show_lines(*blocks, views.paired_tests(comparisons.within(runs, method), width()))
    note(provenance_of(runs).summary)
    note("by item: the standard error over test rows · by prompt: the deviation over runs")
    if runs[0].template.kind == "text":
        note(f"Answers are matched in this form: {NORMALIZATION}.")
