"""What scoring and comparing report. These are also the fields of `--json`."""

from pathlib import Path
from typing import Self

from msgspec import Struct

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Token
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.result import Provenance, Result

MAX_TEXT_MEGABYTES = 20
MAX_COMPARED_TOKENS = 100_000


class Guess(Struct, frozen=True, gc=False):
    id: int
    text: str
    p: float


class ScoredToken(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    index: int
    id: int
    text: str
    hex: str = ""
    """The token's bytes, where they are not whole characters."""
    logprob: float | None
    """None for a first token, which nothing comes before."""
    rank: int = 0
    entropy_bits: float = 0.0
    candidates: list[Guess] = []

    @property
    def piece(self) -> bytes:
        return bytes.fromhex(self.hex) or self.text.encode()


class ScoringProtocol(Struct, frozen=True):
    """A perplexity means nothing without these."""

    window: int
    stride: int
    bos: bool
    """Whether each window opens with the model's start token, which is not scored."""

    @property
    def summary(self) -> str:
        start = "BOS" if self.bos else "no BOS"
        return f"window {self.window:,} · stride {self.stride:,} · {start}"


class Score(Result, frozen=True, kw_only=True):
    window: int
    stride: int
    bos: bool
    model: ModelInfo
    perplexity: float
    bits_per_byte: float
    scored_tokens: int
    tokens_per_s: float
    surprising: list[ScoredToken] = []
    """The least likely tokens, least likely first."""
    tokens: list[ScoredToken] = []

    @property
    def protocol(self) -> ScoringProtocol:
        return ScoringProtocol(self.window, self.stride, self.bos)


class Continuation(Result, frozen=True, kw_only=True):
    """One way in which an opening goes on."""

    source: str
    opening: str
    text: str
    p: list[float]
    """The model's probability of each token."""
    perplexity: float
    repetition: float
    """The share of its runs of four tokens that came earlier in it."""
    tokens: list[str] = []
    """The text of each."""


class Side(Struct, frozen=True):
    options: ModelOptions
    settings: Settings = Settings()
    intervention: Intervention = UNCHANGED


class CandidatePair(Struct, frozen=True, gc=False):
    """One candidate's probability on each side."""

    id: int
    text: str
    first: float
    second: float


class ComparedToken(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    index: int
    id: int
    text: str
    hex: str = ""
    kl: float | None
    """In nats, over the full vocabulary. None for a first token."""
    same_top: bool = True
    pairs: list[CandidatePair] = []
    """The likeliest candidates of both sides, and the token itself."""

    @property
    def piece(self) -> bytes:
        return bytes.fromhex(self.hex) or self.text.encode()


class Measures(Score, frozen=True, kw_only=True):
    """One side of a comparison."""

    decode_tokens_per_s: float
    weight_bytes: int
    bits_per_weight: float


class Comparison(Result, frozen=True, kw_only=True):
    """With different vocabularies there is no KL, and bits per byte is the figure to compare."""

    first: Measures
    second: Measures
    mismatches: list[str]
    """Ways in which the sides differ that have nothing to do with quantization."""
    mean_kl: float | None = None
    """In nats, first ‖ second."""
    median_kl: float | None = None
    p99_kl: float | None = None
    top1_agreement: float | None = None
    tokens: list[ComparedToken] = []


class Ladder(Result, frozen=True):
    rungs: list[Comparison]

    @classmethod
    def of(cls, rungs: list[Comparison]) -> Self:
        provenance = Provenance.merged(each.provenance for each in rungs)
        warnings = dict.fromkeys(message for each in rungs for message in each.warnings)
        return cls(rungs, provenance=provenance, warnings=list(warnings))


class RaceStep(Struct, frozen=True, tag_field="event", tag="step"):
    side: int
    token: Token


class FreeRun(Result, frozen=True, tag_field="event", tag="free_run"):
    """What two sides wrote from one prompt."""

    first: list[Token]
    second: list[Token]
    divergence: int | None
    """The place of the first token that differs."""


def divergence(first: list[Token], second: list[Token]) -> int | None:
    """The place of the first token at which two texts part."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a.candidate.piece != b.candidate.piece), None)


def sample_text() -> str:
    """Model-written prose, for when the user has given none."""
    return Path(__file__).with_name("sample.txt").read_text("utf-8")
