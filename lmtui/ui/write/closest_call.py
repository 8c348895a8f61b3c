"""Finds the token of an answer at which another choice would have said something else."""

from collections.abc import Sequence
from functools import cache

from lmtui.sessions.records import Node, TokenNode

_SMALL_WORDS = """after all any because before both each every if just like may might more most much
now one only other out over should some such than then through too up very while"""
_RIVALS = 4
_STEM = 4
"""Words that begin with the same four letters count as forms of one word."""
_WORTH_SHOWING = 0.03


def closest_call(nodes: Sequence[Node]) -> TokenNode | None:
    """Returns the closest call of the last answer among some nodes."""
    answer: list[TokenNode] = []
    for node in reversed(nodes):
        if isinstance(node, TokenNode) and node.origin != "prompt":
            answer.append(node)
        elif answer:
            break
    return max(reversed(answer), key=_closeness, default=None)


def _closeness(node: TokenNode) -> tuple[int, float]:
    """Returns a sort key: the kind of choice, then the probability of the runners-up.

    A choice between words that carry meaning tells most. Next comes any other choice of a word,
    and last one of punctuation, of a word's end, or of the answer's.
    """
    if (prediction := node.prediction) is None:
        return 0, 0.0
    top = prediction.candidates[:_RIVALS]
    meanings: dict[str, float] = {}
    for each in top:
        if stem := _stem(each.text):
            meanings[stem] = meanings.get(stem, 0) + each.p
    rivals = sum(meanings.values()) - max(meanings.values(), default=0)
    if _stem(node.text) and rivals >= _WORTH_SHOWING:
        return 2, rivals
    return int(_is_word(node.text)), sum(each.p for each in top[1:])


def _is_word(text: str) -> bool:
    return text.startswith(" ") and text[1:].isalnum()


def _stem(text: str) -> str:
    """Returns the start of a number, or of a word that carries meaning. Others have none."""
    word = text.strip().lower()
    has_meaning = word.isdecimal() or (_is_word(text) and word not in _function_words())
    return word[:_STEM] if has_meaning else ""


@cache
def _function_words() -> frozenset[str]:
    from lmtui.interpret.agreement import FILLERS  # late, or it would hold up the first frame

    return FILLERS.union(_SMALL_WORDS.split())
