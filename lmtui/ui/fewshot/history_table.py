"""The list of kept experiments."""

from collections.abc import Callable, Sequence

from rich.text import Text
from textual.widgets import DataTable

from lmtui.fewshot.store import Entry
from lmtui.ui.widgets.pane import literal
from lmtui.views.experiments import ENTRY_COLUMNS, entry_cells
from lmtui.views.lines import fit

_NAMES = ("task", "models")
"""The columns that share the room which the others leave."""
_OTHERS = 52


class HistoryTable(DataTable[Text]):
    DEFAULT_CSS = """
    HistoryTable {
        width: 1fr;
        height: 1fr;
        max-height: 100%;
        border: round $border-blurred;
        border-title-color: $foreground;
        background: $background;
        scrollbar-size-vertical: 1;
        &:focus {
            border: round $border;
            border-title-color: $border;
            background-tint: transparent;
        }
        & > .datatable--header, &:focus > .datatable--header {
            background: $background;
            background-tint: transparent;
            color: $text-muted;
            text-style: none;
        }
        & > .datatable--cursor, &:focus > .datatable--cursor {
            background: $background;
            color: $primary;
            text-style: reverse;
        }
    }
    """

    def __init__(self, id: str, on_pick: Callable[[], None]) -> None:
        super().__init__(id=id, cursor_type="row")
        self._picked = on_pick
        self._entries: Sequence[Entry] = []
        self._room = 0

    @property
    def chosen(self) -> str | None:
        return self._entries[self.cursor_row].id if self._entries else None

    def show(self, entries: Sequence[Entry], if_empty: str) -> None:
        room = max((self.app.size.width - _OTHERS - 2 * len(_NAMES)) // len(_NAMES), 6)
        if (entries, room) == (self._entries, self._room):
            return
        ids, row = [entry.id for entry in entries], self.cursor_row
        if self.chosen in ids:
            row = ids.index(self.chosen)
        self._entries, self._room = entries, room
        self.border_title = literal("Every experiment" if entries else if_empty)
        self.clear(columns=True)
        self.add_columns(*self._row([title.removeprefix(">") for title in ENTRY_COLUMNS]))
        self.add_rows(self._row(entry_cells(entry)) for entry in entries)
        self.move_cursor(row=row)

    def on_data_table_row_selected(self) -> None:
        self._picked()

    def _row(self, cells: Sequence[str]) -> list[Text]:
        row = []
        for title, cell in zip(ENTRY_COLUMNS, cells, strict=True):
            text = fit(cell, self._room if title in _NAMES else _OTHERS).rstrip()
            row.append(Text(text, justify="right" if title.startswith(">") else "left"))
        return row
