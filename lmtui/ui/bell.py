"""Whether a job that has ended deserves the terminal's bell."""

import os
import subprocess
from contextlib import suppress

LONG_SECONDS = 10.0
_SECONDS_TO_LOOK_AWAY = 60.0
_ASK_TMUX = "#{pane_active}#{window_active}#{?session_attached,1,0} #{focus-events}"


def should_ring(seconds: float, has_focus: bool) -> bool:
    """Returns whether the job was long, and the user is elsewhere.

    By default tmux passes no change of focus on, so it is asked whether our pane is in front. It
    does not know then whether its own terminal is, so a very long job always rings.
    """
    if seconds < LONG_SECONDS:
        return False
    if has_focus and (pane := os.environ.get("TMUX_PANE")):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["tmux", "display-message", "-p", "-t", pane, _ASK_TMUX]
            told = subprocess.run(command, capture_output=True, text=True, timeout=2, check=True)
            in_front, _, hears_of_focus = told.stdout.strip().partition(" ")
            return in_front != "111" or (hears_of_focus != "1" and seconds > _SECONDS_TO_LOOK_AWAY)
    return not has_focus
