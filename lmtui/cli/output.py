"""Results on standard output; progress and warnings on standard error."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from rich.console import Console, RenderableType
from rich.text import Text

from lmtui.models.options import ModelOptions
from lmtui.render.lines import Line, flat
from lmtui.render.scale import LEVELS
from lmtui.text.visible import prose
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress

if TYPE_CHECKING:
    import rich.progress
    from rich.table import Table

    from lmtui.api.model import Model

STYLES = {
    **{"dim": "dim", "title": "bold", "accent": "cyan", "bar": "cyan", "tile": "underline"},
    **{"good": "green", "warn": "yellow", "bad": "red", "cursor": "reverse"},
    **{name: name for name in ("reverse", "underline", "strike")},
    **{"heat2": "yellow", "heat3": "red", "heat4": "red underline"},
    **{f"solid{level}": "cyan" for level in range(LEVELS + 1)},
    **{f"minus{level}": "bold red" for level in range(LEVELS // 2, LEVELS + 1)},
    **{f"scale{level}": "bold cyan" for level in range(LEVELS // 2, LEVELS + 1)},
    **{
        f"series{n}": name
        for n, name in enumerate(("cyan", "yellow", "magenta", "green", "red", "blue"))
    },
}


@contextmanager
def printing() -> Iterator[None]:
    """Turns a failed write to standard output into an error. Click ends a broken pipe quietly."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        discard_output()
        cause = "It is closed" if error.errno == errno.EBADF else error.strerror
        raise LmtuiError(f"Could not write to standard output: {cause}.") from None


def discard_output() -> None:
    """Drops what is left in the buffer, which would fail again when Python exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def then_saving(output: Path | None, save: Callable[[Path], None]) -> Iterator[None]:
    """Saves a result after the block has printed it, so that either may fail alone."""
    try:
        yield
    finally:
        if output:
            save(output)


def show(*parts: RenderableType, end: str = "\n") -> None:
    """Prints each part. A plain string is never read as markup, and is not wrapped."""
    console = Console(markup=False, emoji=False, highlight=False)
    for part in parts:
        is_text = isinstance(part, str | Text)
        with printing():
            console.print(
                prose(part) if isinstance(part, str) else part, end=end, soft_wrap=is_text
            )


def width() -> int:
    return Console().width


def show_lines(*blocks: list[Line]) -> None:
    """Prints blocks of lines, with an empty line between them."""
    lines: list[Line] = []
    for block in filter(None, blocks):
        if lines:
            lines.append([])
        lines += block
    for line in lines:
        text = Text.assemble(*((flat(part), _style_of(role)) for part, role in line))
        text.rstrip()
        show(text)


def _style_of(role: str) -> str:
    if role.startswith("#"):  # a picture's own colours
        return role.replace("/", " on ")
    return " ".join(STYLES[name] for name in role.split() if name in STYLES)


def note_kept(id: str) -> None:
    """Says how to find a result in the history, if it is there."""
    if id:
        note(f"Kept as {id}: `lmtui results show {id}` shows it again.")


def show_json(value: Any) -> None:
    show_bytes(msgspec.json.encode(value) + b"\n")


def show_bytes(data: bytes) -> None:
    with printing():
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def note(message: str) -> None:
    _tell(Text(prose(message), "dim"))


def warn(message: str) -> None:
    _tell(Text(f"lmtui: {prose(message)}", STYLES["warn"]))


def _tell(text: Text) -> None:
    """Prints on standard error, and goes on if that is full."""
    with suppress(OSError):
        Console(stderr=True).print(text, soft_wrap=True)


def table(*columns: str) -> "Table":
    """Makes a table. A column whose title starts with > is aligned right."""
    from rich.table import Table

    result = Table(box=None, header_style="dim", pad_edge=False)
    for title in columns:
        justify: Any = "right" if title.startswith(">") else "left"
        result.add_column(Text(prose(title.removeprefix(">"))), justify=justify, overflow="fold")
    return result


def add_row(target: "Table", *cells: object) -> None:
    target.add_row(*(cell if isinstance(cell, Text) else Text(prose(str(cell))) for cell in cells))


class Reporter:
    """A progress bar on a terminal; elsewhere, one line for each stage."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._bar: rich.progress.Progress | None = None
        self._label = ""

    def __call__(self, progress: Progress) -> None:
        if not (label := prose(progress.label)):
            return
        if not self._console.is_terminal:
            if label != self._label and progress.total and progress.unit != "tokens":
                note(f"{label} ({progress.size})")
                self._label = label
            return
        if self._bar is None:
            from rich import progress as rich_progress  # late, since the app never needs it

            self._bar = rich_progress.Progress(
                rich_progress.TextColumn("{task.description}", markup=False),
                rich_progress.BarColumn(20),
                rich_progress.TextColumn("{task.fields[amount]}"),
                console=self._console,
                transient=True,
                redirect_stdout=False,
            )
            self._bar.start()
        if label != self._label or not self._bar.task_ids:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(label, total=progress.total or None, amount="")
        self._label = label
        self._bar.update(self._bar.task_ids[0], completed=progress.done, amount=progress.amount)

    def clear(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


@contextmanager
def reporting() -> Iterator[Reporter]:
    reporter = Reporter()
    try:
        yield reporter
    finally:
        reporter.clear()


@contextmanager
def opened(options: ModelOptions) -> Iterator[tuple["Model", Reporter]]:
    from lmtui.api.model import Model

    with reporting() as reporter, Model(options, reporter) as model:
        yield model, reporter
