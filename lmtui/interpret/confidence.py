"""Confidence: the greedy answer's mean log-probability, and how far sampled answers agree.

Their agreement is measured as semantic entropy (Kuhn et al. 2023).
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, structs

from lmtui.decoding.events import Done, Token
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings
from lmtui.jobs import Job, LoadedModel
from lmtui.result import Provenance, Result, sha256
from lmtui.text.figures import count
from lmtui.text.thinking import split_thinking
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE

SAMPLES, MAX_SAMPLES = 10, 256
ANSWER_TOKENS = 48
"""The usual limit on an answer that is written only to be explained, or compared with others."""
Agreement = Literal["words", "exact", "number"]
AGREEMENTS: dict[Agreement, str] = {
    "words": "Answers agree if they give the number or name asked for, or share most key words.",
    "exact": "Answers agree if they are the same but for case, punctuation and articles.",
    "number": "Answers agree if the last number in them is the same.",
}


class Sample(Struct, frozen=True, kw_only=True):
    text: str
    """Without any thinking block."""
    ids: list[int]
    """All that was written."""
    seed: int
    mean_logprob: float | None
    """Of all its tokens. None if a server does not give the raw probability of each."""
    is_cut: bool
    """Whether it reached the limit on tokens, or the end of the context."""


class Group(Struct, frozen=True, kw_only=True):
    """Answers that agree."""

    text: str
    """The commonest of them, which is also the first of `samples`."""
    share: float
    """Of all the samples, with those that gave no answer."""
    samples: list[Sample]
    has_answer: bool = False
    """Whether the answer that was asked about agrees with its text."""


class Confidence(Result, frozen=True, kw_only=True):
    """How sure a model is. It arrives several times, as the answers end."""

    mean_logprob: float | None
    """The greedy answer's, for each token: the nearer to 0, the surer the model is. None if that
    answer is empty, or has no `mean_logprob`."""
    greedy: Sample | None
    """The answer that takes the likeliest token at each step. None only until it has ended."""
    entropy_bits: float
    """Of the samples: 0 if all agree, and log2 of their number if none do. One that gave no answer
    agrees with none."""
    groups: list[Group]
    """Largest first."""
    agreement: Agreement
    answer_share: float | None
    """If an answer was asked about, the share of the samples that agree with it."""
    samples: int
    """How many have ended, counting those that gave no answer and are in no group."""
    total_samples: int
    settings: Settings
    notes: list[str]
    """Those of `warnings` that are about this answer, and not about the model or a file."""

    @property
    def is_final(self) -> bool:
        return self.greedy is not None and self.samples == self.total_samples


class MeasureConfidence(Job[Confidence], frozen=True):
    """Writes the greedy answer and several samples in one batch, and groups those that agree."""

    request: Request
    """The prompt and the settings. Sample n is written with its seed plus n."""
    question: str
    """The message that is answered. Words that an answer only repeats from it do not count."""
    samples: int = SAMPLES
    agreement: Agreement = "words"
    answer: str | None = None
    """An answer to compare the samples with."""
    notes: tuple[str, ...] = ()
    """What the user should know about how the prompt was made."""

    def __post_init__(self) -> None:
        if not 2 <= self.samples <= MAX_SAMPLES:
            raise LmtuiError(f"samples must be from 2 to {MAX_SAMPLES}, not {self.samples:,}.")
        if self.agreement not in AGREEMENTS:
            names = ", ".join(AGREEMENTS)
            raise LmtuiError(f"agreement must be one of {names}, not '{self.agreement}'.")

    def run(self, model: LoadedModel) -> Iterator[Confidence]:
        """Gives a result as each answer ends."""
        settings, replaced = _sampling(self.request.settings.seeded())
        settings = with_short_answers(settings, model.tokenizer, self.request.ids)
        provenance = Provenance.of(
            model.runner.with_intervention(self.request.intervention).info,
            data={"prompt": sha256(model.tokenizer.decode(self.request.ids))},
            seeds=[settings.seed],
        )
        for greedy, drawn in self._answers(model, settings):
            groups = _groups(drawn, self.question, self.agreement, self.answer)
            agreeing = sum(each.share for each in groups if each.has_answer)
            notes = [*self.notes, *replaced, *_caveats(greedy, drawn, self.agreement, settings)]
            yield Confidence(
                mean_logprob=greedy.mean_logprob if greedy and greedy.text else None,
                greedy=greedy,
                entropy_bits=_entropy_bits(groups, len(drawn)),
                groups=groups,
                agreement=self.agreement,
                answer_share=None if self.answer is None else agreeing,
                samples=len(drawn),
                total_samples=self.samples,
                settings=settings,
                notes=notes,
                warnings=notes,
                provenance=provenance,
            )

    def _answers(
        self, model: LoadedModel, settings: Settings
    ) -> Iterator[tuple[Sample | None, list[Sample]]]:
        """Gives the greedy answer and the samples so far, as each ends."""
        likeliest = settings.replace(temperature=0.0, xtc_probability=0.0)
        all_settings = [
            likeliest,
            *(settings.next_seed(by=number) for number in range(self.samples)),
        ]
        requests = [structs.replace(self.request, settings=each, top=1) for each in all_settings]
        written: list[list[Token]] = [[] for _ in requests]
        ended: dict[int, Sample] = {}
        for event in model.runner.generate(requests):
            if isinstance(event, Token):
                written[event.sample].append(event)
                model.report(PULSE)
            elif isinstance(event, Done):
                number = event.sample or 0
                ended[number] = _sample(event, written[number], model.info.raw_probabilities)
                if len(ended) == len(requests) and not any(each.text for each in ended.values()):
                    raise LmtuiError(
                        f"None of the {self.samples} samples gave an answer in "
                        f"{settings.max_tokens:,} tokens. Raise max tokens, or switch thinking off."
                    )
                yield ended.get(0), [ended[number] for number in sorted(ended) if number]


def with_short_answers(settings: Settings, tokenizer: Tokenizer, prompt: list[int]) -> Settings:
    """Limits an answer's length, unless a limit is set or the model needs room to think."""
    if "max_tokens" in settings.changed():
        return settings
    style = tokenizer.chat.style if tokenizer.chat_template else None
    if style and not tokenizer.decode(prompt[-16:]).rstrip().endswith((style.close, style.empty)):
        return settings
    return settings.replace(max_tokens=ANSWER_TOKENS)


def _sampling(settings: Settings) -> tuple[Settings, list[str]]:
    """Replaces settings that always write the same, which would make any answer look certain."""
    is_greedy = settings.temperature == 0 or settings.top_k == 1
    if not (is_greedy or settings.top_p == 0 or settings.min_p == 1 or settings.beams > 1):
        return settings, []
    plain = settings.replace(temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, beams=1)
    return plain, ["Your settings always give one answer, so it was sampled at temperature 1."]


def _sample(done: Done, tokens: list[Token], has_raw_probabilities: bool) -> Sample:
    """Sums up an answer. A token with no probability is often unlikely, so it leaves no mean."""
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
    """Groups the answers that agree, around the commonest and likeliest."""
    from lmtui.interpret.agreement import cluster, judge

    times = Counter(each.text for each in drawn)
    samples = [each for each in drawn if each.text]
    samples.sort(key=lambda each: (-times[each.text], -(each.mean_logprob or 0)))
    texts = [each.text for each in samples]
    agree = judge([*texts, answer or ""], question, agreement)
    return [
        Group(
            text=samples[members[0]].text,
            share=len(members) / len(drawn),
            samples=[samples[at] for at in members],
            has_answer=answer is not None and agree(members[0], len(texts)),
        )
        for members in sorted(cluster(len(texts), agree), key=len, reverse=True)
    ]


def _entropy_bits(groups: list[Group], samples: int) -> float:
    """Returns the groups' entropy. A sample that gave no answer is a group of its own."""
    sizes = [len(each.samples) for each in groups]
    sizes += [1] * (samples - sum(sizes))
    return sum(size / samples * math.log2(samples / size) for size in sizes)


def _caveats(
    greedy: Sample | None, samples: list[Sample], agreement: Agreement, settings: Settings
) -> Iterator[str]:
    from lmtui.interpret.attribution.splitting import sentences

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
