"""The jobs of this package."""

from collections.abc import Iterator

from lmtui.backends.intervention import UNCHANGED
from lmtui.decoding.request import Request
from lmtui.interpret.attribution.results import Agreement, Attribution, Confidence
from lmtui.interpret.attribution.subject import AttributionOptions, AttributionTarget
from lmtui.jobs import Job, LoadedModel
from lmtui.tasks.task import Row, Task


class Attribute(Job[Attribution], frozen=True):
    subject: AttributionTarget
    options: AttributionOptions

    def run(self, model: LoadedModel) -> Iterator[Attribution]:
        from lmtui.interpret.attribution.attribution import attribute

        yield from attribute(model.runner, self.subject, self.options)


class AttributeLabel(Job[Attribution], frozen=True):
    task: Task
    row: Row
    chat: bool | None
    options: AttributionOptions

    def run(self, model: LoadedModel) -> Iterator[Attribution]:
        from lmtui.interpret.attribution.answers import chosen_label
        from lmtui.interpret.attribution.attribution import attribute

        subject = chosen_label(model.runner, self.task, self.row, self.chat, UNCHANGED)
        yield from attribute(model.runner, subject, self.options)


class MeasureConfidence(Job[Confidence], frozen=True):
    request: Request
    question: str
    samples: int
    agreement: Agreement
    answer: str | None

    def run(self, model: LoadedModel) -> Iterator[Confidence]:
        from lmtui.interpret.confidence import confidence

        yield from confidence(
            model.runner,
            self.request,
            self.question,
            self.samples,
            self.agreement,
            self.answer,
            model.report,
        )
