"""The commands that make vectors: `vector` and `task-vector`."""

import re
import shlex
from pathlib import Path
from typing import Any

import click

import lmtui
from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.experiments import column_flags, open_shown
from lmtui.cli.output import note, reporting, show, show_json, show_lines, width
from lmtui.interpret.steering.task_vectors import FEWEST_SHOTS, USUAL_ROWS, USUAL_SHOTS
from lmtui.models.options import ModelOptions
from lmtui.render import task_vectors as views
from lmtui.tasks.task import METRICS
from lmtui.text.figures import count

_PLOT_HEIGHT = 18


def _layers(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    layers: list[int] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part)):
            raise click.BadParameter(f"'{text}' is not layers such as 11-20, or 8,12.")
        layers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return layers


@click.command()
@click.argument("pairs")
@click.option("-o", "--output", type=flags.PATH, required=True, help="The GGUF file to write.")
@click.option("--layers", callback=_layers, help="As in 11-20. By default, the middle third.")
@flags.chat_flag
@click.option("--system", default="", help="The system prompt under which the pairs are read.")
@flags.json_flag
@flags.model_options()
@flags.intervention_options
def vector(
    options: ModelOptions,
    intervention: Intervention,
    pairs: str,
    output: Path,
    as_json: bool,
    **plan: Any,
) -> None:
    """Make a steering vector from contrasting PAIRS.

    PAIRS is a data file with the columns positive and negative; or one of lmtui's model-written
    sets: mood, formality or brevity.
    """
    with reporting() as report:
        made = lmtui.vector(
            pairs,
            output,
            options,
            steer=intervention.steering,
            ablate=intervention.ablated,
            **plan,
            report=report,
        )
    if as_json:
        show_json(made)
        return
    show(made.path)
    where = f"{count(len(made.layers), 'layer')}, {made.layers[0]} to {made.layers[-1]}"
    note(f"{count(made.pairs, 'pair')} · {where} · {made.provenance.summary}")
    note(f"Use it with --steer {shlex.quote(f'{output}:1')}. Strengths from -2 to 2 are useful.")


@click.command("task-vector")
@click.argument("task")
@column_flags
@click.option(
    "--shots",
    type=click.IntRange(FEWEST_SHOTS),
    help=f"Draw this many. By default the task's own, or else {USUAL_SHOTS}.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="For the shots and the rows.")
@click.option("--limit", type=click.IntRange(1), default=USUAL_ROWS, help="Test rows to sample.")
@click.option("--layers", callback=_layers, help="As in 11-20. By default, all.")
@click.option("--metric", **flags.one_of(*METRICS), help="For a task with no labels or choices.")
@flags.chat_flag
@flags.json_flag
@flags.model_options(measures=True)
@flags.intervention_options
def task_vector(
    options: ModelOptions,
    intervention: Intervention,
    task: str,
    answer: str | None,
    columns: str | None,
    as_json: bool,
    **plan: Any,
) -> None:
    """Put the shots' effect into a zero-shot prompt as one hidden state, layer by layer.

    TASK is a task file, a template's name or a data file.
    """
    opened = open_shown(task, answer, columns)
    with reporting() as report:
        result = lmtui.task_vector(
            opened,
            options,
            steer=intervention.steering,
            ablate=intervention.ablated,
            report=report,
            **plan,
        )
    if as_json:
        show_json(result)
        return
    show_lines(views.task_vector(result, min(width(), 100), _PLOT_HEIGHT, warnings=False))
    note(f"{result.task} · {'chat' if result.chat else 'raw'} prompts · {result.model.device}")
