"""Shots that are found for each item."""

import math

import pytest
from experiments import reviews

from lmtui.eval.retrieval import Bm25, SimilarShots

TEXTS = ["red apple pie", "green apple", "fast red car", "slow car", "apple pie", "a car"]
ROWS = [{"text": text, "label": str(at % 2)} for at, text in enumerate(TEXTS)]


def test_bm25_follows_its_formula():
    texts, usual = ["a b b", "b c", "c"], 2

    def weight(times, length, holders):
        rarity = math.log(1 + (3 - holders + 0.5) / (holders + 0.5))
        return rarity * times * 2.5 / (times + 1.5 * (0.25 + 0.75 * length / usual))

    wanted = [weight(1, 3, 1) + weight(2, 3, 2), weight(1, 2, 2), 0]
    assert Bm25(texts).scores("A, b! z") == pytest.approx(wanted)


def test_text_without_spaces_is_matched_by_character():
    assert Bm25(["天气很好", "这部电影很棒"]).rank("电影") == [1, 0]


def test_the_nearest_shot_is_last_and_the_item_is_never_its_own(loaded, fake_raw):
    task = reviews(ROWS, examples=[])
    (run,) = loaded(fake_raw, "llama").evaluate(task, shots=2, retrieve="bm25").runs
    assert run.prompt_of(run.items[4]) == (
        "Review: green apple\nIt is very good\n\nReview: red apple pie\nIt is very bad\n\n"
        "Review: apple pie\nIt is"
    )
    for item in run.items:
        shots = run.task_for(item).examples
        assert len(shots) == 2 and item.row not in shots


@pytest.mark.slow
def test_embeddings_find_meaning_and_are_computed_once(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    pool = [{"text": text} for text in ("Interest rates rose again.", "A puppy barked.", "Soup")]
    for times in (1, 0):
        told = []
        retriever = SimilarShots("embedding", reviews(), pool, told.append)
        assert retriever.nearest({"text": "noisy dogs"})[0] == 1
        assert retriever.nearest({"text": "central bank"})[0] == 0
        assert sum(each.label.startswith("Embedding") for each in told) == times
