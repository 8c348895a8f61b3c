"""A command's prompt: its argument, its files and standard input."""

import fcntl
import functools
import os
import select
import stat
import struct
import termios
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
from msgspec import structs

from lmtui.cli.options import Command, image_flags, prompt_options, stack, text_argument
from lmtui.cli.output import reporting, warn
from lmtui.models.options import ModelOptions
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import load_task, with_shots
from lmtui.text.attachments import AttachedFile, joined, read_files
from lmtui.text.images import ImageFile, read_images
from lmtui.util.errors import LmtuiError

file_flag = click.option(
    "--file",
    "files",
    multiple=True,
    metavar="PATH",
    help="Put this file before the prompt; - is standard input. Repeat it for more.",
)


def prompt_argument(command: Command) -> Command:
    """Adds PROMPT, --file, --image and the prompt's options.

    The command gets `prompt`, the text, and `asked`, the keywords of `Model.prompt`. The files,
    the images and the template are read here, so that a mistake shows before the model loads.
    """

    @functools.wraps(command)
    def gathered(prompt: str, **values: Any) -> Any:
        files, images, tiles = (values.pop(name) for name in ("files", "images", "tiles"))
        text, attached = _read_parts(prompt, files)
        shown = read_shown(images, tiles, [prompt, *files])
        asked = {"files": attached, "images": shown, **take_prompt_options(values)}
        return command(prompt=text, asked=asked, **values)

    return stack(click.argument("prompt"), file_flag, image_flags, prompt_options)(gathered)


def text_options(command: Command) -> Command:
    """Adds the prompt's options to a command whose text is raw by default. It gets `asked`."""

    @functools.wraps(command)
    def gathered(**values: Any) -> Any:
        asked = take_prompt_options(values)
        return command(asked=asked, **values)

    decorated = prompt_options(gathered)
    for option in decorated.__click_params__:  # type: ignore[attr-defined]
        if option.name == "chat":
            option.help = "By default raw, unless --system, --template or --thinking is given."
    return decorated


def take_prompt_options(values: dict[str, Any]) -> dict[str, Any]:
    """Takes the flags of `prompt_options` out of `values`, as keywords of a `Question`."""
    asked = {name: values.pop(name) for name in ("system", "chat", "special_tokens", "thinking")}
    return asked | {"template": read_template(values.pop("template"), values.pop("shots"))}


def read_shown(images: Sequence[str], tiles: bool, others: Sequence[str]) -> tuple[ImageFile, ...]:
    """Reads the images. `others` are the prompt and the files, which may name `-` too."""
    if "-" in images and [*images, *others].count("-") > 1:
        raise LmtuiError("Standard input can be read only once. Give - in one place.")
    return read_images(images, tiled=tiles)


def for_images(options: ModelOptions, images: Sequence[ImageFile]) -> ModelOptions:
    """Turns vision on if there are images. Refuses a model that has none, before it loads."""
    if not images:
        return options
    from lmtui.backends.loading import check_takes_images

    with reporting() as report:
        check_takes_images(options, report)
    return structs.replace(options, vision=True)


def read_template(template: str | None, shots: int | None) -> Task | None:
    if shots is not None and not template:
        raise LmtuiError("--shots counts a template's examples. Name one with --template.")
    return with_shots(load_task(template), shots) if template else None


def read_prompt(prompt: str, files: Sequence[str]) -> str:
    text, read = _read_parts(prompt, files)
    return joined(read, text)


def _read_parts(prompt: str, files: Sequence[str]) -> tuple[str, list[AttachedFile]]:
    """Reads the text and the files. Standard input must be named, as a loop may own it."""
    named = [prompt, *files].count("-")
    if named > 1:
        raise LmtuiError("Standard input can be read only once. Give - in one place.")
    if not named and not any(map(_is_standard_input, files)) and has_piped_text():
        warn("Text on standard input was not read. To put it in the prompt, add --file -")
    text = text_argument(prompt)
    return text, read_files(files, len(text))


def _is_standard_input(file: str) -> bool:
    """Tells whether a file is standard input under another name, such as /dev/stdin."""
    with suppress(OSError, ValueError):
        return os.path.samestat(os.stat(file), os.fstat(0))  # noqa: PTH116
    return False


def has_piped_text() -> bool:
    """Tells whether text is piped in, without taking a byte of it or waiting."""
    with suppress(OSError):
        status = os.fstat(0)
        if stat.S_ISREG(status.st_mode):
            return os.lseek(0, 0, os.SEEK_CUR) < status.st_size
        if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            if not select.select([0], [], [], 0)[0]:
                return stat.S_ISFIFO(status.st_mode)  # its writer may only be slow
            (waiting,) = struct.unpack("i", fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
            return bool(waiting)
    return False
