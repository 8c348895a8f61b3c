"""The command that searches for a better prompt: `optimize`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from lmtui.cli import options as flags
from lmtui.cli.experiments import column_flags, data_flags, open_shown
from lmtui.cli.output import note, reporting, show_json, show_lines, then_saving, width
from lmtui.eval.search import (
    BUDGET,
    PARTS,
    REPORT_ROWS,
    Found,
    Search,
    check_winner_path,
    save_winner,
)
from lmtui.models.options import ModelOptions
from lmtui.render import experiments as views


@click.command()
@click.argument("task")
@column_flags
@data_flags
@click.option("-o", "--output", type=flags.PATH, help="Save the winner as this task file.")
@click.option("--shots", type=click.IntRange(0), help="By default as many as the task has, or 4.")
@click.option("--budget", type=int, default=BUDGET, help="Items to score while choosing.")
@click.option("--limit", type=int, default=REPORT_ROWS, help="Unseen rows to sample for the test.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For the split and the candidates.")
@click.option("--vary", default=",".join(PARTS), help=f"What to search: {','.join(PARTS)}.")
@click.option("--words", multiple=True, help="Also try these label words, as in bad,good.")
@click.option("--system", default="", help="The system prompt, before the task's instruction.")
@flags.chat_flag
@flags.thinking_flag
@flags.json_flag
@flags.model_options(measures=True)
@flags.intervention_options
def optimize(
    options: ModelOptions, task: str, output: Path | None, as_json: bool, **fields: Any
) -> None:
    """Search for a better prompt, and test it on rows that the search never saw."""
    about_columns = {name: fields.pop(name) for name in fields.keys() - Search.__struct_fields__}
    fields["vary"] = fields["vary"].lower().replace(",", " ").split()
    fields["words"] = [[word.strip() for word in each.split(",")] for each in fields["words"]]
    search = Search(task=open_shown(task, **about_columns), **fields)
    if output:
        output = check_winner_path(search.task, output)
    from lmtui.api.experiments import run_search

    with reporting() as report:
        found = run_search(search, options, report)
    with then_saving(output, partial(save_winner, found)):
        _show(found, as_json)
    if not output:
        note("Add -o FILE.toml to save the winner. The same seed finds it again.")


def _show(found: Found, as_json: bool) -> None:
    if as_json:
        show_json(found)
    else:
        plot = views.search_plot(found.trials, (min(width(), 90), 9))
        show_lines(plot, views.search_outcome(found, width()))
