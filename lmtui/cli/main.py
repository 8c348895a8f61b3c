"""The `lmtui` command. Alone, it opens the app."""

import atexit
import gc
import os
import signal
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

import click

from lmtui.cli import options as flags
from lmtui.cli.help import format_flags
from lmtui.util import process
from lmtui.util.errors import (
    LmtuiError,
    check_utf8,
    recording_warnings,
    shortened,
    showing_warnings,
)
from lmtui.util.storage import protect_own_folders

_LARGEST_NUMBER = 2**63 - 1
COMMANDS = {
    "next": "writing:next_token",
    "generate": "writing:generate",
    "ask": "ask:ask",
    "replay": "replaying:replay",
    "serve": "serving:serve",
    "attribute": "explaining:attribute",
    "confidence": "explaining:confidence",
    "eval": "experiments:evaluate",
    "study": "study:study",
    "harness": "harness:harness",
    "vector": "steering:vector",
    "optimize": "optimizing:optimize",
    "results": "results:results",
    "task-vector": "steering:task_vector",
    "pretrain": "pretraining:pretrain",
    "tune": "tuning:tune",
    "gains": "tuning:gains",
    "score": "scoring:score",
    "compare": "scoring:compare",
    "tokens": "inspecting:tokens",
    "similar": "inspecting:similar",
    "attention": "inspecting:attention",
    "lens": "inspecting:lens",
    "heads": "inspecting:heads",
    "patch": "inspecting:patch",
    "fill": "inspecting:fill",
    "classify": "inspecting:classify",
    "model": "inspecting:model",
    "sessions": "sessions:sessions",
    "export": "sessions:export",
    "convert": "files:convert",
    "cache": "files:cache",
    "bench": "machine:bench",
    "doctor": "doctor:doctor",
    "install-llama": "doctor:install_llama",
    "config": "machine:config",
    "completion": "machine:completion",
}


def _with_bounded_numbers(command: click.Command) -> click.Command:
    """Limits a command's whole numbers to the 64 bits that the engines and our files hold."""
    for parameter in command.params:
        if isinstance(parameter.type, click.types.IntParamType) and parameter.callback is None:
            parameter.callback = _check_size
    return command


def _check_size(context: click.Context, parameter: click.Parameter, number: Any) -> Any:
    if isinstance(number, int) and abs(number) > _LARGEST_NUMBER:
        raise click.BadParameter(
            f"{shortened(str(number))} is too large. The limit is {_LARGEST_NUMBER:,}."
        )
    return number


class _Commands(click.Group):
    """Imports a command only when it is the one that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"lmtui.cli.{module}"), name)
        if not isinstance(command, click.Group):
            command.format_options = partial(format_flags, command)  # type: ignore[method-assign]
        return _with_bounded_numbers(command)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        # Options before the command's name would otherwise be dropped without a word.
        typed = click.core.ParameterSource.COMMANDLINE
        early = [each for each in self.params if ctx.get_parameter_source(each.name or "") is typed]
        if early and args[0] in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(
                f"Put {early[0].opts[-1]} after the command: lmtui {args[0]} {early[0].opts[-1]} …"
            )
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        format_flags(self, ctx, formatter)


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="lmtui", prog_name="lmtui")
@click.option("--prompt", help="Send this text at once.")
@click.option(
    "--file",
    "files",
    multiple=True,
    metavar="PATH",
    help="Attach this file to the first message; - is standard input. Repeat it for more.",
)
@flags.image_flags
@flags.conversation_flags
@click.option("--resume", is_flag=True, help="Reopen the last session.")
@click.option("--session", help="Reopen this session: its id, or its file.")
@click.option("--task", help="Open this task file or data file in the Few-shot screen.")
@flags.configured("theme", help="The colours: dark, light, or another from the palette.")
@flags.configured(
    "link", **flags.one_of("auto", "local", "ssh", "slow"), help="How often to paint."
)
@flags.configured("ascii", is_flag=True, help="Draw with ASCII characters only.")
@flags.configured(
    "idle_minutes", type=click.FloatRange(0), help="Free an idle GPU then; 0 is never."
)
@flags.model_options()
@flags.intervention_options
@flags.prompt_options
@flags.settings_options
def lmtui(**values: Any) -> None:
    """Chat with a language model and watch it think. With no command, this opens the app."""
    if click.get_current_context().invoked_subcommand is None:
        from lmtui.cli.app import open_app

        open_app(**values)


def main() -> None:
    process.claim()
    gc.set_threshold(100_000)  # modules and tokens are many, and none of them is garbage
    atexit.register(gc.freeze)  # the last collection takes a second once PyTorch is loaded
    _stand_in_for_closed_streams()
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        _check_encoding()
        protect_own_folders()
        with showing_warnings(_warn), recording_warnings([]), _ending_on_signals():
            status = _run()
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        status = 2
    except LmtuiError as error:
        _warn(str(error))
        status = 2
    except click.Abort:
        status = 128 + signal.SIGINT
    _flush_standard_error()
    sys.exit(status)


class _Interrupted(KeyboardInterrupt):
    """Ctrl+C. Unlike its base, it can have a weak reference."""


class _Terminated(SystemExit):
    """SIGTERM or SIGHUP."""


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    """Makes Ctrl+C, SIGTERM and SIGHUP unwind the command, so that no partial file is left.

    Python drops an exception that is raised in a finalizer, or in a callback from C such as
    llama.cpp's log. So if a signal's exception is freed before it gets here, the signal is sent
    again. One that the parent had us ignore, as `nohup` does, stays ignored.
    """
    received: list[int] = []
    undo = ExitStack()

    def send_again(number: int) -> None:
        timer = threading.Timer(0.02, signal.pthread_kill, (threading.main_thread().ident, number))
        undo.callback(timer.cancel)
        timer.start()  # at once, it would be raised in this finalizer

    def exception_for(number: int) -> BaseException:
        received.append(number)
        error = _Interrupted() if number == signal.SIGINT else _Terminated(128 + number)
        undo.callback(weakref.finalize(error, send_again, number).detach)
        return error

    def handle(number: int, _: object) -> None:
        raise exception_for(number)  # a variable would keep it alive, through its traceback

    def on_dropped(dropped: Any) -> None:
        if not isinstance(dropped.exc_value, _Interrupted | _Terminated):
            usual_hook(dropped)

    with undo:
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(ending) is not signal.SIG_IGN:
                undo.callback(signal.signal, ending, signal.signal(ending, handle))
        usual_hook, sys.unraisablehook = sys.unraisablehook, on_dropped
        undo.callback(setattr, sys, "unraisablehook", usual_hook)
        yield
    if received:
        sys.exit(128 + received[0])


def _run() -> Any:
    try:
        return _with_bounded_numbers(lmtui)(prog_name="lmtui", standalone_mode=False)
    except OSError as error:
        from lmtui.cli.output import printing

        if error.filename:
            where = shortened(str(error.filename))
            raise LmtuiError(f"Could not use {where}: {error.strerror}.") from None
        with printing():  # if it was click's own output that failed, so does this
            print(flush=True)
        raise


def _warn(message: str) -> None:
    from lmtui.cli.output import warn  # Rich would slow down the app's start

    warn(message)


def _check_encoding() -> None:
    for number, argument in enumerate(sys.argv[1:], 1):
        check_utf8(argument, f"Argument {number}")
    for name, value in os.environ.items():
        if name.startswith("LMTUI_") and name != "LMTUI_API_KEY":  # a message quotes the value
            check_utf8(value, name)


def _stand_in_for_closed_streams() -> None:
    """Opens a stand-in for each closed stream, or the next file opened would take its place.

    The stand-in for standard output refuses writes, as the closed one would.
    """
    if sys.stdin is None:
        os.open(os.devnull, os.O_RDONLY)
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


def _flush_standard_error() -> None:
    """Flushes it now, since a failure of Python's own last flush replaces the exit status."""
    try:
        sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
