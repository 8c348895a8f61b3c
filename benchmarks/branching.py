"""Taking another candidate at 512 tokens of context, beside an uncached pass."""

from functools import partial
from itertools import count

from common import GPT2, show

import lmtui
from lmtui.analysis.results import sample_text
from lmtui.bench.timing import alternate, rate
from lmtui.decoding.events import Draft


def contest(model):
    ids, others = model.tokenizer.encode(sample_text() * 3)[:512], count(300)

    def take():
        draft = Draft(ids=[*ids[:-1], next(others)], answer_start=512)
        return rate(partial(model.runner.predict, draft, lmtui.Settings(), 10))

    def uncached():
        model.local.backend.reset()
        return take()

    return alternate(model.info.engine, "an uncached pass", (take, uncached), 5)


for backend in ("torch", "llama"):
    with lmtui.load(GPT2, backend=backend) as model:
        show(contest(model))
