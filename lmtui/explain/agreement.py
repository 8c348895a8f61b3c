"""Whether two answers say the same. It is judged by their words, and so needs no second model."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import regex

from lmtui.explain.results import Agreement
from lmtui.explain.splitting import sentences
from lmtui.fewshot.metrics import last_number

_NUMBER = r"(?:(?<![\w)])-)?[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?"
_IDEOGRAPH = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"(?V1){_NUMBER}|[{_IDEOGRAPH}]|[[\pL\pM\p{{Nd}}\p{{So}}]--[{_IDEOGRAPH}]]+")
_LIST_MARK = regex.compile(r"^\s*(?:\d{1,2}[.)]|[-*•])\s+(?=\S)")
_ARTICLES = frozenset(("a", "an", "the"))
_NEGATIONS = frozenset(("not", "no", "never", "cannot", "neither", "nor", "none", "without"))
_FILLERS = _ARTICLES | frozenset(
    regex.findall(
        r"\w+",
        """about according actually also am and answer are as at based be been being but by called
        can certainly context correct could course did do does for from given had has have he her
        here his how i in indeed into is it its known me my named of ok okay on or our passage
        provided question s she so sure text that their them there these they this those to was we
        well were what when where which who whom why will with would you your""",
    )
)
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_SMALL_NUMBERS.split())}


class _Claim(NamedTuple):
    """What the first sentence of an answer states."""

    words: list[str]
    """Without fillers."""
    keys: set[str]
    """Those of them that the question does not have."""
    names: set[str]
    numbers: set[str]
    is_negated: bool


def group(answers: Sequence[str], question: str, agreement: Agreement) -> list[list[int]]:
    """The indices of the answers in each group. Every two in a group agree."""
    if agreement == "words":
        asked = set(_words(question))
        claims = [_claim(answer, asked) for answer in answers]
        return _cluster(len(answers), lambda a, b: _agree(claims[a], claims[b]))
    keys = list(map(_exact_form if agreement == "exact" else _last_number, answers))
    return _cluster(len(answers), lambda a, b: keys[a] == keys[b])


def _cluster(count: int, agree: Callable[[int, int], bool]) -> list[list[int]]:
    groups: list[list[int]] = []
    for index in range(count):
        fitting = [each for each in groups if all(agree(index, other) for other in each)]
        if fitting:
            max(fitting, key=len).append(index)
        else:
            groups.append([index])
    return groups


def _agree(first: _Claim, second: _Claim) -> bool:
    if first.words == second.words:
        return first.is_negated == second.is_negated
    if first.is_negated != second.is_negated or first.numbers != second.numbers:
        return False
    if first.names - set(second.words) and second.names - set(first.words):
        return False
    if first.keys and second.keys:
        ours, theirs = first.keys, second.keys
    else:  # one only picks among the question's own words, so their order counts
        ours, theirs = set(first.words), set(second.words)
        if _in_order(first.words, theirs) != _in_order(second.words, ours):
            return False
        added = first.keys | second.keys
        if added & (first.names | second.names) or (added and len(ours & theirs) > 2):
            return False  # it restates the question, and the other answers it
    shared = len(ours & theirs)
    return shared > 0 and (shared == min(len(ours), len(theirs)) or 2 * shared > len(ours | theirs))


def _in_order(words: list[str], among: set[str]) -> list[str]:
    return [word for word in dict.fromkeys(words) if word in among]


def _claim(answer: str, asked: set[str]) -> _Claim:
    for start, end in sentences(answer):
        sentence = _LIST_MARK.sub("", answer[start:end])
        spelled = _spelled(sentence)
        words = [word for word in map(_plain, spelled) if word not in _FILLERS]
        is_lead_in = sentence.endswith(":") and end < len(answer.rstrip())
        if not words or is_lead_in:
            continue
        if regex.match(r"(?i)\W*(?:yes|no)\s*(?:[^\w\s]|$)", sentence):
            return _Claim(words[:1], set(words[:1]), set(), set(), False)
        is_negated = not _NEGATIONS.isdisjoint(words)
        words = [word for word in words if word not in _NEGATIONS]
        keys = set(words) - asked
        names = {_plain(word) for word in spelled if word[0].isupper()} & set(words)
        return _Claim(words, keys, names, {key for key in keys if key[-1].isdigit()}, is_negated)
    return _Claim([" ".join(_words(answer)) or answer.strip()], set(), set(), set(), False)


def _spelled(text: str) -> list[str]:
    text = regex.sub(r"(?i)\b(?:ca|wo)?n['’]t\b|(?<=\pL)n['’]t\b", " not", text)
    return list(_WORD.findall(unicodedata.normalize("NFKC", text)))


def _words(text: str) -> list[str]:
    return list(map(_plain, _spelled(text)))


def _plain(word: str) -> str:
    if regex.fullmatch(_NUMBER, word):
        return last_number(word)
    word = word.casefold()
    return _DIGITS.get(word, word)


def _exact_form(answer: str) -> list[str]:
    words = _words(answer)
    return [word for word in words if word not in _ARTICLES] or words or [answer.strip()]


def _last_number(answer: str) -> list[str]:
    """An answer with no number agrees only with the same answer."""
    return [number] if (number := last_number(answer)) else _exact_form(answer)
