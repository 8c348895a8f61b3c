"""The flags that choose a model and its backend."""

import functools
from typing import Any

import click
from click.core import ParameterSource
from msgspec import structs

from lmtui.cli.configured import Command, Decorator, configured, one_of, stack
from lmtui.models.options import (
    BACKENDS,
    DEFAULT_MODEL,
    DEFAULT_QUANT,
    DTYPES,
    QUANTS,
    ModelOptions,
)
from lmtui.remote.keys import bind_bare_key

MODEL_FLAGS = {
    "model": configured(
        "model", "-m", help=f"Hub id, folder, GGUF file or owner/repo:QUANT [{DEFAULT_MODEL}]"
    ),
    "adapter": click.option(
        "--adapter", metavar="FOLDER", help="A PEFT LoRA: a folder or a Hub id."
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
