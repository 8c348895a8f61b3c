"""The metrics: of one written answer against the right ones, and of a whole run."""

import math
import re
import statistics
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any

from msgspec import structs

from lmtui.errors import LmtuiError, shortened
from lmtui.prompts.choices import letter
from lmtui.prompts.task import Row, Task

if TYPE_CHECKING:
    from lmtui.fewshot.results import Item, Run

_NUMBER = re.compile(
    r"(?:(?<![\w)])-[$€£]?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
)
_WORD = re.compile(r"\d+(?:[.,]\d+)+|[\u2e80-\u9fff\u0e00-\u0e7f]|[^\W\u2e80-\u9fff]+|\S")
"""A number with its decimals, a character of a script that has no spaces, a word, or a sign."""
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def normalize(answer: str) -> str:
    """The form in which answers are matched: see NORMALIZATION in `results`."""
    words = unicodedata.normalize("NFKC", answer).casefold().split()
    return re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(words).rstrip(".!?,;: "))


def last_number(text: str) -> str:
    """In one spelling for each value, or empty: $1,200.50 is 1200.5."""
    found = _NUMBER.findall(unicodedata.normalize("NFKC", text).replace("−", "-"))
    if not found:
        return ""
    plain = f"{Decimal(re.sub('[,$€£]', '', found[-1])):f}"
    if "." in plain:
        plain = plain.rstrip("0").rstrip(".")
    return "0" if plain == "-0" else plain


def exact(answer: str, gold: str) -> bool:
    if not normalize(gold):  # it is all punctuation
        return answer.strip() == gold.strip()
    return normalize(answer) == normalize(gold)


def contains(answer: str, gold: str) -> bool:
    """As whole words: 5 is not in 15, nor in 5.5."""
    wanted, words = (" ".join(_WORD.findall(normalize(text))) for text in (gold, answer))
    return bool(wanted) and f" {wanted} " in f" {words} "


def number(answer: str, gold: str) -> bool:
    return last_number(answer) == last_number(gold) != ""


def f1(answer: str, gold: str) -> float:
    """SQuAD's: over words, without case, punctuation and articles."""
    ours, theirs = _squad_words(answer), _squad_words(gold)
    if not ours or not theirs:
        return float(ours == theirs)
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


_PAIRWISE: dict[str, Callable[[str, str], float]] = {
    "exact": exact,
    "contains": contains,
    "number": number,
    "f1": f1,
}


def extracted(task: Task, text: str) -> str:
    """The answer in a model's text: empty if the task's pattern finds none there."""
    if task.reasoning:  # the text is the answer already, and the pattern may name its lead-in
        found = _search(task, task.lead_in + text.strip())
        return text.strip() if found is None else found
    return (_search(task, text) or "") if task.extract else text.strip()


def gold_answers(task: Task, row: Row) -> list[str]:
    """One in which the pattern finds nothing is taken whole."""
    return [_search(task, gold) or gold for gold in task.right_answers(row)]


def matched_form(task: Task, answer: str) -> str:
    return last_number(answer) if task.metric == "number" else normalize(answer)


def majority(task: Task, texts: Sequence[str]) -> int:
    """The place of the first text that has the commonest answer. No answer is no vote."""
    forms = [matched_form(task, extracted(task, text)) for text in texts]
    votes = Counter(filter(None, forms)).most_common(1)
    return forms.index(votes[0][0]) if votes else 0


def best_match(task: Task, row: Row, text: str) -> tuple[float, str]:
    """The score of a model's text from 0 to 1, and the right answer that it is nearest to."""
    answer, golds = extracted(task, text), gold_answers(task, row)
    if task.metric in ("chrf", "bleu"):
        score = _sacrebleu(task.metric, of_sentence=True).sentence_score(answer, golds).score
        return round(score / 100, 12), golds[0]
    scores = [float(_PAIRWISE[task.metric or "exact"](answer, gold)) for gold in golds]
    return max(scores), golds[scores.index(max(scores))]


def check_gold(task: Task, rows: Sequence[Row]) -> None:
    for at, row in enumerate(rows if task.metric == "number" else (), 1):
        if not any(map(last_number, golds := gold_answers(task, row))):
            raise LmtuiError(
                f"The metric number needs one in every gold answer, and test row {at} has "
                f"'{shortened(golds[0])}'. Choose another metric."
            )


def of_run(run: "Run") -> dict[str, float]:
    """The first is the task's own."""
    task, items = run.template, run.items
    if not items:
        return {}
    if task.kind == "labels":
        return {
            "acc": run.score("raw"),
            "acc_per_token": run.score("normalized"),
            "acc_calibrated": run.score("calibrated"),
            "acc_batch": run.score("batch"),
            "macro_f1": macro_f1([(item.gold, item.predicted) for item in items]),
        }
    if task.kind == "choices":
        return {
            "acc": run.score("raw"),
            "acc_norm": run.score("normalized"),
            "acc_pmi": run.score("calibrated"),
            **_of_rotations(items),
        }
    if task.kind == "likelihood":
        mean = statistics.fmean(item.logprobs[item.gold] for item in items)
        return {"acc": run.score("raw"), "perplexity": math.exp(min(-mean, 709))}
    if task.metric in (None, "exact"):
        return {"exact": run.score("raw")}
    own = _of_corpus(task, items) if task.metric in ("chrf", "bleu") else run.score("raw")
    return {task.metric or "exact": own, "exact": statistics.fmean(under("exact", task, items))}


def under(metric: str, task: Task, items: Sequence["Item"]) -> list[float]:
    """The scores that the items' answers would have under another metric."""
    other = structs.replace(task, metric=metric)
    return [best_match(other, item.row, _winner(task, item))[0] for item in items]


def macro_f1(pairs: Sequence[tuple[str, str]]) -> float:
    """Of gold and predicted labels: the mean F1 of each label that occurs as either."""
    hits = Counter(gold for gold, predicted in pairs if gold == predicted)
    occurrences = Counter(label for pair in pairs for label in pair)
    return statistics.fmean(2 * hits[label] / times for label, times in occurrences.items())


def _of_rotations(items: Sequence["Item"]) -> dict[str, float]:
    """Every option stands once in every place, so a model with no bias picks each place alike."""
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
    """From 0 to 100, as sacrebleu reports it."""
    answers = [extracted(task, _winner(task, item)) for item in items]
    golds = [gold_answers(task, item.row) for item in items]
    streams = [
        [own[at] if at < len(own) else None for own in golds] for at in range(max(map(len, golds)))
    ]
    return float(_sacrebleu(task.metric, of_sentence=False).corpus_score(answers, streams).score)


def _winner(task: Task, item: "Item") -> str:
    return item.written[majority(task, item.written)]


@cache
def _sacrebleu(metric: str, of_sentence: bool) -> Any:
    from sacrebleu.metrics import BLEU, CHRF

    return CHRF() if metric == "chrf" else BLEU(effective_order=of_sentence, force=True)


def _search(task: Task, text: str) -> str | None:
    """Of the first match: the first group that holds something, or all of it if it has none."""
    if not task.extract or not (match := re.search(task.extract, text)):
        return None
    return next(filter(None, match.groups() or [match[0]]), "").strip()


def _squad_words(text: str) -> Counter[str]:
    return Counter(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())
