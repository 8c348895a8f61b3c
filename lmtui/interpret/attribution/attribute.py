"""Context attribution: which sources of a prompt an answer depends on."""

from collections.abc import Iterator
from typing import Literal, get_args

from msgspec import Struct

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.interpret.attribution.parts import Kind, Part
from lmtui.jobs import Job, LoadedModel
from lmtui.result import Result
from lmtui.tasks.task import Row, Task
from lmtui.text.images import Box
from lmtui.util.errors import LmtuiError

Method = Literal["leave-one-out", "random masks"]
Unit = Literal["part", "sentence", "word", "region"]
Verdict = Literal["context", "together", "memory", "against", "unknown"]
FEW_SOURCES = 32
"""Up to this many, leaving each out costs less than the random masks would."""
MIN_MASKS, MAX_MASKS = 16, 4096
_FAINTEST = 0.05
"""Of the strongest score. Weaker sources stay unlit, even if they pass the threshold."""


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
    """For a region, the index of its image."""
    box: Box | None = None
    """For a region: which of the prompt's images it is in, and where."""


class Attribution(Result, frozen=True, kw_only=True):
    """The sources of an answer. It arrives several times, as the masks are measured."""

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
    """Whether the answer is a label, so that the scores are log-odds among labels."""
    method: Method
    r2: float | None
    """For random masks, how well the fit predicts masks that it was not given, from 0 to 1."""
    masks: int
    """How many masks have been measured, of `total_masks`."""
    total_masks: int
    notes: list[str]
    """Those of `warnings` that are about this answer, and not about the model or a file."""

    @property
    def is_final(self) -> bool:
        return self.masks == self.total_masks

    def matters(self, source: Source) -> bool:
        return source.score is not None and abs(source.score) >= self.threshold

    def strengths(self) -> list[tuple[Source, float]]:
        """Returns the sources that light up, each with its score as a share of the strongest."""
        scored = [(each, each.score or 0.0) for each in self.sources if self.matters(each)]
        largest = max((abs(score) for _, score in scored), default=0.0)
        shares = [(each, score / largest) for each, score in scored]
        return [(each, share) for each, share in shares if abs(share) >= _FAINTEST]


class AttributionTarget(Struct, frozen=True, kw_only=True):
    """An answer to explain, with the prompt that it follows."""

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
    """How the sources are split and weighed. One target can be weighed in several ways."""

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


class Attribute(Job[Attribution], frozen=True):
    """Weighs the sources of an answer. It gives a result after each mask."""

    subject: AttributionTarget
    options: AttributionOptions

    def run(self, model: LoadedModel) -> Iterator[Attribution]:
        from lmtui.interpret.attribution.scoring import attribute

        yield from attribute(model.runner, self.subject, self.options)


class AttributeLabel(Job[Attribution], frozen=True):
    """Weighs the sources of the label that the model gives a query."""

    task: Task
    row: Row
    chat: bool | None
    options: AttributionOptions

    def run(self, model: LoadedModel) -> Iterator[Attribution]:
        from lmtui.interpret.attribution.answers import chosen_label
        from lmtui.interpret.attribution.scoring import attribute

        subject = chosen_label(model.runner, self.task, self.row, self.chat)
        yield from attribute(model.runner, subject, self.options)
