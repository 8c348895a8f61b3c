"""Ways to use a backend that its cache must not show in its logits."""

import random


def exercise(backend, rounds=8, longest=60):
    """Rewinds, trees, and batches that grow, shrink and gain members. Yields ids and their row."""
    chance = random.Random(0)

    def tokens(least, most):
        return chance.choices(range(10, 13), k=chance.randint(least, most))

    ids = tokens(20, 20)
    for _ in range(rounds):
        ids = (ids[: chance.randint(len(ids) // 2, len(ids))] + tokens(1, 20))[: longest - 16]
        yield ids, backend.logits(ids)
        tails = [tokens(0, 10) for _ in range(4)]
        for _ in range(4):
            for tail, row in zip(tails, backend.logits_after(ids, tails), strict=True):
                yield ids + tail, row
            tails = [tail + tokens(1, 1) for tail in chance.choices(tails, k=3)] + [tokens(1, 6)]
