"""The command that runs lm-eval's own tasks: `harness`."""

from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from lmtui.cli import options as flags
from lmtui.cli.output import note_kept, reporting, show_json, show_lines, then_saving, width
from lmtui.eval.harness.plan import HarnessPlan, HarnessResults, HarnessScore
from lmtui.models.options import ModelOptions
from lmtui.render.experiments import harness_table
from lmtui.util.overwriting import check_output, write_result


@click.command()
@click.argument("tasks", nargs=-1, required=True)
@click.option("--shots", type=click.IntRange(0), help="By default, each task's own number.")
@click.option("--fixed-shots", is_flag=True, help="Give every row the first examples: far faster.")
@click.option("--seed", type=click.IntRange(0), default=1234, help="For shots and sampling.")
@click.option("--limit", type=click.IntRange(1), help="The first rows of each task, as in lm-eval.")
@click.option("--max-tokens", type=click.IntRange(1), help="For answers; by default, the task's.")
@click.option("--chat/--raw", default=False, help="By default raw, as in lm-eval.")
@click.option("--system", default="", help="The system prompt.")
@click.option("--include-path", metavar="FOLDER", help="A folder of further task files.")
@click.option("--keep-samples", is_flag=True, help="Put each row's responses in the JSON.")
@click.option("--run-generated-code", is_flag=True, help="Let a task run what the model writes.")
@click.option("--run-task-code", is_flag=True, help="Let a task file run Python of its own.")
@click.option("-o", "--output", type=flags.PATH, help="Save the results, as .json or .csv.")
@flags.json_flag
@flags.model_options(measures=True)
@flags.intervention_options
def harness(options: ModelOptions, output: Path | None, as_json: bool, **fields: Any) -> None:
    """Run lm-eval's TASKS, by name or as YAML files, on one of our backends."""
    plan = HarnessPlan(**fields)
    if output:
        output = check_output(output, "harness", [*plan.files, options.model, options.adapter])
    from lmtui.api.experiments import run_harness

    with reporting() as report:
        results = run_harness(plan, options, report).kept()
    with then_saving(output, partial(save_harness, results)):
        if as_json:
            show_json(results)
        else:
            show_lines(harness_table(results, width()))
            note_kept(results.id)


def save_harness(results: HarnessResults, path: Path) -> None:
    """Saves the results.

    Each line of a CSV also says what it was measured on, and holds the warnings.
    """
    header = (*HarnessScore.__struct_fields__, *results.caveats)
    about = results.caveats.values()
    rows = ((*structs.astuple(score), *about) for score in results.scores)
    write_result(path, "harness", results, header, rows)
