"""The settings that are set, or with the focus, all of them in groups. Sliders can be dragged."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from textual import events

from lmtui.render.lines import Line, fit, paragraph
from lmtui.ui.widgets.pane import Pane, app_of
from lmtui.ui.write.controls import SettingRow

_VALUE_WIDTH = 5
_HELP_ROWS = 2
_BORDER = 2
_ALWAYS = "temperature"
_SHARE_AT_REST = 6
"""Without the focus, its rows take at most a sixth of the terminal's."""


class SettingsPane(Pane, can_focus=True):
    """Draws the rows of settings, and tracks which is chosen."""

    def __init__(self, key_of: Callable[[str], str]) -> None:
        super().__init__("decoding")
        self._key_of, self._is_whole = key_of, False
        self._rows: Sequence[SettingRow] = ()
        self._chosen = self._top = 0
        self._follows = True
        self._on_screen: list[int | None] = []
        """For each line, the row that it shows."""
        self._dragged: int | None = None

    @property
    def row(self) -> SettingRow:
        return self._rows[self._chosen]

    def show(
        self, rows: Sequence[SettingRow], preset: str, go_to: SettingRow | None = None
    ) -> None:
        """Draws the rows. The choice stays on its row when others come or go."""
        names = [(row.group, row.label) for row in rows]
        wanted = go_to or (self.row if self._rows else rows[0])
        if (wanted.group, wanted.label) in names:
            self._chosen = names.index((wanted.group, wanted.label))
        self._rows, self._chosen = rows, min(self._chosen, len(rows) - 1)
        height = self.size.height
        if self._dragged is None:  # a slider stays under the mouse
            self._is_whole = self.has_focus
        is_whole = self._is_whole
        listed = self._all(max(height - _HELP_ROWS, 1)) if is_whole else self._set()
        self.styles.height = "1fr" if is_whole else len(listed) + _BORDER
        self._on_screen = [each if isinstance(each, int) else None for each in listed]
        lines = [
            self._line(each) if isinstance(each, int) else self._heading(each) for each in listed
        ]
        if is_whole:
            lines += [[]] * (height - _HELP_ROWS - len(lines))
            lines += paragraph(self.row.help, self.size.width, "accent italic")
        unseen = [
            f"{row.label} {fit(row.value, 12).rstrip()}"
            for at, row in enumerate(rows)
            if row.is_changed and at not in self._on_screen
        ]
        also = f"also {', '.join(unseen)}" if unseen else ""
        if len(also) > self.size.width - 2:
            also = f"and {len(unseen)} more changed"
        if not also and not is_whole:
            also = f"{self._key_of('settings')} shows all"
        self.entitle("Settings" if preset in ("none", "custom") else f"Settings: {preset}", also)
        self.paint(lines)

    def on_key(self, event: events.Key) -> None:
        page, whole = max(self.size.height - 4, 1), len(self._rows)
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page}
        if step := (steps | {"home": -whole, "end": whole}).get(event.key):
            event.stop()
            self._chosen, self._follows = max(0, min(self._chosen + step, whole - 1)), True
            self.changed()

    def on_mouse_scroll_down(self) -> None:
        self._scroll(3)

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-3)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        offset = event.get_content_offset(self)
        if offset is None or offset.y >= len(self._on_screen):
            return
        if (at := self._on_screen[offset.y]) is not None:
            self._chosen, self._follows = at, True
            start, length = self._track
            if self.row.slider and start <= offset.x < start + length:
                self._dragged = at
                self.capture_mouse()
                self._drag(event)
            self.changed()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        self._drag(event)

    def on_mouse_up(self) -> None:
        self._dragged = None
        self.release_mouse()
        self.changed()

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2 and not self.row.slider:
            app_of(self).act(self.row.edit)

    @property
    def _track(self) -> tuple[int, int]:
        """The column at which the sliders start, and their length."""
        start = 19 if self.size.width >= 34 else 12
        return start, self.size.width - start - _VALUE_WIDTH

    def _drag(self, event: events.MouseEvent) -> None:
        if self._dragged is not None and (slider := self._rows[self._dragged].slider):
            start, length = self._track
            share = (event.screen_x - self.content_region.x - start) / (length - 1)
            if (value := slider.value_at(share)) != slider.value:
                app_of(self).act(partial(slider.move_to, value))

    def _scroll(self, lines: int) -> None:
        self._top, self._follows = self._top + lines, False
        self.changed()

    def _set(self) -> list[int | str]:
        """Returns the temperature's row and the changed ones, as many as there is room for."""
        rows = self._rows
        shown = [at for at, row in enumerate(rows) if row.is_changed or row.label == _ALWAYS]
        shown.sort(key=lambda at: rows[at].slider is None)
        return [*sorted(shown[: self.app.size.height // _SHARE_AT_REST])]

    def _all(self, height: int) -> list[int | str]:
        """Returns the rows that are scrolled into view, and the headings among them."""
        listed: list[int | str] = []
        for group, members in groupby(enumerate(self._rows), lambda each: each[1].group):
            listed += [group, *(at for at, _ in members)]
        if self._follows:
            y = listed.index(self._chosen)
            self._top = max(min(self._top, y - 1), y - height + 2)
        self._top = max(0, min(self._top, len(listed) - height))
        return listed[self._top : self._top + height]

    def _heading(self, group: str) -> Line:
        return [(f"{group} ", "title"), ("─" * (self.size.width - len(group) - 1), "faint")]

    def _line(self, at: int) -> Line:
        row, (start, length) = self._rows[at], self._track
        is_chosen = at == self._chosen and self.has_focus
        value_role = "accent title" if row.is_changed else "dim"
        name = fit(row.label, start - 1) if row.slider else row.label
        line = [(name, "cursor" if is_chosen else ""), (" ", "")]
        if row.slider:
            done = round(row.slider.share * (length - 1))
            role = "accent" if row.is_changed or is_chosen else "dim"
            room = max(_VALUE_WIDTH, len(row.value) + 1)  # a long value takes the track's end
            track = "━" * done + "●" + "─" * (length - 1 - done)
            track = track[: length + _VALUE_WIDTH - room]
            line += [(track[: done + 1], role), (track[done + 1 :], "faint")]
        else:
            room = self.size.width - len(name) - 1
        return [*line, (fit(row.value, room).rstrip().rjust(room), value_role)]
