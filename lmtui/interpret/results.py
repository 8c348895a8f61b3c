"""What the Inspect views report. These are also the fields of `--json`."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from msgspec import Struct, structs

from lmtui.comparison.results import Guess
from lmtui.result import Result
from lmtui.util.overwriting import write_result

MAX_INSPECTED_TOKENS = 1024
MAX_SPLIT_CHARACTERS = 100_000
MAX_SENTENCES = 32


class Piece(Struct, frozen=True, gc=False):
    text: str
    hex: str
    id: int | None = None


class Split(Struct, frozen=True):
    method: str
    source: str
    """The model whose tokenizer this is, if it is one."""
    pieces: list[Piece]


class Neighbour(Struct, frozen=True):
    id: int
    text: str
    cosine: float


class Neighbours(Result, frozen=True):
    model: str
    word: str
    pieces: list[str]
    """The word's tokens, whose embeddings are averaged."""
    neighbours: list[Neighbour]
    engine: str = ""
    """The backend and the precision, as in `llama.cpp Q8_0`, and any adapter."""


class Similarity(Result, frozen=True):
    model: str
    word: str
    layer: int
    cosine: list[list[float]]
    layers: list[list[list[float]]]
    """The matrix of every layer. Layer 0 is the embeddings."""
    engine: str = ""
    sentences: list[str] = []


class Attention(Result, frozen=True, kw_only=True):
    model: str
    causal: bool
    tokens: list[str]
    layer: int
    layers: int
    head: int
    heads: int
    """Layers and heads count from 1."""
    weights: list[list[float]]
    """A row for each token: how much it attends to each."""
    overview: list[list[list[float]]]
    """Every head of the layer, shrunk to at most 8 by 8 by taking each block's largest weight."""
    attending: list[int] = []
    """The layers that have attention. In a hybrid model, the others have none."""
    wordpiece: bool = False
    """Whether the tokens have no spaces, and mark the rest of a word with ##."""
    engine: str = ""

    def place_of(self, opening: Sequence[str]) -> int:
        """Where another model's first tokens end among a masked model's, counting characters."""
        own = accumulate(len(token.strip().removeprefix("##")) for token in self.tokens[1:-1])
        wanted = sum(len(token.strip()) for token in opening)
        return min(1 + bisect_left(list(own), wanted), len(self.tokens) - 1)


class LensRow(Struct, frozen=True):
    layer: int
    candidates: list[Guess]
    answer_p: float
    answer_rank: int


class Lens(Result, frozen=True, kw_only=True):
    model: str
    tokens: list[str]
    position: int
    answer: str
    first_leads: int | None
    """The first layer at which the answer is the likeliest token. A given one may never be."""
    rows: list[LensRow]
    engine: str = ""


class TokenLens(Struct, frozen=True):
    """How one token of a text formed, in some of the layers."""

    index: int
    """The token's place among the ids."""
    id: int
    answer: str
    layers: int
    rows: list[LensRow]


Map = list[list[float]]
"""A row for each layer, from the first. It is empty for a layer with no attention."""
PartialMap = list[list[float | None]]
"""None is a cell that is still to be measured."""


class Heads(Result, frozen=True, kw_only=True):
    model: str
    tokens: list[str]
    answer: str
    versus: str
    answer_id: int
    versus_id: int
    logit_difference: float
    direct: Map | None
    """What each head adds to the logit difference by itself, through no later layer."""
    declined: str = ""
    """Why `direct` is None: in some architectures there is no such number."""
    induction: Map
    """On random tokens said twice, the attention to the token after the earlier copy."""
    previous_token: Map
    """On the same tokens, the attention to the token before."""
    rounding: float = 0.0
    """A smaller direct effect may come from the engine's rounding alone."""
    engine: str = ""


class Patching(Result, frozen=True, kw_only=True):
    """Each cell is the corrupt text's logit difference with one activation from the clean one."""

    model: str
    tokens: list[str]
    corrupt_tokens: list[str]
    answer: str
    versus: str
    answer_id: int
    versus_id: int
    clean: float
    corrupt: float
    heads: PartialMap | None = None
    """[layer][head], patched at every position."""
    positions: PartialMap | None = None
    """[layer][position] of the residual stream. Here the first row is layer 0, the embeddings."""
    rounding: float = 0.0
    """A cell that is nearer than this to `corrupt` may differ from it by rounding alone."""
    engine: str = ""

    def restored(self, difference: float) -> float:
        """0 is the corrupt text's logit difference, and 1 the clean one's."""
        gap = self.clean - self.corrupt
        return (difference - self.corrupt) / gap if gap else 0.0


class LayerDrift(Struct, frozen=True):
    """Each error is the length of the difference over that of the first side's state."""

    layer: int
    error: float
    """Of the residual stream after this layer, with all that the earlier layers brought."""
    own_error: float
    """The same, when this layer is given the first side's input."""
    cosine: float


class Drift(Result, frozen=True, kw_only=True):
    first: str
    second: str
    """Each side's model, backend and precision."""
    tokens: int
    layers: list[LayerDrift]
    """From layer 0, the embeddings. Each figure is a mean over the tokens."""

    def save(self, path: Path) -> None:
        """As JSON or CSV, by the file's name."""
        rows = ((*structs.astuple(each), *self.caveats.values()) for each in self.layers)
        write_result(path, "comparison", self, [*LayerDrift.__struct_fields__, *self.caveats], rows)


class Mask(Struct, frozen=True):
    before: str
    """The text since the mask before."""
    candidates: list[Guess]
    hidden: Guess | None = None
    """The token that was masked at random, with the probability that it got."""
    causal: list[Guess] = []
    """What a causal model predicts here, from the left context alone."""
    filler: str = ""
    """The text that fills the gap: what was hidden, or else the best guess."""


class Filled(Result, frozen=True):
    model: str
    masks: list[Mask]
    after: str
    accuracy: float | None = None


class Classes(Result, frozen=True):
    model: str
    labels: list[Guess]
    """Likeliest first."""


class Shape(Struct, frozen=True):
    model: str
    layers: int
    width: int
    heads: int
    parameters: int


class Anatomy(Shape, frozen=True, kw_only=True):
    vocabulary: int
    context: int
    parts: dict[str, int]
    kv_bytes_per_token: int
    """At 16 bits. It is 0 for a model that keeps no cache."""


PUBLISHED = (
    Shape("GPT-1", 12, 768, 12, 117_000_000),
    Shape("GPT-2 XL", 48, 1600, 25, 1_500_000_000),
    Shape("GPT-3", 96, 12288, 96, 175_000_000_000),
)
