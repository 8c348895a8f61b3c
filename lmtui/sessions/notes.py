"""The notes between the turns of a branch: what the model can see, and what has changed."""

from collections.abc import Sequence

from lmtui.decoding import notation
from lmtui.decoding.settings import PARAMETERS, label
from lmtui.sessions.records import TokenNode, Turn
from lmtui.sessions.tree import Session
from lmtui.text.figures import count

_UNMARKED = ("seed", "max_tokens")
"""Each answer has a seed of its own, and the length shapes no token."""
_MOST_SETTINGS = 4
_LONGEST_VALUE = 24


def out_of_view(turns: Sequence[Turn]) -> set[int]:
    """Returns the ids of the turns that the prompt of the last message does not hold.

    A raw prompt stands alone, and a chat reaches back only as far as the last raw turn.
    """
    last = max((at for at, turn in enumerate(turns) if turn.role != "assistant"), default=None)
    if last is None:
        return set()
    start = last
    while turns[last].chat and start > 0 and turns[start - 1].chat:
        start -= 1
    return {turn.id for turn in turns[:start]} | set(turns[last].left_out)


def view_note(earlier: Sequence[Turn], turn: Turn) -> str:
    """Returns what to say before a message at which more of the text passed out of the model's
    view."""
    if turn.role == "assistant" or not earlier:
        return ""
    if not turn.chat or not earlier[-1].chat:
        return "The model sees nothing above"
    if turn.left_out in ((), (turn.id,)):
        return ""
    before = next((each.left_out for each in reversed(earlier) if each.role != "assistant"), ())
    marked = {each.id for each in (*earlier, turn) if each.id in each.left_out}
    if set(turn.left_out) - set(before) - marked:
        return f"The model no longer sees {count(len(turn.left_out), 'turn')} above"
    return ""


def change_note(session: Session, earlier: TokenNode, later: TokenNode) -> str:
    if earlier.model == later.model and earlier.settings == later.settings:
        return ""
    kinds = (_model_changes, _changes, _applied_changes)
    return ", ".join(change for kind in kinds for change in kind(session, earlier, later))


def _model_changes(session: Session, earlier: TokenNode, later: TokenNode) -> list[str]:
    old, new = session.models[earlier.model], session.models[later.model]
    if (old.name, old.short_name, old.revision) != (new.name, new.short_name, new.revision):
        return [f"now {new.short_name} on {new.engine}"]
    return [f"{old.engine} → {new.engine}"] if old.engine != new.engine else []


def _changes(session: Session, earlier: TokenNode, later: TokenNode) -> list[str]:
    if earlier.settings is None or later.settings is None:
        return []
    old, new = session.settings[earlier.settings], session.settings[later.settings]
    changes = [
        f"{label(name)} {_shown(name, getattr(old, name))} → {_shown(name, getattr(new, name))}"
        for name in PARAMETERS
        if name not in _UNMARKED and getattr(old, name) != getattr(new, name)
    ]
    if len(changes) > _MOST_SETTINGS:
        changes[_MOST_SETTINGS - 1 :] = [f"{len(changes) - _MOST_SETTINGS + 1} more settings"]
    return changes


def _applied_changes(session: Session, earlier: TokenNode, later: TokenNode) -> list[str]:
    old, new = session.intervention_of(earlier), session.intervention_of(later)
    if old == new or later.settings is None:
        return []
    return [new.summary or "plain again"]


def _shown(name: str, value: object) -> str:
    text = notation.show(name, value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"
