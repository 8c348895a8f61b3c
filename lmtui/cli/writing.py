"""The commands that continue a prompt: `next` and `generate`."""

import math
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click
from msgspec import structs
from rich.text import Text

from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.output import STYLES, note, opened, printing, show, show_json, show_lines, width
from lmtui.cli.prompting import (
    check_fits,
    for_images,
    prompt_argument,
    show_notes,
    shown_in,
)
from lmtui.decoding.events import ENDINGS, Done, Token
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelOptions
from lmtui.render import bars
from lmtui.text.attachments import AttachedFile
from lmtui.text.doubt import doubt
from lmtui.text.figures import count
from lmtui.text.prompt import Prompt
from lmtui.text.visible import prose

if TYPE_CHECKING:
    from lmtui.api.model import Model


continuing = flags.stack(
    prompt_argument,
    flags.top_flag(10),
    flags.json_flag,
    flags.model_options(),
    flags.intervention_options,
    flags.settings_options,
)


@click.command("next")
@continuing
def next_token(
    options: ModelOptions,
    settings: Settings,
    intervention: Intervention,
    top: int,
    as_json: bool,
    prompt: str,
    asked: dict[str, Any],
) -> None:
    """List the likeliest tokens after PROMPT."""
    with opened(for_images(options, shown_in(asked))) as (model, _):
        result = model.next(
            _prompt(model, prompt, asked, settings),
            settings,
            top=top,
            steer=intervention.steering,
            ablate=intervention.ablated,
        )
    if as_json:
        show_json(result)
    else:
        raw = model.info.raw_probabilities
        room, columns = min(width(), 80), bars.columns(result, raw, intervention=intervention)
        show_lines(bars.candidates(result, result.candidates, None, room, columns, inset=False))
        known = result.entropy_bits is not None
        entropy = f"entropy {result.entropy_bits:.2f} bits" if known else model.info.note
        note(f"{entropy} · {_what_ran(model, intervention)}")


@click.command()
@click.option(
    "--samples",
    type=click.IntRange(1),
    default=1,
    help="Write this many answers at once, with seeds in a row.",
)
@click.option(
    "--turn",
    type=click.IntRange(0),
    help="How many earlier answers the prompt goes on from; by default those of --messages. "
    "Each turn has noise of its own.",
)
@click.option(
    "--unsteered",
    is_flag=True,
    help="With --json, add each candidate's probability without --steer and --ablate.",
)
@continuing
def generate(
    options: ModelOptions,
    settings: Settings,
    intervention: Intervention,
    top: int,
    samples: int,
    turn: int | None,
    unsteered: bool,
    as_json: bool,
    prompt: str,
    asked: dict[str, Any],
) -> None:
    """Stream an answer to PROMPT, or its continuation."""
    with opened(for_images(options, shown_in(asked))) as (model, reporter):
        built = _prompt(model, prompt, asked, settings)
        events = model.generate(
            built if turn is None else structs.replace(built, turn=turn),
            settings,
            top=top,
            samples=samples,
            steer=intervention.steering,
            ablate=intervention.ablated,
            unsteered=unsteered,
        )
        for event in events if as_json else _in_order(events):
            reporter.clear()
            if as_json:
                show_json(event)
            elif isinstance(event, Token):
                _show_token(event)
            else:
                _show_ending(event, _what_ran(model, intervention), samples)


def _prompt(model: "Model", text: str, asked: dict[str, Any], settings: Settings) -> Prompt:
    def render(files: list[AttachedFile]) -> Prompt:
        keywords: dict[str, Any] = asked | {"files": files}
        return model.prompt(text, **keywords)

    prompt = render(asked["files"])
    check_fits(prompt, asked["files"], render, model.info, settings)
    show_notes(prompt)
    return prompt


def _in_order(events: Iterator[Token | Done]) -> Iterator[Token | Done]:
    """Yields one sample after another. The first streams while the others wait."""
    held: dict[int, deque[Token | Done]] = defaultdict(deque)
    current = 0
    for event in events:
        held[event.sample or 0].append(event)
        while held[current]:
            yield (shown := held[current].popleft())
            if isinstance(shown, Done):
                current += 1


def _show_token(token: Token) -> None:
    if sys.stdout.isatty():
        show(Text(prose(token.text), STYLES.get(f"heat{doubt(token.logprob)}", "")), end="")
    else:
        with printing():
            print(prose(token.text), end="", flush=True)


def _what_ran(model: "Model", intervention: Intervention) -> str:
    return " · ".join(filter(None, (model.info.summary, intervention.summary)))


def total_of(done: Done) -> str:
    """Returns the score of an answer that came with its conversation."""
    scored = f"Scored the given answer · {count(done.tokens, 'token')}"
    if done.logprob is None:
        return scored
    perplexity = math.exp(-done.logprob / done.tokens)
    return f"{scored} · log-probability {done.logprob:.2f} · perplexity {perplexity:,.2f}"


def _show_ending(done: Done, what_ran: str, samples: int) -> None:
    is_last = done.sample == samples - 1
    with printing():
        print(end="\n" if is_last else "\n\n", flush=True)
    if done.beams and sys.stdout.isatty():
        show_lines(bars.beams(done.beams, width()))
    if done.given:
        note(f"{total_of(done)} · {what_ran}")
        return
    speed = f"{count(done.tokens, 'token')} at {done.tokens_per_s:.1f}/s"
    if done.guessed:
        speed += f" · {done.accepted} of {done.guessed} drafts accepted"
    which = f"Sample {(done.sample or 0) + 1} of {samples} · " if samples > 1 else ""
    key = f"seed {done.seed}" + (f", turn {done.turn}" if done.turn else "")
    note(f"{which}{ENDINGS[done.reason]} · {speed} · {key} · {what_ran}")
