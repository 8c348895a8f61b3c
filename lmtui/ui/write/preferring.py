"""Stores a preference for one branch over another, as a pair that DPO can learn from."""

from lmtui.sessions.branch import Branch, Passage, without_oldest
from lmtui.sessions.tree import Session
from lmtui.tasks.building import preamble
from lmtui.text.prompt import Message
from lmtui.text.thinking import with_opening
from lmtui.training import kept_preferences
from lmtui.training.preferences import Preference
from lmtui.ui.context import AppContext
from lmtui.ui.write.document import WriteState
from lmtui.ui.write.versus import Versus
from lmtui.util.errors import LmtuiError


def prefer(context: AppContext, document: WriteState, versus: Versus, side: int) -> None:
    """Prefers `side` of two answers; or else this branch, to the nearest other one."""
    session = document.session
    if document.pair:
        chosen, rejected = (document.end_of(document.pair[at]) for at in (side - 1, 2 - side))
    else:
        chosen, rejected = session.head, _nearest_other(session, document.here())
    pair, is_cut = preference(Branch(session, chosen), Branch(session, rejected))
    kept_preferences.add(context.preferences_dir, pair)
    if document.pair:
        versus.keep(side)
    if is_cut:
        context.say("Preferred. An answer is unfinished, so DPO will take it to end there.", "warn")
    else:
        context.say("Preferred. /train-preferences lists your choices.", "good")


def preference(chosen: Branch, rejected: Branch) -> tuple[Preference, bool]:
    """Returns the pair at the first answer that differs, and whether either is unfinished."""
    sides = zip(chosen.passages, rejected.passages, strict=False)
    better, worse = next(((a, b) for a, b in sides if _said(a) != _said(b)), (None, None))
    if better is None or worse is None:
        raise LmtuiError("The two branches have the same answer, so there is nothing to prefer.")
    if better.turn.role != "assistant" or not (better.text and worse.text):
        raise LmtuiError("A preference needs two answers to the same message.")
    before = Branch(chosen.session, better.turn.id)
    asked = before.question
    if asked.template or before.images() or before.setup.tools:
        raise LmtuiError("A preference has no place for a few-shot template, an image or tools.")
    prompt: str | tuple[Message, ...] = preamble(None, [], asked.system) + asked.message
    if asked.chat:
        system = (Message("system", asked.system),) if asked.system else ()
        prompt = (*system, *without_oldest(before.history()[:-1], asked.dropped))
    texts = [with_opening(each.text, each.turn.thinking) for each in (better, worse)]
    is_cut = any(each.tokens[-1].finish != "end" for each in (better, worse))
    return Preference(prompt, texts[0], texts[1], raw=not asked.chat), is_cut and asked.chat


def _said(passage: Passage) -> object:
    turn = passage.turn
    return (turn.message, turn.system, turn.chat) if turn.role != "assistant" else passage.text


def _nearest_other(session: Session, here: int) -> int:
    """Returns the end of the branch that parts from this one at `here`, or last before it."""
    for node in session.lineage(here):
        if others := [each for each in session.children(node.parent) if each != node.id]:
            return session.tip(others[-1])
    raise LmtuiError("There is only one branch. Retry the answer or take another token first.")
