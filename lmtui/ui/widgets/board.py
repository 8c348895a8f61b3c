"""Results, on Textual's widgets: lines that scroll and can be selected, and a table."""

from collections.abc import Callable, Sequence

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widget import Widget
from textual.widgets import DataTable

from lmtui.render.display import ClickTarget, Display, Table
from lmtui.render.lines import Cell, Line, flat
from lmtui.ui.widgets.pane import Sheet, app_of, literal, style_of


class Report(Sheet):
    """A sheet with places that a click chooses."""

    _targets: Sequence[ClickTarget] = ()

    def put(self, lines: Sequence[Line], targets: Sequence[ClickTarget] = ()) -> None:
        self._lines, self._targets = list(lines), targets
        self.show(self._lines)

    def on_resize(self) -> None:
        self.show(self._lines)

    def _choose_row(self, x: int, y: int) -> None:
        for target in () if self.text_selection else self._targets:
            if target.row == self.top + y and x in target.columns:
                target.choose()


class Grid(DataTable[Text]):
    BINDINGS = [("home", "scroll_top"), ("end", "scroll_bottom")]
    DEFAULT_CSS = """
    Grid { scrollbar-size: 0 1; }
    Grid:focus { background-tint: transparent; }
    Grid > .datatable--header, Grid:focus > .datatable--header, Grid:ansi > .datatable--header {
        background: $background; background-tint: transparent; color: $text-muted; text-style: none;
    }
    Grid > .datatable--cursor { background: $background; color: $foreground; text-style: none; }
    Grid:focus > .datatable--cursor {
        background: $primary 25%; color: $foreground; text-style: bold;
    }
    Grid:ansi:focus > .datatable--cursor { background: $background; text-style: bold reverse; }
    """

    def __init__(self, id: str) -> None:
        super().__init__(id=id, cursor_type="row", cursor_foreground_priority="renderable")

    def show(self, table: Table) -> None:
        """The cursor and the scrolling stay where they were, unless rows have been taken away."""
        is_fresh = not 0 < self.row_count <= len(table.rows)
        row, top = (table.start, 0.0) if is_fresh else (self.cursor_row, self.scroll_y)
        self.clear(columns=True)
        for title in table.header:
            self.add_column(self._text(title.removeprefix(">"), title))
        self.add_rows(map(self._text, cells, table.header) for cells in table.rows)
        self.scroll_y = self.scroll_target_y = top
        self.move_cursor(row=row)

    def _text(self, cell: Cell, title: str) -> Text:
        text, role = (cell, "") if isinstance(cell, str) else cell
        shown = Text(justify="right" if title.startswith(">") else "left", no_wrap=True, end="")
        return shown.append(flat(text), style_of(role, app_of(self).colours))


class Board(Vertical):
    """A frame around a `Display`. The keys go to its table if it has one, else to its lines."""

    DEFAULT_CSS = """
    Board {
        border: round $border-blurred;
        border-title-color: $foreground;
        border-subtitle-color: $text-muted;
        padding-left: 1;
    }
    Board:focus-within { border: round $border; border-title-color: $border; }
    """

    def __init__(self, name: str) -> None:
        super().__init__(id=f"{name}-board")
        self._head, self._report = Report(f"{name}-head"), Report(name)
        self._head.can_focus = False
        self._grid = Grid(f"{name}-table")
        self._head.display = self._grid.display = False
        self._key: object = None
        self._subject: object = None
        self._titles = ("", "")

    def compose(self) -> ComposeResult:
        yield from (self._head, self._grid, self._report)

    @property
    def row(self) -> int:
        """The table's chosen row."""
        return self._grid.cursor_row

    @property
    def focusable_part(self) -> Widget:
        return self._grid if self._grid.display else self._report

    def entitle(self, title: str, subtitle: str = "") -> None:
        if (title, subtitle) != self._titles:
            self._titles = (title, subtitle)
            self.border_title, self.border_subtitle = literal(title), literal(subtitle)

    def show(self, subject: object, key: object, build: Callable[[int, int], Display]) -> None:
        """`build` gets the room, when `key` has changed. A new subject starts from the top."""
        width, height = self.content_size
        key = (subject, key, width, height, app_of(self).colours)
        if key == self._key or not height:
            return
        if subject != self._subject:
            self._grid.clear()
            self._report.scroll_to(y=0, animate=False, immediate=True)
            self.screen.clear_selection()
        self._subject, self._key = subject, key
        self._lay_out(build(width - 1, height), height)

    def _lay_out(self, shown: Display, height: int) -> None:
        had_focus, table = self.has_focus_within, shown.table
        self._head.display = self._grid.display = table is not None
        self._report.can_focus = table is None
        if table is None:
            self._report.put(shown.lines, shown.targets)
        else:
            self._head.styles.height = above = min(len(shown.lines), height // 2)
            self._grid.styles.height = min(len(table.rows) + 1, height - above)
            self._head.put(shown.lines, shown.targets)
            self._grid.show(table)
            self._report.put(shown.after)
        if had_focus:
            self.screen.set_focus(self.focusable_part)

    def on_resize(self) -> None:
        app_of(self).changed()

    def on_descendant_focus(self) -> None:
        app_of(self).changed()
