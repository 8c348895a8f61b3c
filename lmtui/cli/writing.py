"""The commands that continue a prompt: `next` and `generate`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click
from rich.table import Table
from rich.text import Text

from lmtui.cli import options as flags
from lmtui.cli.output import add_row, note, opened, show, show_json, table
from lmtui.decoding.events import ENDINGS, Beam, Done, Prediction, Token
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.fewshot.task_file import load_task, with_shots
from lmtui.models.options import ModelOptions
from lmtui.text.doubt import doubt
from lmtui.text.figures import axis_for, bar, count, percent
from lmtui.text.prompt import Prompt
from lmtui.text.visible import prose, token_label

if TYPE_CHECKING:
    from lmtui.api import Model

_DOUBT = ("", "", "yellow", "red", "red underline")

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
        show(_candidates(result))
        note(f"entropy {result.entropy_bits:.2f} bits · {model.info.summary}")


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


def _candidates(prediction: Prediction) -> Table:
    axis = axis_for(prediction.candidates[0].p)
    result = table(">rank", ">id", "token", ">model", f"0 to {axis:.0%}", ">sampled")
    for each in prediction.candidates:
        length = Text(bar(each.p / axis, 24), "dim" if each.cut_by else "cyan")
        sampled = each.cut_by or percent(each.p_sampled)
        add_row(
            result, each.rank, each.id, token_label(each.piece), percent(each.p), length, sampled
        )
    others = prediction.vocabulary - len(prediction.candidates)
    add_row(result, "", "", Text(count(others, "other"), "dim"), percent(prediction.rest))
    return result


def _show_token(token: Token) -> None:
    if sys.stdout.isatty():
        show(Text(prose(token.text), _DOUBT[doubt(token.logprob)]), end="")
    else:
        print(prose(token.text), end="", flush=True)


def _show_ending(done: Done, model: "Model") -> None:
    print(flush=True)
    if done.beams and sys.stdout.isatty():
        show("", _beams(done.beams))
    speed = f"{count(done.tokens, 'token')} at {done.tokens_per_s:.1f}/s"
    note(f"{ENDINGS[done.reason]} · {speed} · seed {done.seed} · {model.info.summary}")


def _beams(beams: Sequence[Beam]) -> Table:
    result = table(">score", ">log p", "beam")
    for beam in beams:
        add_row(result, f"{beam.score:.3f}", f"{beam.logprob:.2f}", beam.text)
    return result
