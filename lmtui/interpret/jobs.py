"""The jobs of this package."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from lmtui.decoding.request import Request
from lmtui.interpret.results import (
    Anatomy,
    Attention,
    Filled,
    Heads,
    Lens,
    Neighbours,
    Patching,
    Similarity,
    Split,
    TokenLens,
)
from lmtui.jobs import Job, LoadedModel, StandaloneJob
from lmtui.models.capabilities import NEEDS_WEIGHTS
from lmtui.models.options import ModelOptions
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.interpret.inspector import Inspector
    from lmtui.interpret.live import LiveLens


class FindNeighbours(Job[Neighbours], frozen=True):
    word: str
    masked: str | None
    """The masked model to look into, in place of the loaded one."""

    def run(self, model: LoadedModel) -> Iterator[Neighbours]:
        yield inspector_of(model, self.masked).neighbours(self.word, top=20)


class CompareVectors(Job[Similarity], frozen=True):
    word: str
    sentences: list[str]
    masked: str | None

    def run(self, model: LoadedModel) -> Iterator[Similarity]:
        yield inspector_of(model, self.masked).similar(self.word, self.sentences)


class Attend(Job[Attention], frozen=True):
    text: str | list[int]
    layer: int | None
    """None for the first layer that attends."""
    head: int
    masked: str | None
    vocabulary: str = ""

    def run(self, model: LoadedModel) -> Iterator[Attention]:
        inspector = inspector_of(model, self.masked)
        yield inspector.attention(self.text, layer=self.layer, head=self.head)


class LookThroughLens(Job[Lens], frozen=True):
    text: str | list[int]
    position: int
    answer: int | None = None
    """The token to follow, in place of the likeliest."""
    vocabulary: str = ""

    def run(self, model: LoadedModel) -> Iterator[Lens]:
        inspector = inspector_of(model)
        yield inspector.lens(self.text, position=self.position, answer=self.answer)


class ReadLens(Job[TokenLens], frozen=True):
    """How a token formed after the request's text, in `rows` of the layers."""

    request: Request
    token: int | None
    rows: int
    top: int

    def run(self, model: LoadedModel) -> Iterator[TokenLens]:
        yield _live_lens(model).at(self.request, self.token, self.rows, self.top, model.report)


class PeekLens(Job[TokenLens], frozen=True):
    """The same for a late token of a text that is being written. It may send nothing."""

    out_of_band = True

    ids: list[int]
    rows: int
    top: int
    vocabulary: str = ""

    def run(self, model: LoadedModel) -> Iterator[TokenLens | None]:
        yield _live_lens(model).peek(self.ids, self.intervention, self.rows, self.top)


class CloseLens(Job[TokenLens], frozen=True):
    """The passes are tapped no more. It sends nothing."""

    out_of_band = True

    def run(self, model: LoadedModel) -> Iterator[TokenLens | None]:
        if lens := model.detach("live lens"):
            lens.close()
        yield None


class MapHeads(Job[Heads], frozen=True):
    text: str
    answer: str | int | None
    versus: str | int | None
    vocabulary: str = ""

    def run(self, model: LoadedModel) -> Iterator[Heads]:
        inspector = inspector_of(model)
        yield inspector.heads(
            self.text, answer=self.answer, versus=self.versus, report=model.report
        )


class PatchActivations(Job[Patching], frozen=True):
    clean: str
    corrupt: str
    answer: str | int | None
    versus: str | int | None
    by: str
    vocabulary: str = ""

    def run(self, model: LoadedModel) -> Iterator[Patching]:
        inspector = inspector_of(model)
        yield from inspector.patches(
            self.clean, self.corrupt, self.answer, self.versus, [self.by], model.report
        )


class Fill(Job[Filled], frozen=True):
    text: str
    seed: int | None
    masked: str

    def run(self, model: LoadedModel) -> Iterator[Filled]:
        from lmtui.interpret.masks import beside

        filled = inspector_of(model, self.masked).fill(self.text, seed=self.seed)
        yield beside(filled, model.runner, 10)


class SplitText(StandaloneJob[list[Split]], frozen=True):
    text: str
    models: list[ModelOptions]

    def run(self, report: Report) -> Iterator[list[Split]]:
        from lmtui.api.inspection import tokens

        yield tokens(self.text, self.models, report=report)


class Summarize(StandaloneJob[Anatomy], frozen=True):
    options: ModelOptions

    def run(self, report: Report) -> Iterator[Anatomy]:
        from lmtui.api.inspection import anatomy

        yield anatomy(self.options, report=report)


def inspector_of(model: LoadedModel, masked: str | None = None) -> "Inspector":
    """Opens the loaded model for inspection under its intervention, or else a masked model."""
    inspector = model.attached(("inspector", masked), lambda: _open(model, masked))
    if not masked:
        inspector.run_under(model.intervention)
    return inspector


def _open(model: LoadedModel, masked: str | None) -> "Inspector":
    from lmtui.interpret.inspector import Inspector

    if masked:
        device, threads = model.options.device, model.options.threads
        return Inspector.open(
            ModelOptions(model=masked, device=device, threads=threads), model.report
        )
    if not model.info.capabilities.inspects:
        raise LmtuiError(NEEDS_WEIGHTS)
    return Inspector.of(model.local)


def _live_lens(model: LoadedModel) -> "LiveLens":
    from lmtui.interpret.live import LiveLens

    inspector = model.attached(("inspector", None), lambda: _open(model, None))
    return model.attached("live lens", lambda: LiveLens(inspector, model.local.backend))
