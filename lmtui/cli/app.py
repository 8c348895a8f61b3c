"""Opening the app. Mistakes in the flags and files show before the screen is taken."""

import os
import signal
import sys
from typing import TYPE_CHECKING, Any

from msgspec import structs

from lmtui.cli.options import is_typed, text_argument, with_flags
from lmtui.cli.prompting import check_read_once, has_piped_text, read_mentioned, take_prompt_options
from lmtui.cli.resuming import going_on, resumed
from lmtui.data.conversations import read_conversations, read_tools
from lmtui.decoding.presets import presets
from lmtui.decoding.settings import PARAMETERS, Settings
from lmtui.interpret.steering.library import kept
from lmtui.models.options import ModelOptions
from lmtui.sessions.branch import Branch
from lmtui.sessions.journal import Journal
from lmtui.sessions.store import find_session
from lmtui.tasks.building import Question
from lmtui.text.attachments import PIPED, AttachedFile, images_in
from lmtui.text.prompt import Conversation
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
        conversations = _conversations(flags)
        if flags["tools"]:
            asking = structs.replace(asking, tools=read_tools(flags["tools"]))
        is_piped = "-" in _inputs(flags) or any(file.name == PIPED for file in files)
        if images_in(files) or any(m.images for each in conversations for m in each.messages):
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
            options, applied = resumed(session, options, applied)
            if not is_typed("preset", *PARAMETERS):
                settings = (session.last_settings() or settings).replace(seed=None)
            asking = going_on(asking, Branch(session, session.head).question)
    if is_typed("steer"):
        applied = applied.with_steering(kept(options.model, each) for each in applied.steering)
    opening: dict[str, Any] = {
        "write": {
            "settings": settings,
            "asking": asking,
            "journal": journal,
            "files": files,
            **({"conversations": conversations} if conversations else {}),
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


def _files(flags: dict[str, Any]) -> list[AttachedFile]:
    """Reads the first message's files, among them any text that is piped in."""
    names, prompt = list(flags["files"]), flags["prompt"] or ""
    check_read_once(*_inputs(flags))
    if "-" not in _inputs(flags) and sys.stderr.isatty() and has_piped_text():
        names.insert(0, "-")
    return read_mentioned(prompt, names, flags["images"], flags["tiles"])


def _inputs(flags: dict[str, Any]) -> list[str | None]:
    """Returns every value that may be `-`, for standard input."""
    return [flags["prompt"], flags["messages"], flags["tools"], *flags["files"], *flags["images"]]


def _conversations(flags: dict[str, Any]) -> list[Conversation]:
    if not flags["messages"]:
        return []
    if flags["prompt"] or flags["resume"] or flags["session"] or flags["task"]:
        raise LmtuiError(
            "--messages opens a conversation of its own. "
            "Leave out --prompt, --resume, --session and --task."
        )
    return list(map(with_flags, read_conversations(flags["messages"])))


def _take_keys_from_the_terminal() -> None:
    """Makes the terminal that the app draws on its standard input, in place of a pipe."""
    terminal = os.open(os.ttyname(2), os.O_RDWR)
    os.dup2(terminal, 0)
    sys.stdin = sys.__stdin__ = os.fdopen(0)  # type: ignore[misc]
