"""The options that commands share. A flag wins over its variable, which wins over the config."""

import functools
from pathlib import Path
from typing import Any

import click

from lmtui.cli.configured import Command, Decorator
from lmtui.cli.configured import configured as configured
from lmtui.cli.configured import one_of as one_of
from lmtui.cli.configured import stack as stack
from lmtui.cli.configured import variable as variable
from lmtui.cli.model_flags import MODEL_FLAGS as MODEL_FLAGS
from lmtui.cli.model_flags import TORCH_FLAGS as TORCH_FLAGS
from lmtui.cli.model_flags import as_keywords as as_keywords
from lmtui.cli.model_flags import model_options as model_options
from lmtui.decoding import notation
from lmtui.decoding.presets import SAMPLING, apply_preset
from lmtui.decoding.settings import PARAMETERS, TYPES, Settings, is_list
from lmtui.util.errors import check_utf8
from lmtui.util.files import STDIN, read_text

json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON for a program to read."
)
chat_flag = click.option(
    "--chat/--raw", default=None, help="By default, chat where the model has a chat template."
)
thinking_flag = click.option(
    "--thinking/--no-thinking",
    default=None,
    help="Whether a reasoning model thinks before it answers.",
)


def top_flag(default: int) -> Decorator:
    return click.option(
        "--top", type=click.IntRange(1), default=default, help="Candidates to list."
    )


def settings_options(command: Command) -> Command:
    """Gives the command `settings`, made from --preset and a flag for each setting."""

    @functools.wraps(command)
    def gathered(preset: str | None, **values: Any) -> Any:
        given = {
            name: value for name in PARAMETERS if (value := values.pop(name)) not in (None, ())
        }
        for name in filter(is_list, given):
            given[name] = notation.parse_items(name, given[name])
        if "json_schema" in given:
            given["json_schema"] = notation.parse("json_schema", given["json_schema"])
        context = click.get_current_context()
        if context.parent is None:  # the app, which starts with a preset unless told what to do
            if not preset and given.keys().isdisjoint(SAMPLING):
                preset = "balanced"
        elif context.get_parameter_source("preset") is not click.core.ParameterSource.COMMANDLINE:
            preset = None  # a command has no filter that its flags do not show
        base = apply_preset(Settings(), preset) if preset else Settings()
        return command(settings=base.replace(**given), **values)

    preset = configured("preset", help="greedy, precise, balanced, creative or one of your own.")
    return stack(preset, *map(_setting_flag, PARAMETERS))(gathered)


prompt_options = stack(
    chat_flag,
    thinking_flag,
    click.option("--system", default="", help="The system prompt."),
    click.option("--template", help="A few-shot template: its name, or a task file."),
    click.option("--shots", type=click.IntRange(0), help="How many of its examples to use."),
    click.option("--special-tokens", is_flag=True, help="Read <|im_end|> and the like as tokens."),
)


def text_argument(value: str) -> str:
    """The text itself, or standard input for `-`, without the line end that `echo` adds."""
    if value != "-":
        check_utf8(value, "The text")
        return value
    return read_text(STDIN, megabytes=8).removesuffix("\n")


def numbers(_: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    try:
        return tuple(map(int, text.replace(",", " ").split()))
    except ValueError:
        raise click.BadParameter(f"'{text}' is not whole numbers between commas.") from None


PATH = click.Path(path_type=Path, allow_dash=True, readable=False)


def _setting_flag(name: str) -> Decorator:
    flag, spec = f"--{name.replace('_', '-')}", PARAMETERS[name]
    if is_list(name):
        flags = ("--choice", flag) if name == "choices" else (flag,)
        return click.option(*flags, name, multiple=True, help=f"{spec.help} Repeat it for more.")
    kind = TYPES[name] if TYPES[name] in (float, str) else int
    return click.option(flag, name, type=kind, help=spec.help)


image_flags = stack(
    click.option(
        "--image",
        "images",
        multiple=True,
        metavar="FILE",
        help="Show the model this PNG, JPEG or WebP before the prompt. Repeat it for more.",
    ),
    click.option(
        "--tiles/--no-tiles",
        default=True,
        help="Let the model cut an image into tiles. Without, it is quicker and sees less detail.",
    ),
)
