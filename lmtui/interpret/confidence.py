"""Confidence: the greedy answer's mean log-probability, and how far sampled answers agree.

Their agreement is measured as semantic entropy (Kuhn et al. 2023).
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import structs

from lmtui.decoding.events import Done, Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.decoding.settings import Settings
from lmtui.interpret import agreement as judging
from lmtui.interpret.attribution.results import (
    AGREEMENTS,
    ANSWER_TOKENS,
    MAX_SAMPLES,
    Agreement,
    Confidence,
    Group,
    Sample,
)
from lmtui.interpret.attribution.splitting import sentences
from lmtui.result import Provenance, measured, sha256
from lmtui.text.figures import count
from lmtui.text.thinking import split_thinking
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE, Report, ignore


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
    notes: Sequence[str] = (),
) -> Iterator[Confidence]:
    """A result as each answer ends. Sample n is written with the request's seed plus n.

    `notes` are those on how the prompt was made.
    """
    if not 2 <= samples <= MAX_SAMPLES:
        raise LmtuiError(f"samples must be from 2 to {MAX_SAMPLES}, not {samples:,}.")
    if agreement not in AGREEMENTS:
        raise LmtuiError(f"agreement must be one of {', '.join(AGREEMENTS)}, not '{agreement}'.")
    runner.info.check_reads(request.vocabulary)
    settings, replaced = _sampling(request.settings.seeded())
    settings = with_short_answers(settings, runner.tokenizer, request.ids)

    def results() -> Iterator[Confidence]:
        for greedy, drawn in _answers(runner, request, settings, samples, report):
            groups = _groups(drawn, question, agreement, answer)
            agreeing = sum(each.share for each in groups if each.has_answer)
            told = [*notes, *replaced, *_caveats(greedy, drawn, agreement, settings)]
            yield Confidence(
                mean_logprob=greedy.mean_logprob if greedy and greedy.text else None,
                greedy=greedy,
                entropy_bits=_entropy_bits(groups, len(drawn)),
                groups=groups,
                agreement=agreement,
                answer_share=None if answer is None else agreeing,
                samples=len(drawn),
                total_samples=samples,
                settings=settings,
                notes=told,
                warnings=told,
            )

    provenance = Provenance.of(
        runner.info.with_applied(request.intervention),
        data={"prompt": sha256(runner.tokenizer.decode(request.ids))},
        seeds=[settings.seed],
    )
    return measured(results(), provenance)


def _answers(
    runner: Runner, request: Request, settings: Settings, samples: int, report: Report
) -> Iterator[tuple[Sample | None, list[Sample]]]:
    """The greedy answer and the samples so far, as each ends. They are written in one batch."""
    likeliest = settings.replace(temperature=0.0, xtc_probability=0.0)
    all_settings = [likeliest, *(settings.next_seed(by=number) for number in range(samples))]
    requests = [structs.replace(request, settings=each, top=1) for each in all_settings]
    written: list[list[Token]] = [[] for _ in requests]
    ended: dict[int, Sample] = {}
    for event in runner.generate(requests):
        if isinstance(event, Token):
            written[event.sample].append(event)
            report(PULSE)
        elif isinstance(event, Done):
            number = event.sample or 0
            ended[number] = _sample(event, written[number], runner.info.raw_probabilities)
            if len(ended) == len(requests) and not any(each.text for each in ended.values()):
                raise LmtuiError(
                    f"None of the {samples} samples gave an answer in {settings.max_tokens:,} "
                    "tokens. Raise max tokens, or switch thinking off."
                )
            yield ended.get(0), [ended[number] for number in sorted(ended) if number]


def _sampling(settings: Settings) -> tuple[Settings, list[str]]:
    """Settings that always write the same would make any answer look certain."""
    is_greedy = settings.temperature == 0 or settings.top_k == 1
    if not (is_greedy or settings.top_p == 0 or settings.min_p == 1 or settings.beams > 1):
        return settings, []
    plain = settings.replace(temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, beams=1)
    return plain, ["Your settings always give one answer, so it was sampled at temperature 1."]


def _sample(done: Done, tokens: list[Token], has_raw_probabilities: bool) -> Sample:
    """A token that a server gives no probability for is often unlikely, so it leaves no mean."""
    known = [each.logprob for each in tokens if each.logprob is not None]
    has_mean = has_raw_probabilities and 0 < len(known) == len(tokens)
    return Sample(
        text=split_thinking(done.text, opened=done.thinking is not None)[1].strip(),
        ids=[each.id for each in tokens],
        seed=done.seed,
        mean_logprob=sum(known) / len(known) if has_mean else None,
        is_cut=done.reason in ("max_tokens", "context_full", "content_filter"),
    )


def _groups(
    drawn: list[Sample], question: str, agreement: Agreement, answer: str | None
) -> list[Group]:
    """The commonest and likeliest answers come first, so the groups form around those."""
    times = Counter(each.text for each in drawn)
    samples = [each for each in drawn if each.text]
    samples.sort(key=lambda each: (-times[each.text], -(each.mean_logprob or 0)))
    texts = [each.text for each in samples]
    agree = judging.judge([*texts, answer or ""], question, agreement)
    return [
        Group(
            text=samples[members[0]].text,
            share=len(members) / len(drawn),
            samples=[samples[at] for at in members],
            has_answer=answer is not None and agree(members[0], len(texts)),
        )
        for members in sorted(judging.cluster(len(texts), agree), key=len, reverse=True)
    ]


def _entropy_bits(groups: list[Group], samples: int) -> float:
    """A sample that gave no answer counts as a group of its own."""
    sizes = [len(each.samples) for each in groups]
    sizes += [1] * (samples - sum(sizes))
    return sum(size / samples * math.log2(samples / size) for size in sizes)


def _caveats(
    greedy: Sample | None, samples: list[Sample], agreement: Agreement, settings: Settings
) -> Iterator[str]:
    if greedy and greedy.text and greedy.mean_logprob is None:
        yield "The server did not give the model's own probability for each token of the answer."
    if empty := sum(not each.text for each in samples):
        yield f"{count(empty, 'sample')} gave no answer, which counts as agreeing with no other."
    cut = [each for each in samples if each.is_cut and each.text]
    if agreement == "words":  # only the first sentence is judged
        cut = [each for each in cut if len(sentences(each.text)) == 1]
    if cut:
        limit = count(settings.max_tokens, "token")
        yield f"{count(len(cut), 'answer')} had to be judged unfinished, after {limit}."
