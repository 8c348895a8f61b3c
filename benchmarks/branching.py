"""Taking another candidate at 512 tokens of context, beside two kinds of uncached pass."""

from functools import partial
from itertools import count

import torch
from common import GPT2, show
from transformers import AutoModelForCausalLM

import lmtui
from lmtui.bench.peers import alternate, rate
from lmtui.comparison.windows import sample_text
from lmtui.decoding.request import Request

PLAIN = AutoModelForCausalLM.from_pretrained(GPT2)


def contest(model):
    ids, others = model.tokenizer.encode(sample_text() * 3)[:512], count(300)

    def take():
        request = Request(ids=[*ids[:-1], next(others)], answer_start=512)
        return rate(partial(model.runner.predict, request))

    def uncached():
        model.local.backend.reset()
        return take()

    @torch.inference_mode()
    def plain():
        return rate(partial(PLAIN, torch.tensor([ids]), use_cache=False))

    show(alternate(model.info.engine, "an uncached pass of transformers", (take, plain), 5))
    show(alternate(model.info.engine, "an uncached pass of our own", (take, uncached), 5))


for backend in ("torch", "llama"):
    with lmtui.load(GPT2, backend=backend) as model:
        contest(model)
