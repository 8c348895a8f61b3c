"""What the Compare screen keeps between runs."""

from msgspec import Struct

from lmtui.comparison.results import Comparison, Continuation, Score
from lmtui.decoding.events import Token
from lmtui.interpret.results import Drift
from lmtui.models.options import ModelOptions
from lmtui.result import Provenance

SAMPLE, TYPED = "model-written sample", "typed"


class CompareSetup(Struct, frozen=True, kw_only=True):
    """The small part, which changes with each key."""

    typed: str = ""
    sides: tuple[ModelOptions | None, ModelOptions | None] = (None, None)
    presets: tuple[str, str] = ("balanced", "balanced")


class Measured(Struct, frozen=True, kw_only=True):
    """A text and its results. Each names its models, since the loaded one may be another by now."""

    text: str
    source: str = SAMPLE
    """Its title on the screen."""
    path: str | None = None
    ids: list[int] | None = None
    """A session's own tokens, which tokenizing its text again might not give."""
    ids_model: str = ""
    vocabulary: str = ""
    """The name and the vocabulary of the model that made those ids."""
    notes: list[str] = []
    """Warnings from reading it."""
    score: Score | None = None
    continuations: list[Continuation] = []
    continued_by: str = ""
    comparison: Comparison | None = None
    free_run: tuple[list[Token], list[Token]] = ([], [])
    free_titles: tuple[str, str] = ("", "")
    free_provenance: Provenance = Provenance()
    free_warnings: list[str] = []
    drift: Drift | None = None
    rungs: list[Comparison] = []
