"""Whether two answers say the same. It is judged by their words, and so needs no second model."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

from lmtui.eval.metrics import last_number
from lmtui.interpret.attribution.splitting import find_question, sentences

_NUMBER = r"(?:(?<![\w)])-)?[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?"
_IDEOGRAPH = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"(?V1){_NUMBER}|[{_IDEOGRAPH}]|[[\pL\pM\p{{Nd}}\p{{So}}]--[{_IDEOGRAPH}]]+")
_LIST_MARK = regex.compile(r"^\s*(?:\d{1,2}[.)]|[-*•])\s+(?=\S)")
_ARTICLES = frozenset(("a", "an", "the"))
_NEGATIONS = frozenset(("not", "no", "never", "cannot", "neither", "nor", "none", "without"))
FILLERS = _ARTICLES | frozenset(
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


_ASKS_FOR_A_NUMBER = regex.compile(
    r"(?i)\bhow (?:many|much|long|old|far|big|large|tall|high|deep|wide|fast|heavy|often)\b"
    r"|(?:^|[,:]\s*)when\b[^,]*$|\b(?:what|which)(?: is| was|['’]s)?(?: the)?(?: \w+)? "
    r"(?:number|year|date|age|percent|percentage|price|cost|size|version|port|sum|total)\b"
)
_ASKS_FOR_A_NAME = regex.compile(r"(?i)\b(?:who|whom|where)\b")
_ASKS_WHY = regex.compile(r"(?i)\bwhy\b")
_CLAUSE_END = regex.compile(
    r"[,;](?=\s+[^\d\s])|\s[(—–]|\b(?:which|because|instead of|rather than)\b"
)
_MAGNITUDES = frozenset(("hundred", "thousand", "million", "billion", "trillion"))

Agree = Callable[[int, int], bool]


class _Claim(NamedTuple):
    """What the first sentence of an answer states."""

    words: list[str]
    """Without fillers."""
    keys: set[str]
    """Those of them that the message does not have."""
    names: set[str]
    numbers: set[str]
    """Those that the question does not have."""
    is_negated: bool


class _Fact(NamedTuple):
    """The numbers or the names that an answer gives, without the sentence around them."""

    values: set[str]
    units: set[str]
    """The words that go with a number, as in `5 km` and `March 3`."""
    is_negated: bool

    def equals(self, other: "_Fact") -> bool:
        if self.units and other.units and self.units.isdisjoint(other.units):
            return False
        return (self.values, self.is_negated) == (other.values, other.is_negated)


def judge(answers: Sequence[str], message: str, agreement: str) -> Agree:
    """Returns a test of whether two answers agree, by index. `agreement` names the rule."""
    if agreement != "words":
        keys = list(map(_exact_form if agreement == "exact" else _last_number, answers))
        return lambda a, b: keys[a] == keys[b]
    question = " ".join(message[slice(*span)] for span in find_question(message, True)) or message
    known, asked = set(_words(message)), set(_words(question))
    claims = [_claim(answer, known, asked) for answer in answers]
    facts = _facts(answers, claims, question, asked)

    def agree(a: int, b: int) -> bool:
        first, second = facts[a], facts[b]
        if first and second and first.equals(second):
            return not _only_names_differ(claims[a], claims[b])
        if first and second and any(map(_is_number, first.values)):
            return False
        return _agree(claims[a], claims[b])

    return agree


def cluster(count: int, agree: Agree) -> list[list[int]]:
    """Groups the indices so that every two in a group agree."""
    groups: list[list[int]] = []
    for index in range(count):
        fitting = [each for each in groups if all(agree(index, other) for other in each)]
        if fitting:
            max(fitting, key=len).append(index)
        else:
            groups.append([index])
    return groups


def _facts(
    answers: Sequence[str], claims: Sequence[_Claim], question: str, asked: set[str]
) -> Sequence[_Fact | None]:
    """Returns each answer's number or name, if the question or a bare answer calls for one."""
    added = [(claim, set(claim.words) - asked) for claim in claims]
    bare = [claim for claim, words in added if words and words <= claim.numbers | claim.names]
    if _ASKS_WHY.search(question):
        return [None] * len(answers)
    if _ASKS_FOR_A_NUMBER.search(question) or any(each.numbers for each in bare):
        return [_numbers_given(answer, asked) for answer in answers]
    if _ASKS_FOR_A_NAME.search(question) or bare:
        is_who = not asked.isdisjoint(("who", "whom"))
        return [_names_given(answer, asked, is_who) for answer in answers]
    return [None] * len(answers)


def _numbers_given(answer: str, asked: set[str]) -> _Fact | None:
    """Returns the numbers of the first clause that has any which are not the question's."""
    for clause in _clauses(answer):
        spelled, words = _spelled(clause), _words(clause)
        places = [at for at, word in enumerate(words) if _is_number(word) and word not in asked]
        if places:
            after = {word for at in places for word in words[at + 1 : at + 2]}
            before = {words[at - 1] for at in places if at and spelled[at - 1][0].isupper()}
            values = {words[at] for at in places} | (after & _MAGNITUDES)
            units = (before | after) - values - asked - FILLERS
            return _Fact(values, units, not _NEGATIONS.isdisjoint(words))
    return None


def _names_given(answer: str, asked: set[str], is_who: bool) -> _Fact | None:
    """Returns the names of the first clause that has any. A place or a thing has to end it."""
    for clause in _clauses(answer):
        spelled = [word for word in _spelled(clause) if _plain(word) not in FILLERS | asked]
        if names := {_plain(word) for word in spelled if word[0].isupper()}:
            is_negated = not _NEGATIONS.isdisjoint(_words(clause))
            return _Fact(names, set(), is_negated) if is_who or spelled[-1][0].isupper() else None
    return None


def _clauses(answer: str) -> Iterator[str]:
    for start, end in sentences(answer):
        yield from _CLAUSE_END.split(_LIST_MARK.sub("", answer[start:end]))


def _is_number(word: str) -> bool:
    return word[-1].isdigit()


def _only_names_differ(first: _Claim, second: _Claim) -> bool:
    ours, theirs = set(first.words) - set(second.words), set(second.words) - set(first.words)
    return bool(ours and theirs) and ours <= first.names and theirs <= second.names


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


def _claim(answer: str, known: set[str], asked: set[str]) -> _Claim:
    for start, end in sentences(answer):
        sentence = _LIST_MARK.sub("", answer[start:end])
        spelled = _spelled(sentence)
        words = [word for word in map(_plain, spelled) if word not in FILLERS]
        is_lead_in = sentence.endswith(":") and end < len(answer.rstrip())
        if not words or is_lead_in:
            continue
        if regex.match(r"(?i)\W*(?:yes|no)\s*(?:[^\w\s]|$)", sentence):
            return _Claim(words[:1], set(words[:1]), set(), set(), False)
        is_negated = not _NEGATIONS.isdisjoint(words)
        words = [word for word in words if word not in _NEGATIONS]
        names = {_plain(word) for word in spelled if word[0].isupper()} & set(words)
        numbers = set(filter(_is_number, words)) - asked
        return _Claim(words, set(words) - known, names, numbers, is_negated)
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
    """Returns an answer's last number.

    An answer with no number agrees only with the same answer.
    """
    return [number] if (number := last_number(answer)) else _exact_form(answer)
