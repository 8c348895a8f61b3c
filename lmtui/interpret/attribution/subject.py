"""What attribution is asked to explain, and how."""

from typing import get_args

from msgspec import Struct

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.interpret.attribution.parts import Part
from lmtui.interpret.attribution.results import Method, Source, Unit
from lmtui.util.errors import LmtuiError


class AttributionTarget(Struct, frozen=True, kw_only=True):
    ids: list[int]
    """All that comes before the answer."""
    vocabulary: str = ""
    """As in `Request`."""
    parts: list[Part]
    """The texts in those ids."""
    answer: list[int]
    text: str = ""
    """The answer as it is shown, if that is not what its ids spell."""
    rivals: list[list[int]] = []
    """Other labels. With them, the score is the answer's log-odds against them all."""
    question: str | None = None
    """The text in the newest message that asks. By default it is looked for."""
    intervention: Intervention = UNCHANGED
    notes: tuple[str, ...] = ()
    seed: int | None = None
    """The one that drew the answer, if it was drawn just now."""


class AttributionOptions(Struct, frozen=True, kw_only=True):
    by: Unit | None = None
    """By default, sentences; or whole files and turns, where the sentences are many."""
    within: Source | None = None
    """Weigh only the inside of this source. The rest of the prompt stays in."""
    method: Method | None = None
    masks: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value, kind in (("by", self.by, Unit), ("method", self.method, Method)):
            if value not in (None, *get_args(kind)):
                raise LmtuiError(f"{name} must be one of {get_args(kind)}, not {value!r}.")
