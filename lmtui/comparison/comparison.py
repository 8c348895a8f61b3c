"""Two models on the same tokens, or one model against each of its quantizations."""

from collections.abc import Iterator
from typing import Self

from msgspec import Struct, structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.comparison.perplexity import Score
from lmtui.comparison.windows import Measured
from lmtui.decoding.settings import Settings
from lmtui.jobs import StandaloneJob
from lmtui.models.options import QUANTS, ModelOptions
from lmtui.result import Provenance, Result
from lmtui.util.progress import Report, file_size

MAX_KL, MIN_AGREEMENT = 0.02, 0.95
"""A quantization is close enough with no more mean KL, and the same top token at least so often."""
_FEW_TOKENS = 200


class Side(Struct, frozen=True):
    """One of two models, with what is applied to it. The settings are for a free run."""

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
    conversation: int = 0
    turn: int = 0
    """The conversation that it is in, and which of the assistant's turns there, from 1."""

    @property
    def piece(self) -> bytes:
        return bytes.fromhex(self.hex) or self.text.encode()


class Measures(Score, frozen=True, kw_only=True):
    """One side of a comparison."""

    decode_tokens_per_s: float
    weight_bytes: int
    bits_per_weight: float


class Comparison(Result, frozen=True, kw_only=True):
    """How two sides differ. With different vocabularies there is no KL: compare bits per byte."""

    first: Measures
    second: Measures
    mismatches: list[str]
    """Ways in which the sides differ that have nothing to do with quantization."""
    mean_kl: float | None = None
    """In nats, first ‖ second."""
    median_kl: float | None = None
    p99_kl: float | None = None
    top1_agreement: float | None = None
    """The share of positions at which both sides have the same likeliest token."""
    tokens: list[ComparedToken] = []


class Ladder(Result, frozen=True):
    """Each quantization against the model on PyTorch, and the one to use."""

    rungs: list[Comparison]
    recommended: str = ""
    """The smallest with mean KL up to 0.02 and 95% the same top tokens; else the closest."""
    recommendation: str = ""
    """That choice and its reason, in one line."""

    @classmethod
    def of(cls, rungs: list[Comparison]) -> Self:
        provenance = Provenance.merged(each.provenance for each in rungs)
        warnings = dict.fromkeys(message for each in rungs for message in each.warnings)
        return cls(rungs, *_recommend(rungs), provenance=provenance, warnings=list(warnings))


def _recommend(rungs: list[Comparison]) -> tuple[str, str]:
    """Returns the quantization to use, and the line that says why."""
    if not (measured := [each for each in rungs if each.mean_kl is not None]):
        return "", ""
    rule = f"KL ≤ {MAX_KL:g} and same top ≥ {MIN_AGREEMENT:.0%}"
    close = [
        each
        for each in measured
        if (each.mean_kl or 0) <= MAX_KL and (each.top1_agreement or 0) >= MIN_AGREEMENT
    ]
    if close:
        best = min(close, key=lambda each: (each.second.weight_bytes, each.mean_kl)).second
        reason = f"the smallest with {rule}"
    else:
        best = min(measured, key=lambda each: each.mean_kl or 0).second
        reason = f"the closest, though none has {rule}"
    line = f"Use {best.model.precision} ({file_size(best.weight_bytes)}): {reason}"
    if best.scored_tokens < _FEW_TOKENS:
        line += f", on only {best.scored_tokens:,} tokens"
    return best.model.precision, f"{line}."


class Compare(StandaloneJob[Comparison], frozen=True):
    """Scores a text on two sides, and measures how far their predictions differ."""

    text: Measured
    first: Side
    second: Side
    ids: list[int] | None = None
    """The text's tokens, if they are known. They serve if the first side has their vocabulary."""
    vocabulary: str = ""
    window: int | None = None
    stride: int | None = None

    def run(self, report: Report) -> Iterator[Comparison]:
        from lmtui.comparison.sides import compare

        sizes = (self.window, self.stride)
        return compare(
            self.text, self.first, [self.second], sizes, report, self.ids, self.vocabulary
        )


class QuantizationSweep(StandaloneJob[Comparison], frozen=True):
    """Compares each quantization of a model with the model on PyTorch. Each event is a rung."""

    text: Measured
    side: Side
    quants: tuple[str, ...] = QUANTS
    window: int | None = None
    stride: int | None = None

    def run(self, report: Report) -> Iterator[Comparison]:
        from lmtui.comparison.sides import compare

        options = self.side.options
        exact = structs.replace(options.on("torch"), quant=None)
        exact.check_backend()
        first = structs.replace(self.side, options=exact)
        rungs = [structs.replace(first, options=options.on("llama", q)) for q in self.quants]
        return compare(self.text, first, rungs, (self.window, self.stride), report)
