"""A list of lines to choose from. The focus stays in the field that drives it."""

from collections.abc import Callable, Sequence

from rich.text import Text
from textual.widgets import OptionList

from lmtui.render.lines import Line, flat
from lmtui.ui.widgets.pane import app_of, style_of

_LONGEST_SPAN = 300


class ChoiceList(OptionList, can_focus=False):
    def __init__(self, id: str, on_pick: Callable[[], None]) -> None:
        super().__init__(id=id, markup=False)
        self._picked = on_pick

    @property
    def chosen(self) -> int:
        return self.highlighted or 0

    def show(self, lines: Sequence[Line], start: int = 0) -> None:
        self.set_options([self._text(line) for line in lines])
        if lines:
            self.highlighted = min(start, len(lines) - 1)

    def move(self, key: str) -> bool:
        """Returns whether it is a key that moves. Unlike Textual's own, these stop at the ends."""
        page = max(self.size.height - 1, 1)
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page}
        steps |= {"home": -self.option_count, "end": self.option_count}
        if key in steps and self.option_count:
            self.highlighted = max(0, min(self.chosen + steps[key], self.option_count - 1))
        return key in steps

    def on_resize(self) -> None:
        self.scroll_to_highlight()

    def on_option_list_option_selected(self) -> None:
        self._picked()

    def _text(self, line: Line) -> Text:
        theme = app_of(self).colours
        spans = [(flat(text[:_LONGEST_SPAN]), style_of(role, theme)) for text, role in line]
        return Text.assemble(*spans)
