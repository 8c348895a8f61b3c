"""The jobs that the model process takes. `handlers` does them."""

from lmtui.decoding.events import (
    BeamStep,
    Candidate,
    Change,
    Done,
    Draft,
    Explanation,
    Origin,
    Prediction,
    Token,
)
from lmtui.decoding.settings import Settings
from lmtui.fewshot.prompts import Question
from lmtui.host.wire import Job
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.text.prompt import Prompt


class Load(Job[ModelInfo], frozen=True):
    options: ModelOptions


class Render(Job[Prompt], frozen=True):
    question: Question


class Spell(Job[list[bytes]], frozen=True):
    ids: list[int]


class Generate(Job[Token | BeamStep | Done], frozen=True):
    draft: Draft
    settings: Settings
    top: int
    limit: int | None = None
    """Pause after this many tokens."""
    pace: float = 0.0
    """The fewest seconds between tokens."""


class Follow(Job[Token], frozen=True):
    """Add the given tokens, then the given text, each token with its bars."""

    draft: Draft
    settings: Settings
    top: int
    origin: Origin
    tokens: list[int] = []
    text: str = ""


class Predict(Job[Prediction], frozen=True):
    draft: Draft
    settings: Settings
    top: int
    also: int | None = None


class SearchBeams(Job[BeamStep], frozen=True):
    draft: Draft
    settings: Settings


class SearchVocabulary(Job[list[Candidate]], frozen=True):
    draft: Draft
    settings: Settings
    query: str


class Explain(Job[Explanation], frozen=True):
    draft: Draft
    settings: Settings
    token: int


class FindChange(Job[Change], frozen=True):
    draft: Draft
    settings: Settings
    tokens: list[tuple[int, int | None]]
    """Each with the key, in `earlier`, of the settings that drew it."""
    earlier: dict[int, Settings]
