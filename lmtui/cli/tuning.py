"""The command that fine-tunes a model."""

from pathlib import Path
from typing import Any

import click

from lmtui.analysis.results import MAX_TEXT_MEGABYTES
from lmtui.cli import options as flags
from lmtui.cli.experiments import column_flags, open_shown
from lmtui.cli.output import note, reporting, show_json, show_lines, width
from lmtui.files import read_text
from lmtui.models.options import ModelOptions
from lmtui.tuning.plan import NotSavedError, Plan, Tuned
from lmtui.views import experiments as views


@click.command()
@click.argument("source")
@click.option("-o", "--output", required=True, help="A new folder for the tuned model.")
@click.option("--text", "is_text", is_flag=True, help="SOURCE is plain text; the default for .txt.")
@column_flags
@click.option("--steps", type=int, help="Training steps [150]")
@click.option("--batch", type=int, help="Examples in each step [16]")
@click.option("--learning-rate", type=float, help="By default, one that suits the method.")
@click.option("--seed", type=int, help="For the order of the data and the new weights [0]")
@click.option("--shots", type=int, help="For the few-shot row of the table [4]")
@click.option("--limit", type=int, help="Test rows to score [256]")
@flags.json_flag
@flags.model_options(*flags.TORCH_FLAGS)
def tune(
    options: ModelOptions,
    source: str,
    is_text: bool,
    answer: str | None,
    columns: str | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Fine-tune on SOURCE, a task or a text: LoRA for a causal model, a new head for BERT."""
    fields = {name: value for name, value in fields.items() if value is not None}
    if is_text or source == "-" or Path(source).suffix.lower() in (".txt", ".md"):
        plan = Plan(text=read_text(source, MAX_TEXT_MEGABYTES), **fields)
    else:
        plan = Plan(task=open_shown(source, answer, columns), **fields)
    from lmtui import api

    try:
        with reporting() as report:
            tuned = api.tune(options, plan, report=report)
    except NotSavedError as error:
        if error.tuned:
            _show(error.tuned, as_json)
        raise
    _show(tuned, as_json)
    if not as_json:
        note(f"Saved in {tuned.path}")


def _show(tuned: Tuned, as_json: bool) -> None:
    if as_json:
        show_json(tuned)
    else:
        show_lines(
            views.loss_plot(tuned.steps, min(width(), 90), 9),
            views.outcome_table(tuned.table, width()),
        )
