"""The dialog in which a task's derived fields are typed, above the values that they give."""

from collections.abc import Callable
from pathlib import Path

from textual.app import ComposeResult
from textual.widgets import Static

from lmtui.data.fields import untrimmed
from lmtui.data.reading import Table
from lmtui.render.lines import Line, fit, paragraph
from lmtui.tasks.derived import DerivedFields
from lmtui.tasks.task import Task, as_fields
from lmtui.tasks.task_file import source_rows
from lmtui.ui.dialogs import Dialog
from lmtui.ui.widgets.field import Field
from lmtui.ui.widgets.pane import app_of, text_of
from lmtui.util.errors import LmtuiError

_TRIED = 20
"""How many rows each key press is tried on."""
_NAME_WIDTH = 18
_FRAME_LINES = 5
_ADVICE = "One on each line, as in: last = text.split()[-1]"


class FieldsDialog(Dialog):
    """Enter calls `apply` with the fields. If that raises, the dialog stays, and shows why."""

    CLOSES_ON_A_CLICK_OUTSIDE = False  # that would lose the text

    def __init__(self, task: Task, place: int, apply: Callable[[dict[str, str]], None]) -> None:
        super().__init__()
        self._apply, self._first_text = apply, _as_text(task.fields)
        self._rows = _rows(task, place)
        self._field, self._preview = Field(self._submit, self._typed), Static(id="hint")
        self._values: dict[str, str] = {}
        self._problem = ""
        self._drawn: object = None

    def compose(self) -> ComposeResult:
        with self.frame("Derived fields", "enter done  ^j new line  esc cancel", "editor"):
            yield from (self._field, self._preview)

    def on_mount(self) -> None:
        self._field.hint("", _ADVICE)
        self._field.put(self._first_text)
        self._typed(self._first_text)

    def draw(self) -> None:
        height = max(self.app.size.height - self._field.size.height - _FRAME_LINES, 1)
        if self._drawn != (state := (self.room, height, self._values, self._problem)):
            self._drawn = state
            self.fit_to(self.room)
            self._preview.update(text_of(self._lines()[:height], app_of(self).colours))

    def _typed(self, text: str) -> None:
        """Derives the fields. While a line is half typed, the last values stay in view."""
        try:
            fields = _parse(text)
            rows = DerivedFields(fields).added_to(self._rows, fields)
            self._values = {name: untrimmed(row[name]) for _, row in rows[:1] for name in fields}
            self._problem = ""
        except LmtuiError as error:
            self._problem = str(error)
        app_of(self).changed()

    def _submit(self, text: str) -> None:
        try:
            self._apply(_parse(text))
        except LmtuiError as error:
            self._problem = str(error)
            app_of(self).changed()
        else:
            self.action_leave(text)

    def _lines(self) -> list[Line]:
        lines = paragraph(f"! {self._problem}", self.room, "warn")[:3] if self._problem else []
        if not self._rows:
            return lines + paragraph("This task has no rows to try them on.", self.room)
        where, row = self._rows[0]
        columns = {name: value for name, value in row.items() if name not in self._values}
        size = min(max(map(len, [*row, *self._values])), _NAME_WIDTH) + 2

        def line(name: str, value: str, role: str) -> Line:
            shown = f'"{value}"' if value != value.strip() or not value else value
            return [(fit(name, size), role), (_ends(shown, self.room - size), role)]

        role = "dim" if self._problem else "accent"
        lines += [line(name, value, role) for name, value in self._values.items()]
        lines.append([(fit(f"from the columns of {where}", self.room), "dim")])
        return lines + [line(name, value, "") for name, value in columns.items()]


def _rows(task: Task, place: int) -> Table:
    """Returns a few rows as the data has them, from the one at `place`; or else the shots."""
    if not task.test:
        return [(f"shot {at}", row) for at, row in enumerate(task.examples[:_TRIED], 1)]
    rows = source_rows(Path(task.test), task)
    return [*rows[place : place + _TRIED], *rows[: min(place, _TRIED)]][:_TRIED]


def _ends(text: str, width: int) -> str:
    """Fits a value by leaving out its middle, since an expression often works on its end."""
    half = (width - 1) // 2
    return fit(text if len(text) <= width else f"{text[:half]}…{text[-half:]}", width)


def _as_text(fields: dict[str, str]) -> str:
    return "\n".join(f"{name} = {source}".replace("\n", "\n ") for name, source in fields.items())


def _parse(text: str) -> dict[str, str]:
    """Reads name = expression from each line. An indented line continues the one above."""
    pairs = []
    for entry in filter(str.strip, text.strip().replace("\n ", "\0").split("\n")):
        name, sign, source = entry.replace("\0", "\n").partition("=")
        if not sign:
            raise LmtuiError(f"A field needs a name, = and an expression. {_ADVICE}")
        pairs.append((name.strip(), source.strip()))
    return as_fields(pairs)
