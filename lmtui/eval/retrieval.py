"""Finding the examples that are most like a test item (Liu et al. 2022, arXiv:2101.06804)."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from lmtui.tasks.task import Row, Task
from lmtui.util.progress import Report

_K1, _B = 1.5, 0.75
_TERM = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
"""A word; in Chinese and Japanese, which have no spaces, a character."""


class Index(Protocol):
    def rank(self, query: str) -> list[int]:
        """Returns the places of all the texts, the most similar first. Ties keep their order."""


class Retriever(Protocol):
    def nearest(self, row: Row) -> list[int]:
        """Returns places in the pool of examples, the best shot for this row first."""


class SimilarShots:
    """Finds the examples nearest to a row.

    Rows are compared by the task's inputs alone: never by their answers.
    """

    def __init__(self, kind: str, task: Task, pool: Sequence[Row], report: Report) -> None:
        self._fields = task.inputs
        texts = list(map(self._text, pool))
        self._index: Index
        if kind == "bm25":
            self._index = Bm25(texts)
        else:
            from lmtui.eval.embedding import Embeddings  # it imports PyTorch

            self._index = Embeddings(texts, report)

    def nearest(self, row: Row) -> list[int]:
        """Returns the places of all the pool's rows, the most similar first."""
        return self._index.rank(self._text(row))

    def _text(self, row: Row) -> str:
        return " ".join(row[field] for field in self._fields)


class Bm25:
    """Okapi BM25, with the inverse document frequency that is never negative, as in Lucene."""

    def __init__(self, texts: Sequence[str]) -> None:
        counts = [Counter(_terms(text)) for text in texts]
        usual = sum(each.total() for each in counts) / max(len(counts), 1) or 1
        self._size = len(counts)
        self._postings: dict[str, list[tuple[int, float]]] = {}
        for place, own in enumerate(counts):
            damping = _K1 * (1 - _B + _B * own.total() / usual)
            for term, times in own.items():
                weight = times * (_K1 + 1) / (times + damping)
                self._postings.setdefault(term, []).append((place, weight))

    def scores(self, query: str) -> list[float]:
        scores = [0.0] * self._size
        for term in _terms(query):
            postings = self._postings.get(term, [])
            rarity = math.log(1 + (self._size - len(postings) + 0.5) / (len(postings) + 0.5))
            for place, weight in postings:
                scores[place] += rarity * weight
        return scores

    def rank(self, query: str) -> list[int]:
        return sorted(range(self._size), key=self.scores(query).__getitem__, reverse=True)


def _terms(text: str) -> list[str]:
    return _TERM.findall(text.casefold())
