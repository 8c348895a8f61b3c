"""The prompts that a search tries."""

import random
from collections.abc import Sequence

import msgspec
from msgspec import structs

from lmtui.eval.formats import formats_of, in_format
from lmtui.eval.search.plan import Search
from lmtui.eval.search.split import alternating
from lmtui.tasks.task import Row, Task

_SYNONYMS = (
    (("negative", "positive"), ("bad", "good"), ("terrible", "great")),
    (
        ("negative", "neutral", "positive"),
        ("bad", "okay", "good"),
        ("terrible", "okay", "great"),
    ),
    (("no", "yes"), ("false", "true"), ("incorrect", "correct")),
    (
        ("contradiction", "neutral", "entailment"),
        ("no", "maybe", "yes"),
        ("false", "neither", "true"),
    ),
)
"""Families of label words. Words at the same place in a family stand for each other."""
_ATTEMPTS = 20
"""For each candidate that is wanted, since a small task soon runs out of different ones."""
_POOL_SAMPLE = 50
"""How many rows are looked at for each shot, to find some of every class."""


def propose(search: Search, pool: Sequence[Row], shots: int, wanted: int) -> list[Task]:
    """Different prompts. The task as it stands is the first, if it has that many shots."""
    task, chance = search.task.with_checked_examples(), random.Random(f"search {search.seed}")
    word_sets = label_words(search)
    found = {_key(task): task} if len(task.examples) == shots else {}
    for _ in range(wanted * _ATTEMPTS):
        if len(found) == wanted:
            break
        rows = list(task.examples)
        if "shots" in search.vary:
            sample = chance.sample(pool, min(len(pool), _POOL_SAMPLE * shots))
            rows = alternating(task, sample)[:shots]
        if "order" in search.vary:
            chance.shuffle(rows)
        candidate = task.with_examples(rows)
        if "words" in search.vary and task.labels:
            labels = dict(zip(task.labels, chance.choice(word_sets), strict=True))
            candidate = structs.replace(candidate, labels=labels)
        # The user's format is more often good than a random one, so half of them keep it.
        if "format" in search.vary and chance.random() < 0.5:
            candidate = in_format(candidate, chance.randrange(len(formats_of(task))))
        found.setdefault(_key(candidate), candidate)
    return list(found.values())


def label_words(search: Search) -> list[tuple[str, ...]]:
    """The task's own words, the user's, and common synonyms; each also in the other case."""
    own = tuple(search.task.labels.values())
    sets = [own, *search.words]
    lowered = [word.lower() for word in own]
    for family in _SYNONYMS:
        for member in family:
            if sorted(member) == sorted(lowered):
                sets += [tuple(other[member.index(w)] for w in lowered) for other in family]
    for words in list(sets):
        if all(len(word) > 1 for word in words):  # a letter names an option, in its own case
            sets.append(tuple(word[0].swapcase() + word[1:] for word in words))
    return [words for words in dict.fromkeys(sets) if len(set(words)) == len(words)]


def _key(task: Task) -> bytes:
    return msgspec.json.encode(task)
