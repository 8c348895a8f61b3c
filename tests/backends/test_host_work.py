"""Python's work for a token does not grow with the text. Work is counted here, and never timed."""

import copy
import cProfile
import random
import tracemalloc
from itertools import islice

import numpy as np
import pytest
from shapes import random_model
from vectors import foreign_vector, random_directions

from lmtui.backends.cached_text import CachedText
from lmtui.backends.ids import GrowingIds, IdSlice
from lmtui.backends.intervention import Intervention
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings

SHORT, LONG, STEPS = 300, 2100, 9
ONE_HEAD = {"num_attention_heads": 1, "num_key_value_heads": 1}


class Counted(int):
    """An id that counts how often it is hashed or compared."""

    uses = 0

    def _counting(method):
        def run(*arguments):
            Counted.uses += 1
            return method(*arguments)

        return run

    __hash__, __eq__, __lt__ = map(_counting, (int.__hash__, int.__eq__, int.__lt__))


def work(length, case, vector):
    """Returns the calls, the uses of ids and the most bytes allocated, for some steps."""
    import torch

    from lmtui.bench.random_models import runner_for

    model = copy.deepcopy(random_model("llama", max_position_embeddings=2 * LONG, **ONE_HEAD))
    runner = runner_for(model, "captured", speculates=case == "drafts")
    same = torch.zeros(32, 64).index_fill(1, torch.tensor([10]), 99)
    backend = runner.model.backend
    for each in [backend, backend.forked(True)] if case == "steered" else [backend]:
        each.captured.recorder = lambda step: lambda: same
        each.captured.forget()
    fields = {"intervention": Intervention.of({vector: 1}), "unsteered": True}
    settings = Settings(seed=0, top_p=0.95, max_tokens=4000)
    starts = {"batch": [[], []], "tails": [[3], [4]]}.get(case, [[]])
    requests = [
        Request.after(
            [*start, *(Counted(10) for _ in range(length // len(starts) if start else length))],
            settings,
            **fields if case == "steered" else {},
        )
        for start in starts
    ]
    events = runner.generate(requests)
    list(islice(events, 40))
    Counted.uses, peaks = 0, []
    with cProfile.Profile() as profile:
        tracemalloc.start()
        for _ in range(STEPS):
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            list(islice(events, 32 if case == "drafts" else len(requests)))
            peaks.append(tracemalloc.get_traced_memory()[1] - before)
        tracemalloc.stop()
    return sum(each.callcount for each in profile.getstats()), Counted.uses, np.median(peaks)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["alone", "drafts", "steered", "batch", "tails"])
def test_a_token_of_a_long_text_takes_no_more_work(case, tmp_path):
    vector = foreign_vector(tmp_path / "v.gguf", random_directions([1], 32))
    short, long = (work(length, case, vector) for length in (SHORT, LONG))
    assert long[0] < 1.05 * short[0] and long[1] <= short[1] + STEPS
    # One copy of the ids takes 8 bytes a token. A tree's mask takes one for each of its tails.
    assert long[2] < short[2] + (5 if case == "tails" else 1) * LONG


def test_remembered_rows_and_shared_lengths_agree_with_plain_lists():
    chance, text, rows = random.Random(0), CachedText(), {}
    growing = [GrowingIds(), GrowingIds()]
    for number in range(3000):
        ids = chance.choice(growing)
        if len(ids) > 5:
            growing[growing.index(ids)] = ids = GrowingIds(ids[: chance.randrange(4)])
        ids.append(chance.randrange(2))
        if chance.random() < 0.3:
            text.cut(chance.randint(0, len(text.ids)))
        shared = max(n for n in range(len(ids) + 1) if text.ids[:n] == ids[:n])
        assert text.shared_with(ids) == shared
        row = rows.pop(tuple(ids), None)
        assert text.row_after(ids) == row
        if row is None:
            text.cut(shared)
            text.ids += ids[shared:]
            text.remember(row := number)
        rows = dict([*rows.items(), (tuple(ids), row)][-16:])


def test_growing_ids_can_only_grow_and_their_slices_are_views():
    ids = GrowingIds([5, 6, 7, 8])
    for change in (ids.pop, ids.clear, lambda: ids.__setitem__(0, 1), lambda: ids.__delitem__(0)):
        with pytest.raises(TypeError, match="appended"):
            change()
    tail = IdSlice(ids, 1, 4)
    assert (list(tail), tail[-1], list(tail[-1:]), list(tail[5:])) == ([6, 7, 8], 8, [8], [])
    assert {IdSlice(ids, 1, 3): "before"}[tail[:-1]] == "before"
    assert tail != IdSlice(GrowingIds([5, 9, 9, 9]), 1, 4)
