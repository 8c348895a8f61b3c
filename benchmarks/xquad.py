"""Attribution and confidence on XQuAD, with SmolLM2-135M.

python benchmarks/xquad.py xquad.en.json sources|confidence|headline|speed [QUESTIONS] [BACKEND]

sources     how often the gold answer's top source is the sentence that holds it
confidence  how well the mean log-probability and the entropy tell right answers from wrong
headline    the same for the mean log-probability alone, which needs few samples
speed       attribution against one plain, uncached pass for each of the same masks

A line of JSON for each question goes to standard error.
"""

import json
import random
import sys
import time
from pathlib import Path

import msgspec
import numpy as np
from common import SMOL

import lmtui
from lmtui.eval.metrics import contains

LOWEST = -99.0


def questions(path, count):
    """A fixed random draw, of which a smaller one is the beginning."""
    found = [
        (paragraph["context"], asked["question"].strip(), asked["answers"][0])
        for article in json.loads(Path(path).read_text("utf-8"))["data"]
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]
    random.Random(0).shuffle(found)
    for context, question, gold in found[:count]:
        yield f"{context}\n\nQuestion: {question}\nAnswer:", gold["text"], gold["answer_start"]


def log(**values):
    print(msgspec.json.encode(values).decode(), file=sys.stderr, flush=True)


def sources(model, items):
    hits, chances = [], []
    for prompt, gold, start in items:
        result = lmtui.attribute(model, prompt, gold)
        top = result.sources[0]
        hits.append(top.start <= start < top.end)
        chances.append(1 / len(result.sources))
        log(hit=hits[-1], start=start, result=result)
    print(f"The top source holds it in {sum(hits)} of {len(hits)}; chance is {sum(chances):.0f}")


def auroc(scores, is_right):
    """The chance that a right answer scores above a wrong one. A tie counts half."""
    gaps = scores[is_right][:, None] - scores[~is_right]
    return float(np.mean((gaps > 0) + 0.5 * (gaps == 0)))


def measure(model, prompt, settings, samples):
    """The greedy answer, and the scores. Where there is no answer, they are the lowest of all."""
    try:
        result = lmtui.confidence(model, prompt, chat=False, settings=settings, samples=samples)
    except lmtui.LmtuiError as error:
        if "samples gave an answer" not in str(error):
            raise
        return "", LOWEST, LOWEST
    log(result=result)
    mean = LOWEST if result.mean_logprob is None else result.mean_logprob
    return result.greedy.text, mean, -result.entropy_bits


def confidence(model, items, samples=10, names=("mean log-probability", "entropy")):
    """The greedy answer is right if it holds the gold one."""
    rows, is_answered = [], []
    settings = lmtui.Settings(stop=("\n",), max_tokens=24, seed=0)
    for prompt, gold, _ in items:
        greedy, *scores = measure(model, prompt, settings, samples)
        rows.append((contains(greedy, gold), *scores))
        is_answered.append(bool(greedy))
        log(right=rows[-1][0], greedy=greedy, gold=gold, scores=scores)
    table = np.array(rows)
    answered = table[is_answered]
    print(f"{table[:, 0].sum():.0f} of {len(table)} greedy answers are right")
    print(f"{len(table) - len(answered)} are empty")
    draws = table[np.random.default_rng(0).integers(len(table), size=(2000, len(table)))]
    for column, name in enumerate(names, 1):
        values = [auroc(each[:, column], each[:, 0] == 1) for each in (table, *draws)]
        low, high = np.nanpercentile(values[1:], (2.5, 97.5))
        print(f"AUROC of the {name}: {values[0]:.2f} (95% bootstrap {low:.2f} to {high:.2f})")
        print(f"  without the empty ones: {auroc(answered[:, column], answered[:, 0] == 1):.2f}")


def headline(model, items):
    confidence(model, items, samples=2, names=("mean log-probability",))


def plain_pass(model, ids, given):
    """All of the text through the model, with logits only where the answer is."""
    backend = model.local.backend
    if model.info.backend == "torch":
        import torch

        with torch.inference_mode():
            output = backend.model(
                torch.tensor([ids[:-1]]), use_cache=False, logits_to_keep=len(ids) - given
            )
        return float(output.logits[0].log_softmax(1)[range(len(ids) - given), ids[given:]].sum())
    backend.reset()
    (rows,) = backend.rows(ids[:-1], given)
    return sum(rows.logprobs(range(len(rows)), ids[given:]))


def speed(model, items):
    """The two take turns, question by question. Attribution starts from an empty cache."""
    logprobs, scored = model.runner.logprobs, []

    def recorded(continuations, intervention):
        values = logprobs(continuations, intervention)
        scored.extend(zip(continuations, values, strict=True))
        return values

    model.runner.logprobs = recorded
    lmtui.attribute(model, "One. Two. Three?", "Four")  # the backend checks itself at first use
    ours = plain = worst = 0.0
    for prompt, gold, _ in items:
        scored.clear()
        model.local.backend.reset()
        started = time.perf_counter()
        lmtui.attribute(model, prompt, gold)
        middle = time.perf_counter()
        worst = max(worst, *(abs(plain_pass(model, *each) - value) for each, value in scored))
        ours, plain = ours + middle - started, plain + time.perf_counter() - middle
        log(masks=len(scored), ours=ours, plain=plain)
    print(f"{ours:.1f} s against {plain:.1f} s: {plain / ours:.2f}x; within {worst:.1e} nats")


path, work, *rest = sys.argv[1:]
with lmtui.load(SMOL, backend=rest[1] if rest[1:] else "torch", context=2048) as model:
    print(model.info.summary)
    run = {"sources": sources, "confidence": confidence, "headline": headline, "speed": speed}[work]
    run(model, questions(path, int(rest[0]) if rest else 100))
