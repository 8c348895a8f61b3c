"""The metrics: of one written answer against the right ones, and of a whole run."""

import math
import re
import statistics
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

import regex
from msgspec import structs

from lmtui.eval import numbers
from lmtui.tasks.choices import letter
from lmtui.tasks.task import Row, Task
from lmtui.util.errors import LmtuiError, shortened

if TYPE_CHECKING:
    from lmtui.eval.results import Item, Run

PATTERN_SECONDS = 1.0
"""How long a task's `extract` may take on one text."""
CALIBRATION_BINS = 10
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
"""The scripts that put no spaces between words. Each of their characters counts as a word."""
_CHARACTER = regex.compile(rf"{_UNSPACED}\p{{M}}*")
_WORD = regex.compile(rf"(?V1)\d+(?:[.,]\d+)+|{_CHARACTER.pattern}|[\w--{_UNSPACED}]+|\S")
"""A number with its decimals, a character of a script that has no spaces, a word, or a sign."""
_OTHER_SCRIPT = regex.compile(r"(?V1)[[\p{L}--\p{Latin}]\u3000-\u303f\uff00-\uffef]")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def normalize(answer: str) -> str:
    """Returns the form in which answers are matched: see NORMALIZATION in `results`."""
    words = unicodedata.normalize("NFKC", answer).casefold().split()
    return re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(words).rstrip(".!?,;: "))


def last_number(text: str) -> str:
    """Returns a text's last number in a standard spelling, or empty: $1,200.50 is 1200.5."""
    found = numbers.last_number(text)
    return found.written if found else ""


def exact(answer: str, gold: str) -> bool:
    if not normalize(gold):  # it is all punctuation
        return answer.strip() == gold.strip()
    return normalize(answer) == normalize(gold)


def contains(answer: str, gold: str) -> bool:
    """Whether the answer holds the gold one as whole words: 5 is not in 15, nor in 5.5."""
    wanted, words = (" ".join(_WORD.findall(normalize(text))) for text in (gold, answer))
    return bool(wanted) and f" {wanted} " in f" {words} "


def number(answer: str, gold: str) -> bool:
    ours, theirs = numbers.last_number(answer), numbers.last_number(gold)
    return ours is not None and theirs is not None and ours.equals(theirs)


def squad_em(answer: str, gold: str) -> bool:
    """Returns SQuAD's exact match: the same words, without case, punctuation and articles."""
    ours, theirs = _squad_words(answer, gold)
    return ours == theirs


def f1(answer: str, gold: str) -> float:
    """Returns SQuAD's F1: over words, without case, punctuation and articles."""
    ours, theirs = map(Counter, _squad_words(answer, gold))
    if not ours or not theirs:
        return float(ours == theirs)
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


_PAIRWISE: dict[str, Callable[[str, str], float]] = {
    "exact": exact,
    "contains": contains,
    "number": number,
    "squad_em": squad_em,
    "f1": f1,
}


def extracted(task: Task, text: str) -> str:
    """Returns the answer in a model's text: empty if the task's pattern finds none there."""
    if task.reasoning:  # the text is the answer already, and the pattern may name its lead-in
        found = _search(task, task.lead_in + text.strip())
        return text.strip() if found is None else found
    return (_search(task, text) or "") if task.extract else text.strip()


def gold_answers(task: Task, row: Row) -> list[str]:
    """Returns a row's right answers, as the task's pattern extracts them.

    One in which the pattern finds nothing is taken whole.
    """
    return [_search(task, gold) or gold for gold in task.right_answers(row)]


def matched_form(task: Task, answer: str) -> str:
    if task.metric == "squad_em":
        return " ".join(_squad_words(answer)[0])
    return last_number(answer) if task.metric == "number" else normalize(answer)


def majority(task: Task, texts: Sequence[str]) -> int:
    """Returns the place of the first text that has the commonest answer. No answer is no vote."""
    forms = [matched_form(task, extracted(task, text)) for text in texts]
    votes = Counter(filter(None, forms)).most_common(1)
    return forms.index(votes[0][0]) if votes else 0


def best_match(task: Task, row: Row, text: str) -> tuple[float, str]:
    """Returns the score of a model's text from 0 to 1, and the right answer nearest to it."""
    answer, golds = extracted(task, text), gold_answers(task, row)
    if task.metric in ("chrf", "bleu"):
        scorer = _sacrebleu(task.metric, _bleu_tokenizer(golds))
        return round(scorer.sentence_score(answer, golds).score / 100, 12), golds[0]
    scores = [float(_PAIRWISE[task.metric or "exact"](answer, gold)) for gold in golds]
    return max(scores), golds[scores.index(max(scores))]


def may_match(task: Task, row: Row, beginning: str) -> bool:
    """Whether an answer that begins so could still score above 0."""
    if task.extract or task.metric not in (None, "exact"):
        return True
    begun, *golds = (
        unicodedata.normalize("NFD", normalize(text))
        for text in (beginning, *gold_answers(task, row))
    )
    return any(gold.startswith(begun) for gold in golds)


def check_gold(task: Task, rows: Sequence[Row]) -> None:
    """Refuses gold answers that the task's pattern or its metric cannot read."""
    for at, row in enumerate(rows if task.kind == "text" else (), 1):
        golds = gold_answers(task, row)
        if task.metric == "number" and not any(map(last_number, golds)):
            raise LmtuiError(
                f"The metric number needs one in every gold answer, and test row {at} has "
                f"'{shortened(golds[0])}'. Choose another metric."
            )


def of_run(run: "Run") -> dict[str, float]:
    """Returns a run's metrics. The first is the task's own."""
    task, items = run.template, run.items
    if not items:
        return {}
    if run.custom_metric:
        return {run.custom_metric: run.score("raw")} | of_run(run.without_custom_metric())
    if task.kind == "labels":
        return {
            "acc": run.score("raw"),
            "acc_per_token": run.score("normalized"),
            "acc_calibrated": run.score("calibrated"),
            "acc_batch": run.score("batch"),
            "macro_f1": macro_f1([(item.gold, item.predicted) for item in items]),
            **_of_probabilities(task, items),
        }
    if task.kind == "choices":
        found = {"acc": run.score("raw")}
        if not task.channel:
            found["acc_norm"] = run.score("normalized")
        if task.has_question:
            found["acc_pmi"] = run.score("calibrated")
        return found | _of_probabilities(task, items) | _of_rotations(items)
    if task.kind == "likelihood":
        mean = statistics.fmean(item.logprobs[item.gold] for item in items)
        return {"acc": run.score("raw"), "perplexity": math.exp(min(-mean, 709))}
    if task.metric in (None, "exact"):
        return {"exact": run.score("raw")}
    own = _of_corpus(task, items) if task.metric in ("chrf", "bleu") else run.score("raw")
    others = ("squad_em", "exact") if task.metric == "f1" else ("exact",)
    return {task.metric or "exact": own} | {
        name: statistics.fmean(under(name, task, items)) for name in others
    }


def under(metric: str, task: Task, items: Sequence["Item"]) -> list[float]:
    """Returns the scores that the items' answers would have under another metric."""
    other = structs.replace(task, metric=metric)
    return [best_match(other, item.row, _winner(task, item))[0] for item in items]


def macro_f1(pairs: Sequence[tuple[str, str]]) -> float:
    """Returns the mean F1 of each label that occurs in these pairs of gold and predicted labels."""
    hits = Counter(gold for gold, predicted in pairs if gold == predicted)
    occurrences = Counter(label for pair in pairs for label in pair)
    return statistics.fmean(2 * hits[label] / times for label, times in occurrences.items())


def calibration_error(answers: Sequence[tuple[float, bool]]) -> float:
    """Returns the expected calibration error of answers, each a confidence and whether it is right.

    That is the gap between confidence and accuracy in bins of equal width, weighted by their sizes.
    """
    gaps = [0.0] * CALIBRATION_BINS
    for confidence, is_right in answers:
        gaps[max(math.ceil(confidence * CALIBRATION_BINS) - 1, 0)] += confidence - is_right
    return sum(map(abs, gaps)) / len(answers)


def auroc(answers: Sequence[tuple[float, bool]]) -> float | None:
    """Returns the chance that a right answer is more confident than a wrong one. Ties count half.

    It takes both kinds of answer.
    """
    wins, right, wrong = 0.0, 0, 0
    for _, tied in groupby(sorted(answers), key=lambda answer: answer[0]):
        marks = Counter(is_right for _, is_right in tied)
        wins += marks[True] * (wrong + marks[False] / 2)
        right, wrong = right + marks[True], wrong + marks[False]
    return wins / (right * wrong) if right and wrong else None


def _of_probabilities(task: Task, items: Sequence["Item"]) -> dict[str, float]:
    """Returns how well the raw confidence tracks being right, and each label's share of answers."""
    if not all(math.isfinite(max(item.logprobs.values(), default=math.nan)) for item in items):
        return {}
    answers = [(max(item.probabilities.values()), item.predicted == item.gold) for item in items]
    found = {"ece": calibration_error(answers)}
    if (area := auroc(answers)) is not None:
        found["auroc"] = area
    if task.labels or task.letters:
        said = Counter(item.predicted for item in items)
        words = max((item.logprobs for item in items), key=len)
        found |= {f"share_{word}": said[word] / len(items) for word in words}
    return found


def _of_rotations(items: Sequence["Item"]) -> dict[str, float]:
    """Returns the metrics of position bias.

    Every option stands once in every place, so a model with no bias picks each place alike.
    """
    if not items[0].rotations:
        return {}
    marks = []
    picked = [0.0] * max(len(item.rotations) for item in items)
    for item in items:
        gold, count = list(item.logprobs).index(item.gold), len(item.rotations)
        marks.append([place == (gold + at) % count for at, place in enumerate(item.rotations)])
        for place in item.rotations:
            picked[place] += 1 / count / len(items)
    return {
        "acc_rotated": statistics.fmean(map(statistics.fmean, marks)),
        "acc_every_rotation": statistics.fmean(map(all, marks)),
        **{f"picked_{letter(place)}": share for place, share in enumerate(picked)},
    }


def _of_corpus(task: Task, items: Sequence["Item"]) -> float:
    """Returns the corpus score from 0 to 100, as sacrebleu reports it."""
    answers = [given_answer(task, item) for item in items]
    golds = [gold_answers(task, item.row) for item in items]
    streams = [
        [own[at] if at < len(own) else None for own in golds] for at in range(max(map(len, golds)))
    ]
    scorer = _sacrebleu(task.metric, _bleu_tokenizer([own[0] for own in golds]))
    return float(scorer.corpus_score(answers, streams).score)


def given_answer(task: Task, item: "Item") -> str:
    """Returns the answer that an item's text holds, before it is normalized."""
    return extracted(task, _winner(task, item))


def _winner(task: Task, item: "Item") -> str:
    return item.written[majority(task, item.written)]


def _bleu_tokenizer(golds: Sequence[str]) -> str:
    """Returns the name of sacrebleu's tokenizer for the script that most of the gold answers are
    in.
    """
    text = " ".join(golds)
    unspaced = "".join(_CHARACTER.findall(text))
    if len(unspaced) <= len(regex.findall(r"[\p{L}\p{M}]+", _CHARACTER.sub(" ", text))):
        return "13a"
    return "zh" if len(regex.findall(r"\p{Han}", unspaced)) > 0.9 * len(unspaced) else "char"


@cache
def _sacrebleu(metric: str, tokenizer: str) -> Any:
    """Returns sacrebleu's scorer.

    BLEU leaves out the lengths of n-gram that no answer reaches, which would make it 0.
    """
    from sacrebleu.metrics import BLEU, CHRF

    if metric == "chrf":
        return CHRF()
    return BLEU(tokenize=tokenizer, effective_order=True, force=True)


def _search(task: Task, text: str) -> str | None:
    """Returns the first match's first group that holds something, or all of the match if it has no
    group.
    """
    if not task.extract:
        return None
    try:
        match = regex.search(task.extract, text, timeout=PATTERN_SECONDS)
    except TimeoutError:
        raise LmtuiError(
            f"The pattern '{shortened(task.extract)}' took over {PATTERN_SECONDS:g} s on "
            f"'{shortened(text)}'. It can match in too many ways, as a repeat inside a repeat "
            "does. Simplify extract."
        ) from None
    return next(filter(None, match.groups() or [match[0]]), "").strip() if match else None


def _squad_words(*texts: str) -> list[list[str]]:
    """Returns the words of each text.

    SQuAD drops ASCII's punctuation; beside another script, all goes.
    """
    has_other_script = any(map(_OTHER_SCRIPT.search, texts))
    found = []
    for text in texts:
        plain = text.lower().translate(_NO_PUNCTUATION)
        if has_other_script:
            plain = _CHARACTER.sub(r" \g<0> ", regex.sub(r"\p{P}", "", plain))
        found.append(re.sub(r"\b(a|an|the)\b", " ", plain).split())
    return found
