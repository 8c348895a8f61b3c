"""A row of the settings pane. Anything that can be turned up and down can be one."""

from collections.abc import Callable
from typing import NamedTuple

from lmtui.ui.actions import Outcome


class Slider(NamedTuple):
    value: float
    low: float
    high: float
    step: float
    move_to: Callable[[float], Outcome]

    @property
    def share(self) -> float:
        """A value beyond an end is shown at that end."""
        return min(max((self.value - self.low) / (self.high - self.low), 0), 1)

    def value_at(self, share: float) -> float:
        steps = round(min(max(share, 0), 1) * (self.high - self.low) / self.step)
        return round(self.low + steps * self.step, 6)


class SettingRow(NamedTuple):
    group: str
    """Its heading. Rows of one group must follow each other."""
    label: str
    value: str
    help: str
    is_changed: bool
    nudge: Callable[[int], Outcome]
    """For the arrow keys, with -1 or 1."""
    edit: Callable[[], Outcome]
    """For Enter."""
    slider: Slider | None = None
