"""The commands that make vectors: `vector` and `task-vector`."""

import re
import shlex
from pathlib import Path

import click

from lmtui.cli import options as flags
from lmtui.cli.output import note, reporting, show, show_json
from lmtui.models.options import ModelOptions
from lmtui.text.figures import count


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
@flags.json_flag
@flags.model_options()
def vector(
    options: ModelOptions, pairs: str, output: Path, layers: list[int] | None, as_json: bool
) -> None:
    """Make a steering vector from contrasting PAIRS.

    PAIRS is a data file with the columns positive and negative; or mood, formality or brevity.
    """
    from lmtui.api import steering

    with reporting() as report:
        made = steering.vector(pairs, output, options, layers=layers, report=report)
    if as_json:
        show_json(made)
        return
    show(made.path)
    where = f"{count(len(made.layers), 'layer')}, {made.layers[0]} to {made.layers[-1]}"
    note(f"{count(made.pairs, 'pair')} · {where} · {made.model.summary}")
    note(f"Use it with --steer {shlex.quote(f'{output}:1')}. Strengths from -2 to 2 are useful.")
