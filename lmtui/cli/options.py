"""The options that commands share. A flag wins over its variable, which wins over the config."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from lmtui import paths
from lmtui.config import read_config
from lmtui.decoding import notation
from lmtui.decoding.presets import SAMPLING, apply_preset
from lmtui.decoding.settings import KNOBS, TYPES, Settings
from lmtui.errors import LmtuiError
from lmtui.files import STDIN, read_text
from lmtui.models.options import (
    BACKENDS,
    DEFAULT_MODEL,
    DEFAULT_QUANT,
    DTYPES,
    QUANTS,
    ModelOptions,
)

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def variable(name: str) -> str:
    return f"LMTUI_{name.upper()}"


class _Configured(click.Option):
    def get_error_hint(self, ctx: click.Context | None) -> str:
        """A bad value is blamed on where it came from."""
        source = ctx and ctx.get_parameter_source(self.name or "")
        if source is click.core.ParameterSource.DEFAULT:
            return f"'{self.name}' in {paths.config_file()}"
        if source is click.core.ParameterSource.ENVIRONMENT:
            return str(self.envvar)
        return super().get_error_hint(ctx)


def configured(name: str, *short: str, **attributes: Any) -> Decorator:
    """An option that the environment or the config file can supply."""
    return click.option(
        *short,
        f"--{name.replace('_', '-')}",
        cls=_Configured,
        envvar=variable(name),
        default=lambda: getattr(read_config(), name),
        **attributes,
    )


def one_of(*choices: str) -> dict[str, Any]:
    """Like click.Choice, but the help keeps each choice's case."""
    return {"type": click.Choice(choices, case_sensitive=False), "metavar": "|".join(choices)}


MODEL_FLAGS = {
    "model": configured(
        "model", "-m", help=f"Hub id, folder, .gguf file or owner/repo:QUANT [{DEFAULT_MODEL}]"
    ),
    "backend": configured(
        "backend", "-b", **one_of(*BACKENDS), help="auto is PyTorch on a GPU, or else llama.cpp."
    ),
    "quant": configured("quant", "-q", **one_of(*QUANTS), help=f"For llama.cpp [{DEFAULT_QUANT}]"),
    "device": configured("device", help="For PyTorch: auto, cpu, mps, cuda or cuda:N."),
    "dtype": configured("dtype", **one_of(*DTYPES), help="For PyTorch; chosen to suit the device."),
    "threads": configured("threads", type=int, help="CPU threads; by default those allowed, to 8."),
    "context": configured("context", type=int, help="The most tokens of prompt and answer."),
    "url": configured("url", help="For the server backend. Its key goes in LMTUI_API_KEY."),
    "speculation": click.option(
        "--speculation/--no-speculation",
        default=True,
        help="Check guesses from the text in one pass.",
    ),
    "draft": click.option("--draft", metavar="MODEL", help="A small model that does the guessing."),
    "trust_remote_code": click.option(
        "--trust-remote-code", is_flag=True, help="Let the model run code of its own."
    ),
    "allow_pickle": click.option(
        "--allow-pickle", is_flag=True, help="Load pickled weights, which can run code."
    ),
}

TORCH_FLAGS = (
    "model",
    "backend",
    "device",
    "dtype",
    "threads",
    "trust_remote_code",
    "allow_pickle",
)
json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON for a program to read."
)
chat_flag = click.option(
    "--chat/--raw", default=None, help="By default, chat where the model has a chat template."
)


def top_flag(default: int) -> Decorator:
    return click.option(
        "--top", type=click.IntRange(1), default=default, help="Candidates to list."
    )


def stack(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, each: each(f), reversed(decorators), command)


def model_options(*only: str) -> Decorator:
    """Gives the command `options`, a ModelOptions."""
    names = only or tuple(MODEL_FLAGS)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**values: Any) -> Any:
            given = {name: value for name in names if (value := values.pop(name)) is not None}
            return command(options=ModelOptions(**given), **values)

        return stack(*(MODEL_FLAGS[name] for name in names))(gathered)

    return decorate


def as_keywords(options: ModelOptions) -> dict[str, Any]:
    return structs.asdict(options)


def settings_options(command: Command) -> Command:
    """Gives the command `settings`, made from --preset and a flag for each setting."""

    @functools.wraps(command)
    def gathered(preset: str | None, **values: Any) -> Any:
        given = {name: value for name in KNOBS if (value := values.pop(name)) not in (None, ())}
        for name in given.keys() & set(notation.LISTS):
            given[name] = notation.parse_items(name, given[name])
        if "json_schema" in given:
            given["json_schema"] = notation.parse("json_schema", given["json_schema"])
        context = click.get_current_context()
        if context.parent is None:  # the app, which starts with a preset unless told what to do
            preset = preset or (None if given.keys() & set(SAMPLING) else "balanced")
        elif context.get_parameter_source("preset") is not click.core.ParameterSource.COMMANDLINE:
            preset = None  # a command has no filter that its flags do not show
        base = apply_preset(Settings(), preset) if preset else Settings()
        return command(settings=base.replace(**given), **values)

    preset = configured("preset", help="greedy, precise, balanced, creative or one of your own.")
    return stack(preset, *map(_setting_flag, KNOBS))(gathered)


prompt_options = stack(
    chat_flag,
    click.option("--system", default="", help="The system prompt."),
    click.option("--template", help="A few-shot template: its name, or a task file."),
    click.option("--shots", type=click.IntRange(0), help="How many of its examples to use."),
    click.option("--special-tokens", is_flag=True, help="Read <|im_end|> and the like as tokens."),
)


def text_argument(value: str) -> str:
    """The text itself, or standard input for `-`, without the line end that `echo` adds."""
    if value != "-":
        if any("\udc80" <= char <= "\udcff" for char in value):
            raise LmtuiError("The text holds bytes that are not UTF-8. Convert it first.")
        return value
    if sys.stdin is None:
        raise LmtuiError("Standard input is closed. Give the text as an argument.")
    return read_text(STDIN, megabytes=8).removesuffix("\n")


def numbers(_: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.replace(",", " ").split()))
    except ValueError:
        raise click.BadParameter(f"'{text}' is not whole numbers between commas.") from None


PATH = click.Path(path_type=Path, allow_dash=True)


def _setting_flag(name: str) -> Decorator:
    flag, knob = f"--{name.replace('_', '-')}", KNOBS[name]
    if name in notation.LISTS:
        flags = ("--choice", flag) if name == "choices" else (flag,)
        return click.option(*flags, name, multiple=True, help=f"{knob.help} Repeat it for more.")
    kind = TYPES[name] if TYPES[name] in (float, str) else int
    return click.option(flag, name, type=kind, help=knob.help)
