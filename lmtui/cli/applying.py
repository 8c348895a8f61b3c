"""The flags that change the model as it runs: --steer and --ablate."""

import functools
from typing import Any

import click

from lmtui.backends.intervention import Intervention
from lmtui.cli.configured import Command, stack


def intervention_options(command: Command) -> Command:
    """Gives the command `intervention`. Files are read before the model loads."""

    @functools.wraps(command)
    def gathered(steer: tuple[str, ...], ablate: tuple[str, ...], **values: Any) -> Any:
        return command(intervention=Intervention.of(steer, ablate), **values)

    return stack(
        click.option(
            "--steer",
            multiple=True,
            metavar="FILE.gguf[@LAYERS][:STRENGTH]",
            help="Add this steering vector, in all its layers or as in @11-20. "
            "Repeat it to mix several.",
        ),
        click.option(
            "--ablate",
            multiple=True,
            metavar="LAYER.HEAD",
            help="Switch this attention head off, counting from 1. Repeat it for more.",
        ),
    )(gathered)
