"""What `lmtui bench` times."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from msgspec import structs

from lmtui.api.model import Model
from lmtui.backends.loading import gguf_of, open_checkpoint, open_tokenizer
from lmtui.bench.peers import BareLlama, Ratio, alternate, rate, transformers_generate
from lmtui.comparison.windows import sample_text
from lmtui.decoding.events import Done
from lmtui.decoding.processors import StepContext
from lmtui.decoding.sampler import Distribution
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelOptions
from lmtui.text.prompt import Message
from lmtui.util import machine
from lmtui.util.errors import LmtuiError, needing
from lmtui.util.progress import Report

_TOKENS = 96
_PROSE = "The harbour was quiet that morning, and"
_SAMPLED: dict[str, Any] = {"temperature": 1.0, "top_p": 0.95, "seed": 1}
_BARE = "llama.cpp's bare greedy loop"


@contextmanager
def _on_llama(options: ModelOptions, report: Report) -> Iterator[tuple[Model, BareLlama]]:
    if options.is_gguf:
        raise LmtuiError("The benchmarks need both backends. Name a model that is not a GGUF.")
    options = options.on("llama")
    with Model(options, report) as model:
        path = gguf_of(*open_checkpoint(options, report), options, report)
        yield model, BareLlama(path, options.threads or machine.default_threads())


def _decoding(work: str, options: ModelOptions, rounds: int, report: Report) -> Ratio:
    paragraph = sample_text().split("\n\n")[1]
    with _on_llama(options, report) as (model, bare):
        if work == "edit":
            flawed = paragraph.replace("the water", "the watter")
            prompt = model.prompt(f"Correct the spelling, and change nothing else:\n\n{flawed}")
        else:
            prompt = model.prompt(_PROSE if work == "prose" else f"{paragraph}\n" * 3, chat=False)
        settings = Settings(**_SAMPLED if work == "prose" else {"temperature": 0.0})
        settings = settings.replace(max_tokens=_TOKENS)

        def ours() -> float:
            model.local.backend.reset()
            events = model.generate(prompt, settings)
            next(events)  # the first token waits for the prompt
            tokens: list[object] = []
            return rate(lambda: tokens.extend(events)) * (len(tokens) - 1)

        return alternate(
            work, _BARE, (ours, partial(bare.decode, prompt.ids, _TOKENS)), rounds, report
        )


def prefill(options: ModelOptions, rounds: int, report: Report) -> Ratio:
    with _on_llama(options, report) as (model, bare):
        ids = model.tokenizer.encode(sample_text() * 3)[:512]
        ours = partial(_prefill_speed, model, ids)
        sides = (ours, partial(rate, partial(bare.read, ids), len(ids)))
        return alternate("prefill", "llama-cpp-python's defaults", sides, rounds, report)


def repeatable(options: ModelOptions, rounds: int, report: Report) -> Ratio:
    """Times the prefill of 512 tokens with `--repeatable`, beside that without."""
    options = options.on("llama")
    with (
        Model(structs.replace(options, repeatable=True), report) as ours,
        Model(options, report) as plain,
    ):
        ids = plain.tokenizer.encode(sample_text() * 3)[:512]
        sides = (partial(_prefill_speed, ours, ids), partial(_prefill_speed, plain, ids))
        return alternate("repeatable", "the usual prefill", sides, rounds, report)


def _prefill_speed(model: Model, ids: list[int]) -> float:
    model.local.backend.reset()
    return rate(partial(model.local.backend.logits, ids), len(ids))


def turns(options: ModelOptions, rounds: int, report: Report) -> Ratio:
    """Times the wait for the first token of a chat's tenth answer, beside that of its first."""
    sentences = [each.strip() + "." for each in sample_text().split(".")[:10]]
    with Model(options, report) as model:

        def first_token(turn: int) -> float:
            history = [Message(role, text) for text in sentences[:turn] for role in _ROLES]
            raw = "" if model.info.has_chat_template else " ".join(sentences[:turn] * 2)
            ask = partial(model.prompt, history=history)
            model.local.backend.reset()
            if turn:
                model.next(ask(raw + " Well"))  # the earlier turns are in the cache, as in a chat
            return rate(lambda: model.next(ask(f"{raw} Why would a captain distrust a chart?")))

        sides = (partial(first_token, 9), partial(first_token, 0))
        return alternate("turns", "the first turn", sides, rounds, report)


def torch(options: ModelOptions, rounds: int, report: Report) -> Ratio:
    options = options.on("torch")
    with needing("torch"):
        from transformers import AutoModelForCausalLM

        from lmtui.backends.pytorch.loading import load_network
    with Model(options, report) as model:
        theirs = load_network(
            AutoModelForCausalLM, open_checkpoint(options, report)[0], options, report
        )
        prompt, ban = model.prompt(_PROSE, chat=False), sorted(model.tokenizer.end_ids)

        def ours() -> None:
            model.local.backend.reset()
            list(model.generate(prompt, max_tokens=64, ban=ban, **_SAMPLED))

        sides = (
            partial(rate, ours, 64),
            partial(rate, partial(transformers_generate, theirs, prompt.ids, 64), 64),
        )
        return alternate("torch", "transformers' generate with scores", sides, rounds, report)


def batch(options: ModelOptions, rounds: int, report: Report) -> Ratio:
    """Times sixteen answers of 64 tokens at once, beside the same answers one at a time."""
    with Model(options, report) as model:
        prompt = model.prompt(_PROSE, chat=False)
        settings = Settings(**_SAMPLED).replace(max_tokens=64)

        def speed(samples: int) -> float:
            model.local.backend.reset()
            tokens, started = 0, perf_counter()
            for first in range(0, 16, samples):
                events = model.generate(prompt, settings.next_seed(by=first), samples=samples)
                tokens += sum(event.tokens for event in events if isinstance(event, Done))
            return tokens / (perf_counter() - started)

        sides = (partial(speed, 16), partial(speed, 1))
        return alternate("batch", "one answer at a time", sides, rounds, report)


def sampler(options: ModelOptions, rounds: int, report: Report) -> Ratio:
    """Times the sampler on rows shaped like a model's: Zipf's law, in a random order."""
    tokenizer, random = open_tokenizer(options, report), np.random.default_rng(0)
    tokenizer.size = size = 150_000
    logits = (-1.3 * np.log(np.arange(1, size + 1))).astype(np.float32)
    rows = [random.permutation(logits) for _ in range(50)]

    def ours() -> None:
        for at, row in enumerate(rows):
            distribution = Distribution(row, StepContext(Settings(**_SAMPLED), tokenizer, [0] * at))
            distribution.predict(10, distribution.draw())

    sides = (
        partial(rate, ours, 50),
        partial(rate, lambda: [np.argsort(row)[0] for row in rows], 50),
    )
    return alternate("sampler", "one NumPy argsort", sides, rounds, report)


_ROLES: tuple[Any, ...] = ("user", "assistant")
CONTESTS: dict[str, Callable[[ModelOptions, int, Report], Ratio]] = {
    **{work: partial(_decoding, work) for work in ("prose", "copy", "edit")},
    **{
        contest.__name__: contest for contest in (prefill, repeatable, turns, batch, torch, sampler)
    },
}
