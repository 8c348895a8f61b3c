"""Which earlier turns of a branch the model can see."""

from collections.abc import Sequence

from lmtui.sessions.records import Turn
from lmtui.text.figures import count


def out_of_view(turns: Sequence[Turn]) -> set[int]:
    """The ids of the turns that the prompt of the last message does not hold.

    A raw prompt stands alone, and a chat reaches back only as far as the last raw turn.
    """
    last = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=None)
    if last is None:
        return set()
    start = last
    while turns[last].chat and start > 0 and turns[start - 1].chat:
        start -= 1
    return {turn.id for turn in turns[:start]} | set(turns[last].left_out)


def view_note(earlier: Sequence[Turn], turn: Turn) -> str:
    """What to say before a message at which more of the text passed out of the model's view."""
    if turn.role != "user" or not earlier:
        return ""
    if not turn.chat or not earlier[-1].chat:
        return "The model sees nothing above"
    before = next((each.left_out for each in reversed(earlier) if each.role == "user"), ())
    if set(turn.left_out) - set(before):
        return f"The model no longer sees {count(len(turn.left_out), 'turn')} above"
    return ""
