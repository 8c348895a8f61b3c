"""Confidence as semantic entropy (Kuhn et al. 2023): sample answers, and group those that agree."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec import structs

from lmtui.decoding.events import Done, Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.explain import agreement as judging
from lmtui.explain.results import (
    AGREEMENTS,
    ANSWER_TOKENS,
    MAX_SAMPLES,
    Agreement,
    Confidence,
    Group,
    Sample,
)
from lmtui.explain.splitting import sentences
from lmtui.progress import PULSE, Report, ignore
from lmtui.text.figures import count
from lmtui.text.thinking import split_thinking
from lmtui.text.tokenizer import Tokenizer


def with_short_answers(settings: Settings, tokenizer: Tokenizer, prompt: list[int]) -> Settings:
    """Unless a limit was set, or the model needs room to think before it answers."""
    if "max_tokens" in settings.changed():
        return settings
    style = tokenizer.chat.style if tokenizer.chat_template else None
    if style and not tokenizer.decode(prompt[-16:]).rstrip().endswith((style.close, style.empty)):
        return settings
    return settings.replace(max_tokens=ANSWER_TOKENS)


def confidence(
    runner: Runner,
    request: Request,
    question: str,
    samples: int,
    agreement: Agreement,
    answer: str | None = None,
    report: Report = ignore,
) -> Iterator[Confidence]:
    """A result as each sample ends. Sample n is written with the request's seed plus n."""
    if not 2 <= samples <= MAX_SAMPLES:
        raise LmtuiError(f"samples must be from 2 to {MAX_SAMPLES}, not {samples:,}.")
    if agreement not in AGREEMENTS:
        raise LmtuiError(f"agreement must be one of {', '.join(AGREEMENTS)}, not '{agreement}'.")
    settings, notes = _sampling(request.settings.seeded())
    settings = with_short_answers(settings, runner.tokenizer, request.ids)
    requests = [
        structs.replace(request, settings=settings.next_seed(by=number), top=1)
        for number in range(samples)
    ]
    written: list[list[Token]] = [[] for _ in requests]
    ended: dict[int, Sample] = {}
    for event in runner.generate(requests):
        if isinstance(event, Token):
            written[event.sample].append(event)
            report(PULSE)
        elif isinstance(event, Done):
            number = event.sample or 0
            ended[number] = _sample(event, written[number], runner.info.raw_probabilities)
            so_far = [ended[number] for number in sorted(ended)]
            groups = _groups([each for each in so_far if each.text], question, agreement, answer)
            if not groups and len(ended) == samples:
                raise LmtuiError(
                    f"None of the {samples} samples gave an answer in {settings.max_tokens:,} "
                    "tokens. Raise max tokens, or switch thinking off."
                )
            agreeing = sum(each.share for each in groups if each.has_answer)
            yield Confidence(
                entropy_bits=sum(each.share * math.log2(1 / each.share) for each in groups),
                groups=groups,
                agreement=agreement,
                answer_share=None if answer is None else agreeing,
                samples=len(ended),
                total_samples=samples,
                settings=settings,
                notes=[*notes, *_caveats(so_far, agreement, settings)],
            )


def _sampling(settings: Settings) -> tuple[Settings, list[str]]:
    """Settings that always write the same would make any answer look certain."""
    is_greedy = settings.temperature == 0 or settings.top_k == 1
    if not (is_greedy or settings.top_p == 0 or settings.min_p == 1 or settings.beams > 1):
        return settings, []
    plain = settings.replace(temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, beams=1)
    return plain, ["Your settings always give one answer, so it was sampled at temperature 1."]


def _sample(done: Done, tokens: list[Token], has_raw_probabilities: bool) -> Sample:
    mean = sum(each.logprob for each in tokens) / len(tokens) if tokens else None
    return Sample(
        text=split_thinking(done.text, opened=done.thinking is not None)[1].strip(),
        ids=[each.id for each in tokens],
        seed=done.seed,
        mean_logprob=mean if has_raw_probabilities else None,
        is_cut=done.reason in ("max_tokens", "context_full"),
    )


def _groups(
    samples: list[Sample], question: str, agreement: Agreement, answer: str | None
) -> list[Group]:
    """The commonest and likeliest answers come first, so the groups form around those."""
    times = Counter(each.text for each in samples)
    samples = sorted(samples, key=lambda each: (-times[each.text], -(each.mean_logprob or 0)))
    found = judging.group([each.text for each in samples], question, agreement)

    def has_answer(text: str) -> bool:
        return answer is not None and len(judging.group([answer, text], question, agreement)) == 1

    return [
        Group(
            text=samples[members[0]].text,
            share=len(members) / len(samples),
            samples=[samples[at] for at in members],
            has_answer=has_answer(samples[members[0]].text),
        )
        for members in sorted(found, key=len, reverse=True)
    ]


def _caveats(samples: list[Sample], agreement: Agreement, settings: Settings) -> Iterator[str]:
    if empty := sum(not each.text for each in samples):
        yield f"{count(empty, 'sample')} gave no answer, and the shares leave that out."
    cut = [each for each in samples if each.is_cut and each.text]
    if agreement == "words":  # only the first sentence is judged
        cut = [each for each in cut if len(sentences(each.text)) == 1]
    if cut:
        limit = count(settings.max_tokens, "token")
        yield f"{count(len(cut), 'answer')} had to be judged unfinished, after {limit}."
