"""The dialog in which the user says which column of a data file is what."""

from collections.abc import Sequence
from enum import StrEnum

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.coordinate import Coordinate
from textual.widgets import DataTable, Static

from lmtui.data.roles import Roles
from lmtui.render.lines import Line, fit, paragraph
from lmtui.tasks.choices import choice_fields
from lmtui.tasks.starter import DataFile, how_scored, shown_inputs
from lmtui.tasks.task import Task
from lmtui.text.figures import count
from lmtui.ui.dialogs import Dialog
from lmtui.ui.widgets.pane import app_of, text_of
from lmtui.util.errors import LmtuiError

_NAME_WIDTH = 24
_PREVIEW_LINES = 8


class Role(StrEnum):
    INPUT = "input"
    ANSWER = "answer"
    OPTION = "option"
    UNUSED = "left out"


_KEYS = {"i": Role.INPUT, "a": Role.ANSWER, "o": Role.OPTION, "x": Role.UNUSED}
_STYLES = {Role.INPUT: "", Role.ANSWER: "accent", Role.OPTION: "good", Role.UNUSED: "dim"}


class ColumnsDialog(Dialog):
    """Its result is the task that the roles give."""

    DEFAULT_CSS = """
    #columns { height: auto; }
    #columns DataTable {
        height: auto;
        background: $background;
        overflow-x: hidden;
        scrollbar-size-vertical: 1;
        & > .datatable--header { background: $background; color: $text-muted; text-style: none; }
        & > .datatable--cursor { background: $background; color: $primary; text-style: reverse; }
    }
    #columns Static { margin-top: 1; }
    """

    def __init__(self, name: str, data: DataFile, start: Task | None) -> None:
        super().__init__()
        self._heading, self._data = f"{name}: {count(len(data.rows), 'row')}", data
        self._names = list(dict.fromkeys([*data.columns, *(start.pattern_fields if start else ())]))
        self._roles = {name: _role_in(start, name) for name in self._names}
        self._table = DataTable[Text](cursor_type="row")
        self._table.can_focus = False
        self._preview = Static()
        self._result, self._problem = start, "Which column is the answer? Choose it, and press a."
        self._drawn: object = None

    @property
    def own_keys(self) -> Sequence[str]:
        return list(_KEYS)

    def compose(self) -> ComposeResult:
        keys = "i input  a answer  o option  x leave out  enter open  esc cancel"
        with self.frame(self._heading, keys, "columns"):
            yield from (self._table, self._preview)

    def on_mount(self) -> None:
        self._table.add_column("column")
        self._table.add_column("used as", width=len(Role.UNUSED))
        self._table.add_column("in the first row")
        for name in self._names:
            cells = (fit(name, _NAME_WIDTH), "", fit(self._data.rows[0].get(name, ""), 100))
            self._table.add_row(*(Text(cell.rstrip()) for cell in cells))
        self.draw()

    def on_key(self, event: events.Key) -> None:
        row = self._table.cursor_row
        if event.key in _KEYS:
            self._assign(self._names[row], _KEYS[event.key])
        elif event.key in ("up", "down"):
            self._table.move_cursor(row=max(row + (1 if event.key == "down" else -1), 0))
        elif event.key == "enter" and self._result:
            self.action_leave(self._result)
        app_of(self).changed()

    def draw(self) -> None:
        if self._drawn == (state := (self.app.size, *self._roles.values())):
            return
        self._drawn, theme = state, app_of(self).colours
        self.fit_to(self.room)
        for row, role in enumerate(self._roles.values()):
            cell = text_of([[(role, _STYLES[role])]], theme)
            self._table.update_cell_at(Coordinate(row, 1), cell)
        lines = self._preview_lines()
        self._table.styles.max_height = max(self.app.size.height - len(lines) - 4, 4)
        self._preview.update(text_of(lines, theme))

    def _assign(self, name: str, role: Role) -> None:
        if role is Role.ANSWER:
            self._roles |= dict.fromkeys(self._having(role), Role.UNUSED)
        self._roles[name] = role
        try:
            self._result = self._guess()
        except LmtuiError as error:
            self._result, self._problem = None, str(error)

    def _having(self, role: Role) -> tuple[str, ...]:
        return tuple(name for name in self._names if self._roles[name] is role)

    def _guess(self) -> Task:
        answers, inputs, options = map(self._having, (Role.ANSWER, Role.INPUT, Role.OPTION))
        if not answers:
            raise LmtuiError("Which column is the answer? Choose it, and press a.")
        if not inputs:
            raise LmtuiError("Which column is the input? Choose it, and press i.")
        return self._data.guess(Roles(answer=answers[0], inputs=inputs, choices=options))

    def _preview_lines(self) -> list[Line]:
        if (task := self._result) is None:
            return paragraph(self._problem, self.room, "warn")[:_PREVIEW_LINES]
        try:
            row = self._data.first_row(task)
        except LmtuiError as error:
            return paragraph(str(error), self.room, "warn")[:_PREVIEW_LINES]
        *earlier, last = task.query(row).split("\n")
        lines: list[Line] = [[("The first prompt, with its right answer:", "dim")]]
        lines += [[(fit(line, self.room), "")] for line in earlier[: _PREVIEW_LINES - 3]]
        last = fit(last, self.room // 2).rstrip() + task.gap
        lines.append([(last, ""), (fit(task.word(row), self.room - len(last)), "accent")])
        return [*lines, [(fit(f"The answer is {how_scored(task)}.", self.room), "dim")]]


def _role_in(task: Task | None, name: str) -> Role:
    if task is None or name in shown_inputs(task):
        return Role.INPUT
    if name == task.answer_key:
        return Role.ANSWER
    return Role.OPTION if name in choice_fields(task.choices) else Role.UNUSED
