"""What decoding reports. These are also the fields of `--json`."""

from typing import Any, Literal

from msgspec import Struct

from lmtui.backends.noise_key import NoiseKey
from lmtui.result import Provenance, Result
from lmtui.text.call_checks import Rival

Origin = Literal["drawn", "chosen", "beam", "prompt"]
Reason = Literal[
    "end", "stop", "constraint", "max_tokens", "context_full", "content_filter", "tool_calls"
]

ENDINGS: dict[Reason, str] = {
    "end": "The model ended its answer",
    "stop": "Stopped at a stop string",
    "constraint": "The pattern is complete",
    "max_tokens": "Reached max tokens",
    "context_full": "The context is full",
    "content_filter": "The server's content filter stopped the answer",
    "tool_calls": "The model called a tool",
}


class Candidate(Struct, frozen=True, omit_defaults=True, gc=False):
    id: int
    text: str
    p: float
    """The model's own probability."""
    p_sampled: float | None
    """The probability after the sampler. A server does not tell."""
    cut_by: str | None
    """The step of the sampler that removed it, if one did."""
    rank: int
    """From 1; or 0, for a token outside a server's top candidates."""
    hex: str = ""
    """The token's bytes, where they are not whole characters."""
    p_unsteered: float | None = None
    """Its probability with no steering and no ablation, where a request asked to compare."""
    unscored: bool = False
    """Whether a server wrote it without its probability. `p` is then 0, and `rest` includes it."""

    @property
    def piece(self) -> bytes:
        return bytes.fromhex(self.hex) or self.text.encode()


class Prediction(Struct, frozen=True, kw_only=True, tag_field="event", tag="prediction"):
    """The distribution at one position."""

    entropy_bits: float | None
    """None on a server, like `kept`: it gives only its top candidates."""
    rest: float
    """The model's probability of all the tokens that are not listed."""
    vocabulary: int
    """0 on a server that does not tell."""
    kept: int | None
    """How many tokens the sampler left."""
    constraint_cut: float | None
    """The model's probability of all that the constraint forbids."""
    candidates: list[Candidate]


class Next(Prediction, frozen=True, kw_only=True, tag="next"):
    """The distribution that follows a prompt, with the fields of a `Result`."""

    prompt_ids: list[int]
    provenance: Provenance = Provenance()
    warnings: list[str] = []


class Token(Prediction, frozen=True, kw_only=True, tag="token"):
    """A token of the text, with the distribution that it came from. It is among `candidates`."""

    id: int
    text: str
    """What it adds to the answer: nothing yet for part of a character or of a stop string."""
    p: float | None
    """The model's own probability of it."""
    logprob: float | None
    """None, like `p`, where a server wrote the token without its probability."""
    rank: int
    """From 1; or 0, for a token outside a server's top candidates."""
    origin: Origin
    turn: int | None = None
    """As in `Done`, if lmtui's own sampler drew it."""
    finish: Reason | None = None
    """The reason, if it ends the answer."""
    trim: int = 0
    """How many characters at the end of the text belong to the stop string."""
    mu: float | None = None
    """Mirostat's running threshold."""
    seconds: float = 0.0
    """Its share of the forward pass."""
    guessed: bool | None = None
    """Whether speculative decoding had proposed it, if it proposed a token here."""
    sample: int = 0
    """Which of the requests that ran together it belongs to, from 0."""

    @property
    def candidate(self) -> Candidate:
        return next(each for each in self.candidates if each.id == self.id)


class Guess(Struct, frozen=True, gc=False):
    """A token or a label, with its probability."""

    id: int
    text: str
    p: float


class Beam(Struct, frozen=True, kw_only=True):
    ids: list[int]
    text: str
    logprob: float
    score: float
    """What beams are ranked by: the log-probability after penalties, over length."""
    state: Literal["grew", "split", "finished", "pruned"]
    reason: Reason | None = None


class BeamStep(Struct, frozen=True, tag_field="event", tag="beams"):
    """The finished beams and the live ones, each best first, then those just pruned."""

    step: int
    beams: list[Beam]
    sample: int = 0


class CallReport(Struct, frozen=True, kw_only=True):
    """What is known of one of an answer's tool calls."""

    name: tuple[int, int]
    """Where its name stands in the whole answer, in characters."""
    arguments: tuple[int, int]
    """Where its arguments stand."""
    fault: str
    """How it departs from its tool's schema. Empty if it fits."""
    rival: Rival | None
    """The other tool that came closest, if the candidates at the name held one."""


class Mismatch(Struct, frozen=True, kw_only=True):
    """Where an answer first differs from what the chat template makes of its parsed message."""

    token: int
    """Which token of the answer, from 0."""
    written: str
    """The answer from that token on, shortened."""
    rendered: str
    """What the template has in its place."""
    lost_thoughts: bool
    """Whether the template leaves the thoughts out."""


class Done(Result, frozen=True, kw_only=True, omit_defaults=True, tag_field="event", tag="done"):
    """The end of an answer."""

    text: str
    reason: Reason
    """Why the answer ended."""
    tokens: int
    """How many tokens the answer has."""
    tokens_per_s: float
    """Decoding alone: without the first token, which waits for the prompt to be read."""
    seed: int
    turn: int
    """Which answer of its conversation it is, from 0. With the seed, it keys the noise."""
    thinking: str | None = None
    """For a reasoning model, its thinking block."""
    answer: str | None = None
    """What follows the thinking block; nothing if that never closed."""
    message: dict[str, Any] = {}
    """The answer as OpenAI's API gives one, with `content`, `reasoning_content`, `tool_calls`."""
    calls: list[CallReport] = []
    """One for each of the message's tool calls."""
    mismatch: Mismatch | None = None
    """Set if tools were offered, and the answer changes when it is parsed and rendered again."""
    thoughts_cut: bool = False
    """Whether `thinking_tokens` closed the thoughts."""
    given: bool = False
    """Whether the answer came with the conversation, and so was scored and not written."""
    logprob: float | None = None
    """For such an answer, the total over its tokens, with its end token."""
    beams: list[Beam] = []
    guessed: int = 0
    """How many draft tokens speculative decoding proposed."""
    accepted: int = 0
    """How many of the draft tokens were kept."""
    cached_tokens: int | None = None
    """How many tokens at the prompt's start were found in the cache, where that is known."""
    prompt_seconds: float | None = None
    """The time to the first token: to restore those, and to read the rest of the prompt."""
    sample: int | None = None
    """As in `Token`. A runner always sets it, so that it is never left out of the JSON."""


class Stage(Struct, frozen=True):
    """What one step of the sampler left."""

    name: str
    kept: int
    mass: float
    """The model's own probability of the tokens that are left."""
    p_token: float
    """The explained token's probability after this step."""


class Entrant(Struct, frozen=True):
    """A token in the race that a draw is."""

    candidate: Candidate
    logprob: float
    """After the sampler."""
    noise: float

    @property
    def total(self) -> float:
        return self.logprob + self.noise


class Explanation(Struct, frozen=True, kw_only=True):
    stages: list[Stage]
    key: NoiseKey
    race: list[Entrant]
    """Some of the tokens that were left, by their totals. The first is the one drawn."""
