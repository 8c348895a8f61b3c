"""The flags that commands share. A flag wins over its variable, which wins over the config file.

Each of `model_options`, `intervention_options` and `settings_options` adds a group of flags, and
gives the command one value made from them. `prompting.prompt_argument` does so for a prompt.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.decoding import notation
from lmtui.decoding.presets import SAMPLING, apply_preset
from lmtui.decoding.settings import PARAMETERS, TYPES, Settings, is_list
from lmtui.models.options import (
    BACKENDS,
    DEFAULT_MODEL,
    DEFAULT_QUANT,
    DTYPES,
    QUANTS,
    ModelOptions,
)
from lmtui.remote.keys import bind_bare_key
from lmtui.tasks.building import requested_settings
from lmtui.text.prompt import Conversation
from lmtui.util import paths
from lmtui.util.config import read_config
from lmtui.util.errors import check_utf8
from lmtui.util.files import STDIN, read_text

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

NO_CONSTRAINT: dict[str, Any] = {
    "regex": "",
    "json_schema": "",
    "choices": (),
    "tool_choice": "auto",
}
_TYPED_SETTINGS = "lmtui.typed_settings"


def variable(name: str) -> str:
    """Returns the name of the environment variable for an option."""
    return f"LMTUI_{name.upper()}"


class _Configured(click.Option):
    def get_error_hint(self, ctx: click.Context | None) -> str:
        """Names the place that a bad value came from."""
        source = ctx and ctx.get_parameter_source(self.name or "")
        if source is ParameterSource.DEFAULT:
            return f"'{self.name}' in {paths.config_file()}"
        if source is ParameterSource.ENVIRONMENT:
            return str(self.envvar)
        return super().get_error_hint(ctx)


def configured(name: str, *short: str, **attributes: Any) -> Decorator:
    """Adds an option that the environment or the config file can supply."""
    return click.option(
        *short,
        f"--{name.replace('_', '-')}",
        cls=_Configured,
        envvar=variable(name),
        default=lambda: getattr(read_config(), name),
        **attributes,
    )


def is_typed(*names: str) -> bool:
    """Returns whether any of these options is on the command line."""
    sources = map(click.get_current_context().get_parameter_source, names)
    return ParameterSource.COMMANDLINE in sources


def one_of(*choices: str) -> dict[str, Any]:
    """Returns the attributes of a choice that is typed in any case, and shown in its own."""
    return {"type": click.Choice(choices, case_sensitive=False), "metavar": "|".join(choices)}


def stack(*decorators: Decorator) -> Decorator:
    """Joins decorators into one. The help lists their flags in this order."""
    return lambda command: functools.reduce(lambda f, each: each(f), reversed(decorators), command)


MODEL_FLAGS = {
    "model": configured(
        "model", "-m", help=f"Hub id, folder, GGUF file or owner/repo:QUANT [{DEFAULT_MODEL}]"
    ),
    "adapter": click.option(
        "--adapter", metavar="FOLDER", help="A PEFT LoRA: a folder or a Hub id."
    ),
    "chat_template": click.option(
        "--chat-template",
        metavar="FILE",
        help="A Jinja chat template in place of the model's own, or hermes, which shows tools.",
    ),
    "revision": click.option("--revision", help="A branch, tag or commit of the model on the Hub."),
    "refresh": click.option(
        "--refresh", is_flag=True, help="Ask the Hub for a newer commit than the cached one."
    ),
    "backend": configured(
        "backend", "-b", **one_of(*BACKENDS), help="auto is PyTorch on a GPU, or else llama.cpp."
    ),
    "quant": configured("quant", "-q", **one_of(*QUANTS), help=f"For llama.cpp [{DEFAULT_QUANT}]"),
    "device": configured("device", help="For PyTorch: auto, cpu, mps, cuda or cuda:N."),
    "dtype": configured("dtype", **one_of(*DTYPES), help="For PyTorch; chosen to suit the device."),
    "bits": click.option(
        "--bits",
        type=int,
        metavar="8|4",
        help="For PyTorch: quantize a model that does not fit, with bitsandbytes.",
    ),
    "memory_estimate": click.option(
        "--memory-estimate",
        type=float,
        metavar="GB",
        help="For PyTorch: what the model needs, in place of our estimate. 0 skips the check.",
    ),
    "threads": configured("threads", type=int, help="CPU threads; by default those allowed, to 8."),
    "context": configured("context", type=int, help="The most tokens of prompt and answer."),
    "url": configured(
        "url",
        help="Use the server at this address, or several with commas. "
        "Its key goes in LMTUI_API_KEY.",
    ),
    "tokenizer": click.option(
        "--tokenizer",
        metavar="MODEL",
        help="For vLLM and SGLang, where only the server has the model's files.",
    ),
    "speculation": click.option(
        "--speculation/--no-speculation",
        default=True,
        help="Speculative decoding by prompt lookup.",
    ),
    "draft": click.option(
        "--draft", metavar="MODEL", help="A small model that drafts the tokens instead."
    ),
    "repeatable": click.option(
        "--repeatable",
        is_flag=True,
        help="Round in one way whatever the cache or the batch, so that a seed always gives the "
        "same text. Slower.",
    ),
    "compile": click.option(
        "--compile/--no-compile",
        default=None,
        help="On a GPU, fuse the decode step while loading, or never. By default the app does "
        "so in the background.",
    ),
    "trust_remote_code": click.option(
        "--trust-remote-code", is_flag=True, help="Let the model run code of its own."
    ),
    "allow_pickle": click.option(
        "--allow-pickle", is_flag=True, help="Load pickled weights, which can run code."
    ),
}

TORCH_FLAGS = (
    "model",
    "adapter",
    "revision",
    "refresh",
    "backend",
    "device",
    "dtype",
    "memory_estimate",
    "threads",
    "trust_remote_code",
    "allow_pickle",
)


def model_options(*only: str, measures: bool = False) -> Decorator:
    """Gives the command `options`, a ModelOptions.

    The config file's `quant` is for chat, so a command that `measures` a model leaves it out.
    A typed `--url` chooses the server backend, while a configured one only says where that is.
    """
    names = only or tuple(MODEL_FLAGS)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**values: Any) -> Any:
            given = {name: value for name in names if (value := values.pop(name)) is not None}
            context = click.get_current_context()
            source = context.get_parameter_source
            if measures and source("quant") is ParameterSource.DEFAULT:
                given.pop("quant", None)
            names_server = source("url") is ParameterSource.COMMANDLINE
            if names_server and source("backend") is not ParameterSource.COMMANDLINE:
                given.pop("backend", None)
            options = ModelOptions(**given)
            if not context.invoked_subcommand:  # which has flags of its own
                bind_bare_key(options.urls)
            return command(options=options.on_its_server() if names_server else options, **values)

        return stack(*(MODEL_FLAGS[name] for name in names))(gathered)

    return decorate


def as_keywords(options: ModelOptions) -> dict[str, Any]:
    return structs.asdict(options)


def intervention_options(command: Command) -> Command:
    """Gives the command `intervention`, made from --steer and --ablate."""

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
            metavar="LAYER.HEAD[:mean[=FILE]]",
            help="Set this attention head, counting from 1, to zero or to its mean: over the "
            "task's prompts, or as saved in FILE. Repeat it for more.",
        ),
    )(gathered)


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
    """Gives the command `settings`, made from --preset and a flag for each setting.

    Beneath those lie the settings of the conversation in `asked`, if the command has one.
    """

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
        context.meta[_TYPED_SETTINGS] = (preset if is_typed("preset") else None, given)
        base = Settings()  # a command has no filter that its flags or its request do not show
        if context.parent is None and not values.get("messages"):  # the app starts with a preset
            if preset or given.keys().isdisjoint(SAMPLING):
                base = apply_preset(base, preset or "balanced")
        elif conversation := values.get("asked", {}).get("messages"):
            values["asked"]["messages"] = with_flags(conversation)
            base = requested_settings(conversation)
        return command(settings=under_flags(base), **values)

    preset = configured("preset", help="greedy, precise, balanced, creative or one of your own.")
    return stack(preset, *map(_setting_flag, PARAMETERS))(gathered)


def under_flags(settings: Settings) -> Settings:
    """Lays the typed preset and settings over these. A typed constraint replaces theirs."""
    preset, given = click.get_current_context().meta[_TYPED_SETTINGS]
    if preset:
        settings = apply_preset(settings, preset)
    if any(given.get(name, off) not in (off, "none") for name, off in NO_CONSTRAINT.items()):
        given = NO_CONSTRAINT | given
    return settings.replace(**given)


def with_flags(conversation: Conversation) -> Conversation:
    """Returns a conversation with the typed settings in the place of its own."""
    merged = under_flags(requested_settings(conversation))
    typed = click.get_current_context().meta[_TYPED_SETTINGS][1]
    names = dict.fromkeys((*conversation.settings, *typed, *merged.changed()))
    settings = {name: getattr(merged, name) for name in names if name != "tool_choice"}
    return structs.replace(conversation, settings=settings, tool_choice=merged.tool_choice)


messages_flag = click.option(
    "--messages",
    metavar="FILE",
    help="A conversation: a request, a list of messages, or JSON Lines of those. "
    "FILE:3 is the third.",
)
tools_flag = click.option(
    "--tools", metavar="FILE", help="The tools that the model may call, as a list in JSON."
)
conversation_flags = stack(messages_flag, tools_flag)

prompt_options = stack(
    chat_flag,
    thinking_flag,
    click.option("--system", default="", help="The system prompt."),
    click.option("--template", help="A few-shot template: its name, or a task file."),
    click.option("--shots", type=click.IntRange(0), help="How many of its examples to use."),
    click.option("--special-tokens", is_flag=True, help="Read <|im_end|> and the like as tokens."),
)


def text_argument(value: str) -> str:
    """Returns the text itself, or standard input for `-`, without the line end that `echo` adds."""
    if value != "-":
        check_utf8(value, "The text")
        return value
    return read_text(STDIN, megabytes=8).removesuffix("\n")


def numbers(_: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    """Parses a flag's value such as 0,4,8."""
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
