"""What attribution and confidence report. These are also the fields of `--json`."""

from typing import Literal

from msgspec import Struct

from lmtui.decoding.settings import Settings
from lmtui.interpret.attribution.parts import Kind
from lmtui.result import Result
from lmtui.text.images import Box

Method = Literal["leave-one-out", "random masks"]
Unit = Literal["part", "sentence", "word", "region"]
Verdict = Literal["context", "together", "memory", "against", "unknown"]
Agreement = Literal["words", "exact", "number"]

FEW_SOURCES = 32
"""Up to this many, leaving each out costs less than the random masks would."""
MIN_MASKS, MAX_MASKS = 16, 4096
_FAINTEST = 0.05
"""Of the strongest score. Weaker sources stay unlit, even if they pass the threshold."""
SAMPLES, MAX_SAMPLES = 10, 256
ANSWER_TOKENS = 48
"""The usual limit on an answer that is written only to be explained, or compared with others."""

AGREEMENTS: dict[Agreement, str] = {
    "words": "Answers agree if they give the number or name asked for, or share most key words.",
    "exact": "Answers agree if they are the same but for case, punctuation and articles.",
    "number": "Answers agree if the last number in them is the same.",
}


class _Explanation(Result, frozen=True, kw_only=True):
    notes: list[str]
    """Those of `warnings` that are about this answer, and not about the model or a file."""


class Source(Struct, frozen=True, kw_only=True):
    """A stretch of the prompt, and how much the answer depends on it."""

    text: str
    start: int
    end: int
    """In characters, into the text that `where` names."""
    score: float | None
    """The nats that the answer loses without it. None only while the measuring goes on."""
    where: str
    """`prompt`, a file's name, `shot 2`, `turn 1` and so on."""
    kind: Kind
    unit: Unit
    part: int
    """The index of the first `Part` of that text."""
    image: int | None = None
    box: Box | None = None
    """For a region: which of the prompt's images it is in, and where."""


class Attribution(_Explanation, frozen=True, kw_only=True):
    """It arrives several times, as the masks are measured."""

    answer: str
    sources: list[Source]
    """Strongest first."""
    question: list[Source]
    """What asks for the answer. It stays in while the sources are taken out."""
    verdict: Verdict | None
    """None until the end, and for the inside of one source."""
    threshold: float
    """The score from which a source is said to matter."""
    rounding: float = 0.0
    """A smaller score may come from the engine's rounding alone. It never exceeds `threshold`."""
    logprob: float
    """The answer's log-probability. Among labels, its log-odds against all the others."""
    logprob_without: float | None
    """The same with all of `sources` taken out."""
    is_label: bool
    method: Method
    r2: float | None
    """For random masks, how well the fit predicts masks that it was not given, from 0 to 1."""
    masks: int
    total_masks: int

    @property
    def is_final(self) -> bool:
        return self.masks == self.total_masks

    def matters(self, source: Source) -> bool:
        return source.score is not None and abs(source.score) >= self.threshold

    def strengths(self) -> list[tuple[Source, float]]:
        """The sources that light up, each with its score as a share of the strongest."""
        scored = [(each, each.score or 0.0) for each in self.sources if self.matters(each)]
        largest = max((abs(score) for _, score in scored), default=0.0)
        shares = [(each, score / largest) for each, score in scored]
        return [(each, share) for each, share in shares if abs(share) >= _FAINTEST]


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


class Confidence(_Explanation, frozen=True, kw_only=True):
    """It arrives several times, as the answers end."""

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

    @property
    def is_final(self) -> bool:
        return self.greedy is not None and self.samples == self.total_samples
