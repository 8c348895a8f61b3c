"""The commands that continue a prompt: `next` and `generate`."""

import sys
from typing import TYPE_CHECKING, Any

import click
from rich.text import Text

from lmtui.cli import options as flags
from lmtui.cli.output import STYLES, note, opened, show, show_json, show_lines, width
from lmtui.decoding.events import ENDINGS, Done, Token
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.fewshot.task_file import load_task, with_shots
from lmtui.models.options import ModelOptions
from lmtui.text.doubt import doubt
from lmtui.text.figures import count
from lmtui.text.prompt import Prompt
from lmtui.text.visible import prose
from lmtui.views import bars

if TYPE_CHECKING:
    from lmtui.api import Model


continuing = flags.stack(
    click.argument("prompt"),
    flags.top_flag(10),
    flags.json_flag,
    flags.model_options(),
    flags.prompt_options,
    flags.settings_options,
)


@click.command("next")
@continuing
def next_token(
    options: ModelOptions, settings: Settings, top: int, as_json: bool, **asked: Any
) -> None:
    """List the likeliest tokens after PROMPT."""
    asked = _read(**asked)
    with opened(options) as (model, _):
        result = model.next(_prompt(model, asked), settings, top=top)
    if as_json:
        show_json(result)
    else:
        raw = model.info.raw_probabilities
        show_lines(bars.candidates(result, result.candidates, None, min(width(), 72), raw))
        known = result.entropy_bits is not None
        entropy = f"entropy {result.entropy_bits:.2f} bits" if known else model.info.note
        note(f"{entropy} · {model.info.summary}")


@click.command()
@continuing
def generate(
    options: ModelOptions, settings: Settings, top: int, as_json: bool, **asked: Any
) -> None:
    """Stream an answer to PROMPT, or its continuation."""
    asked = _read(**asked)
    with opened(options) as (model, reporter):
        for event in model.generate(_prompt(model, asked), settings, top=top):
            reporter.clear()
            if as_json:
                show_json(event)
            elif isinstance(event, Token):
                _show_token(event)
            else:
                _show_ending(event, model)


def _read(prompt: str, template: str | None, shots: int | None, **rest: Any) -> dict[str, Any]:
    """The arguments of `Model.prompt`, read before the model loads so that mistakes show early."""
    if shots is not None and not template:
        raise LmtuiError("--shots counts a template's examples. Name one with --template.")
    task = with_shots(load_task(template), shots) if template else None
    return {"text": flags.text_argument(prompt), "template": task, **rest}


def _prompt(model: "Model", asked: dict[str, Any]) -> Prompt:
    prompt = model.prompt(**asked)
    for line in prompt.notes:
        note(line)
    return prompt


def _show_token(token: Token) -> None:
    if sys.stdout.isatty():
        show(Text(prose(token.text), STYLES.get(f"heat{doubt(token.logprob)}", "")), end="")
    else:
        print(prose(token.text), end="", flush=True)


def _show_ending(done: Done, model: "Model") -> None:
    print(flush=True)
    if done.beams and sys.stdout.isatty():
        show_lines(bars.beams(done.beams, width()))
    speed = f"{count(done.tokens, 'token')} at {done.tokens_per_s:.1f}/s"
    if done.guessed:
        speed += f" · {done.accepted} of {done.guessed} guesses accepted"
    note(f"{ENDINGS[done.reason]} · {speed} · seed {done.seed} · {model.info.summary}")
