"""The commands that look for the heads behind a prediction: `heads` and `patch`."""

import click

from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.inspecting import on_either, open_inspector
from lmtui.cli.output import note, reporting, show_json, show_lines, width
from lmtui.models.options import ModelOptions
from lmtui.render import circuits as views


@click.command()
@click.argument("text")
@click.option("--answer", help="One token, with its space: ' Mary'. By default, the likeliest.")
@click.option("--versus", help="The token to set against it. By default, the next likeliest.")
@on_either
def heads(
    options: ModelOptions,
    intervention: Intervention,
    text: str,
    answer: str | None,
    versus: str | None,
    as_json: bool,
) -> None:
    """Each head's direct effect on the token after TEXT, and its induction score."""
    text = flags.text_argument(text)
    inspector = open_inspector(options, intervention)
    with reporting() as report:
        found = inspector.heads(text, answer=answer, versus=versus, report=report)
    if as_json:
        show_json(found)
    else:
        maps = (views.head_map(found, measure, intervention.ablated) for measure in views.Measure)
        show_lines([views.difference(found)], *(views.report(m, width()) for m in maps if m))
        note(found.provenance.summary)


@click.command()
@click.argument("clean")
@click.argument("corrupt")
@click.option("--answer", help="One token, with its space. By default, the likeliest after CLEAN.")
@click.option("--versus", help="The token to set against it. By default, that after CORRUPT.")
@click.option(
    "--by",
    **flags.one_of("head", "position"),
    multiple=True,
    default=["head"],
    help="Patch each head, or each position of each layer. Repeat it for both.",
)
@on_either
def patch(
    options: ModelOptions,
    intervention: Intervention,
    clean: str,
    corrupt: str,
    answer: str | None,
    versus: str | None,
    by: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run CORRUPT with one activation at a time taken from CLEAN."""
    clean, corrupt = flags.text_argument(clean), flags.text_argument(corrupt)
    inspector = open_inspector(options, intervention)
    with reporting() as report:
        found = inspector.patch(clean, corrupt, answer=answer, versus=versus, by=by, report=report)
    if as_json:
        show_json(found)
        return
    maps = []
    if found.heads:
        maps.append(views.patched_heads(found, intervention.ablated))
    if found.positions:
        maps.append(views.patched_positions(found))
    show_lines([views.difference(found)], *(views.report(each, width()) for each in maps))
    note(found.provenance.summary)
