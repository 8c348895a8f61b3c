"""What the user has applied to the model. Every screen's requests run under it."""

from collections.abc import Callable

from lmtui.backends.intervention import UNCHANGED, Head, Intervention


class Applied:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.intervention = UNCHANGED
        self.compares = True
        """Whether the bars also show the probabilities without it."""
        self._listeners = [on_change]

    def listen(self, on_change: Callable[[], None]) -> None:
        """For a controller whose results go stale when the intervention changes."""
        self._listeners.append(on_change)

    def set(self, intervention: Intervention) -> None:
        if intervention == self.intervention:
            return
        self.intervention = intervention
        for listener in self._listeners:
            listener()

    def toggle_head(self, head: Head) -> None:
        """Switch a head off, or on again."""
        self.set(self.intervention.with_ablated(set(self.intervention.ablated) ^ {head}))
