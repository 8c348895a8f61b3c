"""A command's prompt: its argument, its files and standard input."""

import fcntl
import functools
import os
import select
import stat
import struct
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import click
from msgspec import structs

from lmtui.cli.options import (
    Command,
    conversation_flags,
    image_flags,
    prompt_options,
    stack,
    text_argument,
)
from lmtui.cli.output import note, reporting, warn
from lmtui.data.conversations import read_conversation, read_tools
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import load_task, with_shots
from lmtui.text.attachments import AttachedFile, end_that_fits, joined, mentions, offer, read_files
from lmtui.text.images import ImageFile, is_image, read_images
from lmtui.text.prompt import Prompt
from lmtui.util.errors import LmtuiError, recorded_warnings

file_flag = click.option(
    "--file",
    "files",
    multiple=True,
    metavar="PATH",
    help="Put this file before the prompt; - is standard input. Repeat it for more.",
)


def prompt_argument(command: Command) -> Command:
    """Adds PROMPT, --messages, --tools, --file, --image and the prompt's options.

    The command gets `prompt`, the text, and `asked`, the keywords of `Model.prompt`. The files,
    the images and the template are read here, so that a mistake shows before the model loads.
    """

    @functools.wraps(command)
    def gathered(prompt: str | None, **values: Any) -> Any:
        files, images, tiles = (values.pop(name) for name in ("files", "images", "tiles"))
        prompt = _or_messages("PROMPT", prompt, values)
        others = [*images, values["messages"], values["tools"]]
        text, attached = _read_parts(prompt, files, others)
        asked = {"files": attached, "images": read_images(images, tiled=tiles)}
        asked |= take_conversation(values) | take_prompt_options(values)
        return command(prompt=text, asked=asked, **values)

    argument = click.argument("prompt", required=False)
    return stack(argument, conversation_flags, file_flag, image_flags, prompt_options)(gathered)


def _or_messages(name: str, text: str | None, values: dict[str, Any]) -> str:
    if text is None and not (values["messages"] or values.get("session")):
        raise click.UsageError(f"Missing argument '{name}'. Give it, or --messages FILE.")
    return text or ""


def take_conversation(values: dict[str, Any]) -> dict[str, Any]:
    """Takes --messages and --tools out of `values`, as keywords of `Model.prompt`."""
    messages, tools = values.pop("messages"), values.pop("tools")
    check_read_once(messages, tools)
    asked: dict[str, Any] = {} if messages is None else {"messages": read_conversation(messages)}
    return asked if tools is None else asked | {"tools": read_tools(tools)}


def text_options(command: Command) -> Command:
    """Adds the prompt's options to a command whose text is raw by default. It gets `asked`."""

    @functools.wraps(command)
    def gathered(**values: Any) -> Any:
        if "text" in values:
            values["text"] = _or_messages("TEXT", values["text"], values)
        asked = take_conversation(values) | take_prompt_options(values)
        return command(asked=asked, **values)

    decorated = stack(conversation_flags, prompt_options)(gathered)
    for option in decorated.__click_params__:  # type: ignore[attr-defined]
        if option.name == "chat":
            option.help = (
                "By default raw, unless --messages, --system, --template or --thinking is given."
            )
    return decorated


def take_prompt_options(values: dict[str, Any]) -> dict[str, Any]:
    """Takes the flags of `prompt_options` out of `values`, as keywords of a `Question`."""
    asked = {name: values.pop(name) for name in ("system", "chat", "special_tokens", "thinking")}
    return asked | {"template": read_template(values.pop("template"), values.pop("shots"))}


def check_read_once(*names: str | None) -> None:
    if names.count("-") > 1:
        raise LmtuiError("Standard input can be read only once. Give - in one place.")


def read_mentioned(
    text: str, files: Sequence[str], images: Sequence[str], tiles: bool
) -> list[AttachedFile]:
    """Reads the images and the files that flags name, and those that a text mentions with @."""
    check_read_once(*files, *images)
    names, pictures = list(files), list(images)
    for name in mentions(text):
        (pictures if is_image(name) else names).append(name)
    shown = read_images(list(dict.fromkeys(pictures)), tiled=tiles)
    texts = read_files(list(dict.fromkeys(names)), len(text))
    return [*(AttachedFile(each.name, image=each) for each in shown), *texts]


def shown_in(asked: dict[str, Any]) -> tuple[ImageFile, ...]:
    """Returns a prompt's images: those of its conversation, then those of --image."""
    messages = asked["messages"].messages if "messages" in asked else ()
    return (*(image for each in messages for image in each.images), *asked["images"])


def show_notes(prompt: Prompt) -> None:
    """Prints a prompt's notes, but for those that were warnings already."""
    for line in prompt.notes:
        if line not in recorded_warnings():
            note(line)


def check_fits(
    prompt: Prompt,
    files: Sequence[AttachedFile],
    render: Callable[[list[AttachedFile]], Prompt],
    model: ModelInfo,
    settings: Settings,
) -> None:
    """Refuses a prompt that its files take past the context, and offers the longest one's end.

    That end leaves room for the answer: `max_tokens`, or a quarter of the context at most.
    """
    if not 0 < model.context < len(prompt.ids) or not any(file.text for file in files):
        return
    longest = max(files, key=lambda file: len(file.text))
    room = model.context - min(settings.max_tokens, model.context // 4)

    def fits(end: AttachedFile) -> bool:
        return len(render([end if file is longest else file for file in files]).ids) <= room

    raise LmtuiError(
        f"With {longest.name}, the prompt has {len(prompt.ids):,} tokens, but the context holds "
        f"{model.context:,}. {offer(end_that_fits(longest, fits))}"
    )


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


def _read_parts(
    prompt: str, files: Sequence[str], others: Sequence[str | None] = ()
) -> tuple[str, list[AttachedFile]]:
    """Reads the text and the files. Standard input must be named, as a loop may own it."""
    check_read_once(prompt, *files, *others)
    paths = [*files, *filter(None, others)]
    if "-" not in (prompt, *paths) and not any(map(_is_standard_input, paths)) and has_piped_text():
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
