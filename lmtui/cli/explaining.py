"""The commands that question an answer: `attribute` and `confidence`."""

import sys
from collections.abc import Sequence
from typing import Any

import click
from msgspec import structs

import lmtui
from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.output import note, opened, show_json, show_lines, width
from lmtui.cli.prompting import (
    for_images,
    prompt_argument,
    shown_in,
)
from lmtui.decoding.settings import Settings
from lmtui.interpret.attribution.attribute import MAX_MASKS, MIN_MASKS, Attribution, Method, Unit
from lmtui.interpret.confidence import AGREEMENTS, MAX_SAMPLES, SAMPLES, Agreement
from lmtui.models.options import ModelOptions
from lmtui.render import explanations, pictures
from lmtui.render.lines import Line, paragraph
from lmtui.text.images import ImageFile
from lmtui.util.errors import LmtuiError

_METHODS: dict[str, Method] = {"leave-one-out": "leave-one-out", "masks": "random masks"}
_WIDEST = 120

asking = flags.stack(
    prompt_argument,
    flags.json_flag,
    flags.model_options(measures=True),
    flags.intervention_options,
    flags.settings_options,
)


@click.command()
@click.option("--answer", metavar="TEXT", help="By default the model writes one, greedily.")
@click.option(
    "--by",
    **flags.one_of("part", "sentence", "word", "region"),
    default="sentence",
    help="What a source is. A part is a whole file, turn or shot, and a region a part of an image.",
)
@click.option("--refine", is_flag=True, help="Also weigh the inside of the strongest source.")
@click.option(
    "--question",
    metavar="TEXT",
    help="The text of PROMPT that asks, and so is not a source. By default it is looked for.",
)
@click.option("--method", **flags.one_of(*_METHODS), help="By default, whichever reads less.")
@click.option(
    "--masks",
    type=click.IntRange(MIN_MASKS, MAX_MASKS),
    help="Fit the scores on this many random masks.",
)
@click.option("--top", type=click.IntRange(1), default=10, help="Sources to list; JSON has all.")
@asking
def attribute(
    options: ModelOptions,
    intervention: Intervention,
    settings: Settings,
    answer: str | None,
    by: Unit,
    refine: bool,
    question: str | None,
    method: str | None,
    masks: int | None,
    top: int,
    as_json: bool,
    prompt: str,
    asked: dict[str, Any],
) -> None:
    """Find the sentences of PROMPT that an answer depends on."""
    if masks and method == "leave-one-out":
        raise LmtuiError("--masks counts random masks, and --method leave-one-out has none.")
    given = click.get_current_context().params
    is_requested = "messages" in asked and "temperature" in asked["messages"].settings
    if given["temperature"] is None and given["preset"] is None and not is_requested:
        settings = settings.replace(temperature=0.0)
    with opened(for_images(options.unquantized(), shown_in(asked))) as (model, _):
        sources = lmtui.attributor(
            model,
            prompt,
            answer,
            question=question,
            settings=settings,
            intervention=intervention,
            **asked,
        )
        result = sources.attribute(
            by, method=_METHODS.get(method or ""), masks=masks, seed=settings.seed or 0
        )
        strongest = next(iter(result.sources + result.question), None)
        inside = sources.refine(strongest) if refine and strongest and by != "word" else None
    if as_json:
        show_json(structs.asdict(result) | ({"refined": inside} if inside else {}))
    else:
        _show_attribution(result, inside, top, min(width(), _WIDEST))
        _show_regions(result, shown_in(asked))
        note(f"{explanations.method(result)} · {result.provenance.summary}")


def _show_attribution(result: Attribution, inside: Attribution | None, top: int, room: int) -> None:
    blocks: list[list[Line]] = [
        paragraph(result.answer.strip(), room, "title")
        + paragraph(explanations.odds(result), room),
        explanations.verdict(result, room),
        explanations.sources(result, result.sources[:top] + result.question, room),
    ]
    if (hidden := len(result.sources) - top) > 0:
        blocks[-1] += paragraph(f"and {hidden:,} more", room)
    if inside:
        heading = paragraph("Inside the first:", room)
        blocks.append(heading + explanations.sources(inside, inside.sources[:top], room))
    show_lines(*blocks)


def _show_regions(result: Attribution, images: Sequence[ImageFile]) -> None:
    if not sys.stdout.isatty():
        return
    for at, image in enumerate(images):
        lights = [(s.box, share) for s, share in result.strengths() if s.box and s.image == at]
        show_lines(pictures.thumbnail(image, lights))


@click.command()
@click.option("--answer", metavar="TEXT", help="Also say how many samples agree with this.")
@click.option(
    "--samples",
    type=click.IntRange(2, MAX_SAMPLES),
    default=SAMPLES,
    help="How many answers to write, in one batch.",
)
@click.option(
    "--agreement",
    **flags.one_of(*AGREEMENTS),
    default="words",
    help="Compare their key words, their whole text, or their last number.",
)
@asking
def confidence(
    options: ModelOptions,
    intervention: Intervention,
    settings: Settings,
    answer: str | None,
    samples: int,
    agreement: Agreement,
    as_json: bool,
    prompt: str,
    asked: dict[str, Any],
) -> None:
    """Say how sure the model is of its answer to PROMPT, and how far samples agree."""
    with opened(for_images(options.unquantized(), shown_in(asked))) as (model, _):
        result = lmtui.confidence(
            model,
            prompt,
            answer,
            samples=samples,
            agreement=agreement,
            settings=settings,
            intervention=intervention,
            **asked,
        )
    if as_json:
        show_json(result)
    else:
        show_lines(*explanations.confidence(result, min(width(), _WIDEST)))
        note(f"{explanations.sampling(result)} · {result.provenance.summary}")
