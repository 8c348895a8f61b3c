"""The command that trains a model from nothing."""

from typing import Any

import click

from lmtui.cli import options as flags
from lmtui.cli.output import note, reporting, show_json, show_lines, width
from lmtui.render import training as views
from lmtui.render.lines import paragraph
from lmtui.training.plan import MAX_MEGABYTES, OBJECTIVES, Recipe
from lmtui.training.results import Snapshot
from lmtui.util.files import read_text


@click.command()
@click.argument("source", metavar="TEXT")
@click.option("-o", "--output", required=True, help="A new folder, or a stopped run's.")
@click.option("--objective", **flags.one_of(*OBJECTIVES), help="A GPT, or a BERT [causal]")
@click.option("--vocabulary", type=int, help="Learn this many BPE tokens, and not characters.")
@click.option("--steps", type=int, help="By default, as many as suit the text's size, to 2,000.")
@click.option("--batch", type=int, help="Stretches of text in each step [12]")
@click.option("--context", type=int, help="Tokens in each stretch [64]")
@click.option("--layers", type=int, help="Transformer blocks [4]")
@click.option("--heads", type=int, help="Attention heads in each [4]")
@click.option("--width", type=int, help="The size of a token's vector [128]")
@click.option("--dropout", type=float, help="The share of activations that training drops [0]")
@click.option("--learning-rate", type=float, help="At its peak [0.001]")
@click.option("--seed", type=int, help="For the first weights and the order of the data [0]")
@flags.MODEL_FLAGS["device"]
@flags.MODEL_FLAGS["threads"]
@flags.json_flag
def pretrain(
    source: str, output: str, device: str | None, threads: int | None, as_json: bool, **given: Any
) -> None:
    """Train a small GPT or BERT from nothing on the file TEXT; - is standard input."""
    recipe = {name: value for name, value in given.items() if value is not None}
    Recipe(**recipe)  # a mistake is told before PyTorch starts
    text = read_text(source, MAX_MEGABYTES)
    import lmtui

    with reporting() as report:

        def tell(checkpoint: Snapshot) -> None:
            report.clear()
            note(views.checkpoint_line(checkpoint))

        done = lmtui.pretrain(
            text,
            output,
            device=device,
            threads=threads,
            report=report,
            on_checkpoint=tell,
            **recipe,
        )
    if as_json:
        show_json(done)
        return
    room = min(width(), 90)
    show_lines(
        paragraph(views.setup_line(done.setup), room),
        views.loss_curves(done.setup, done.checkpoints, (room, 9)),
        views.sample(lmtui.preview(done.path, excerpt=done.setup.excerpt), room),
        paragraph(views.validation_summary(done.setup, done.validation), room, ""),
    )
    note(done.provenance.summary)
    note(f"Saved in {done.path}")
