"""Opening the app. Mistakes in the flags and files show before the screen is taken."""

import os
import signal
import sys
from typing import TYPE_CHECKING, Any

import click
from msgspec import structs

from lmtui.cli.options import text_argument
from lmtui.cli.prompting import has_piped_text, read_shown, take_prompt_options
from lmtui.decoding.presets import presets
from lmtui.decoding.settings import PARAMETERS, Settings
from lmtui.interpret.steering.library import kept
from lmtui.models.options import QUANTS, ModelInfo, ModelOptions
from lmtui.sessions.branch import Branch
from lmtui.sessions.journal import Journal
from lmtui.sessions.records import Turn
from lmtui.sessions.store import find_session
from lmtui.tasks.building import Question
from lmtui.text.attachments import PIPED, AttachedFile, images_in, mentions, read_files
from lmtui.text.images import is_image
from lmtui.util.config import read_config
from lmtui.util.errors import LmtuiError, showing_warnings

if TYPE_CHECKING:
    from lmtui.ui.app import Launch


def open_app(options: ModelOptions, settings: Settings, **flags: Any) -> None:
    launch = _launch(options, settings, flags)
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        raise LmtuiError(
            "The app needs a terminal (with ssh, add -t). Without one, use a command such as "
            "`lmtui generate`; `lmtui --help` lists them."
        )
    from lmtui.ui.app import Lmtui

    app = Lmtui(launch)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # asyncio replaces no other handler
        signal.signal(signal.SIGINT, signal.default_int_handler)
    app.run()
    sys.exit(app.return_code)


def _launch(options: ModelOptions, settings: Settings, flags: dict[str, Any]) -> "Launch":
    from lmtui.ui.actions import Tab
    from lmtui.ui.app import Launch
    from lmtui.ui.keymap import check_keymap
    from lmtui.ui.themes import load_theme

    warnings: list[str] = []  # the app's screen would hide them
    with showing_warnings(warnings.append):
        options.check_backend()
        presets()
        check_keymap(keys := read_config().keys)
        theme = load_theme(flags["theme"]) if flags["theme"] else None
        files, journal = _files(flags), None
        asking = Question(text=text_argument(flags["prompt"] or ""), **take_prompt_options(flags))
        is_piped = flags["prompt"] == "-" or any(file.name == PIPED for file in files)
        if images_in(files):
            options = structs.replace(options, vision=True)
        if is_piped and sys.stderr.isatty():
            _take_keys_from_the_terminal()
        task = None
        if flags["task"]:
            from lmtui.ui.fewshot.document import task_to_open

            task = task_to_open(flags["task"])
    applied = flags["intervention"]
    if flags["resume"] or flags["session"]:
        journal = Journal.open(find_session(flags["session"] or "last"))
        if (session := journal.session).head:
            options = _as_it_was(options, session.models[session.nodes[session.head].model])
            if not _is_typed("preset", *PARAMETERS):
                settings = (session.last_settings() or settings).replace(seed=None)
            if not _is_typed("steer", "ablate"):
                applied = session.last_intervention()
            asking = _going_on(asking, Branch(session, session.head).question)
    if _is_typed("steer"):
        applied = applied.with_steering(kept(options.model, each) for each in applied.steering)
    opening: dict[str, Any] = {
        "write": {
            "settings": settings,
            "asking": asking,
            "journal": journal,
            "files": files,
            "tiled": flags["tiles"],
        },
        "fewshot": {"task": task},
    }
    return Launch(
        options,
        opening,
        screen=Tab.FEWSHOT if task else Tab.WRITE,
        theme=theme,
        keys=keys,
        link=flags["link"],
        ascii=flags["ascii"] or sys.stderr.encoding != "utf-8",
        idle_minutes=30 if flags["idle_minutes"] is None else flags["idle_minutes"],
        warnings=warnings,
        intervention=applied,
    )


def _going_on(asking: Question, last: Turn) -> Question:
    """Keeps a reopened session's system prompt and switches, unless flags set them."""
    chat = False if asking.chat is None and not last.chat else asking.chat
    thinking = last.thinking_switch if asking.thinking is None else asking.thinking
    return structs.replace(
        asking, system=asking.system or last.system, chat=chat, thinking=thinking
    )


def _files(flags: dict[str, Any]) -> list[AttachedFile]:
    """Reads the first message's files, among them any text that is piped in."""
    names, prompt = list(flags["files"]), flags["prompt"] or ""
    if [prompt, *names].count("-") > 1:
        raise LmtuiError("Standard input can be read only once. Give - in one place.")
    if "-" not in (prompt, *names) and sys.stderr.isatty() and has_piped_text():
        names.insert(0, "-")
    pictures = list(flags["images"])
    for name in mentions(prompt):
        (pictures if is_image(name) else names).append(name)
    images = read_shown(list(dict.fromkeys(pictures)), flags["tiles"], [prompt, *names])
    texts = read_files(list(dict.fromkeys(names)), len(prompt))
    return [*(AttachedFile(each.name, image=each) for each in images), *texts]


def _take_keys_from_the_terminal() -> None:
    """Makes the terminal that the app draws on its standard input, in place of a pipe."""
    terminal = os.open(os.ttyname(2), os.O_RDWR)
    os.dup2(terminal, 0)
    sys.stdin = sys.__stdin__ = os.fdopen(0)  # type: ignore[misc]


def _as_it_was(options: ModelOptions, model: ModelInfo) -> ModelOptions:
    """Returns the options of a session's own model, unless the command line names another."""
    if model.capabilities.is_remote or (_is_typed("model") and options.model != model.name):
        return options
    # Flags such as --trust-remote-code were given for the session's model, not the default one.
    options = structs.replace(options, model=model.name).as_loaded(model)
    if _is_typed("model", "backend", "quant", "device", "url"):
        return options
    quant = model.precision if model.precision in QUANTS else None
    return structs.replace(options.on(model.backend), quant=quant)


def _is_typed(*flags: str) -> bool:
    sources = map(click.get_current_context().get_parameter_source, flags)
    return click.core.ParameterSource.COMMANDLINE in sources
