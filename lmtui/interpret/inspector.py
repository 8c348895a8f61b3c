"""The Python API of the Inspect views. Each method builds the job that the app runs."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from lmtui.backends.head_means import HeadMeans
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.inspection.job import InspectionJob, Text, Word
from lmtui.inspection.network import InspectedModel
from lmtui.interpret.attention import Attend, Attention
from lmtui.interpret.averaged.jobs import (
    EFFECTS,
    TOP_HEADS,
    LookThroughTaskLens,
    MapTaskHeads,
    MeasureMeans,
    PatchTask,
    TaskHeads,
    TaskLens,
    TaskPatching,
    one_run,
)
from lmtui.interpret.heads import Heads, MapHeads
from lmtui.interpret.lens import Lens, LookThroughLens
from lmtui.interpret.masks import Classes, Classify, Fill, Filled
from lmtui.interpret.patching import PatchActivations, Patching
from lmtui.interpret.vectors import CompareVectors, FindNeighbours, Neighbours, Similarity
from lmtui.jobs import Event
from lmtui.models.capabilities import NOT_WITH_IMAGES
from lmtui.result import measured
from lmtui.tasks.building import Question, build_prompt, read_question
from lmtui.tasks.task import TaskSource
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.progress import Report, ignore


class Inspector(InspectedModel):
    """A causal model on either backend, or a masked one on PyTorch. `lmtui.inspect` opens one.

    `attention`, `lens`, `heads` and `patch` also take the keywords of `Model.prompt`. Their text is
    raw unless `chat`, `system`, `template`, `thinking` or `history` is given.

    The methods that take a task work on one run of `evaluate`. They take its `shots`, `limit`,
    `limit_seed`, `first`, `balanced`, `retrieve`, `chat`, `thinking`, `system`, `answer` and
    `columns`, and one `seed` and `variant`. The default is a sample of 32 rows.
    """

    def apply(self, *, steer: Steer = (), ablate: Ablate = ()) -> None:
        """Adds these vectors and switches these heads off, until the next call."""
        self.run_under(Intervention.of(steer, ablate))

    def result(self, job: InspectionJob[Event], report: Report = ignore) -> Event:
        """Runs a job to the end under what `apply` was given, and returns its last event."""
        return deque(measured(job.inspect(self, report)), 1)[0]

    def neighbours(self, word: str, *, top: int = 10) -> Neighbours:
        """Returns the tokens whose embeddings are nearest to a word's."""
        return self.result(FindNeighbours(word, top))

    def similar(
        self, word: str, sentences: Sequence[str], *, layer: int | None = None
    ) -> Similarity:
        """Returns the cosines between a word's vectors in several sentences."""
        return self.result(CompareVectors(word, list(sentences), layer))

    def attention(
        self, text: Text, *, layer: int | None = 1, head: int = 1, **asked: Any
    ) -> Attention:
        """Returns one head's attention weights. `layer=None` is the first layer that has any."""
        return self.result(Attend(self._read(text, asked), layer, head))

    def lens(
        self, text: Text, *, position: int = -1, top: int = 5, answer: Word = None, **asked: Any
    ) -> Lens:
        """Returns each layer's prediction, and follows `answer`: by default, the model's own."""
        return self.result(LookThroughLens(self._read(text, asked), position, top, answer))

    def heads(
        self,
        text: Text,
        *,
        answer: Word = None,
        versus: Word = None,
        report: Report = ignore,
        **asked: Any,
    ) -> Heads:
        """Returns each head's direct effect, induction score and previous-token score.

        The effect is on the logit of `answer` less that of `versus`: by default, the likeliest two.
        """
        return self.result(MapHeads(self._read(text, asked), answer, versus), report)

    def patch(
        self,
        clean: Text,
        corrupt: Text,
        *,
        answer: Word = None,
        versus: Word = None,
        by: Sequence[str] = ("head",),
        report: Report = ignore,
        **asked: Any,
    ) -> Patching:
        """Patches activations by "head", by "position" in each layer, or by both.

        `answer` defaults to the clean text's likeliest next token, and `versus` to the other's.
        """
        clean, corrupt = self._read(clean, asked), self._read(corrupt, asked)
        return self.result(PatchActivations(clean, corrupt, answer, versus, _several(by)), report)

    def task_lens(self, task: TaskSource, *, report: Report = ignore, **run: Any) -> TaskLens:
        """Follows the right answer through the layers, on average over a task's rows."""
        return self.result(LookThroughTaskLens(one_run(task, **run)), report)

    def task_heads(
        self,
        task: TaskSource,
        *,
        effects: str | Sequence[str] = EFFECTS,
        top: int = TOP_HEADS,
        report: Report = ignore,
        **run: Any,
    ) -> TaskHeads:
        """Returns each head's "direct" effect, and those of its "zero" and "mean" ablation."""
        return self.result(MapTaskHeads(one_run(task, **run), _several(effects), top), report)

    def task_patch(
        self,
        task: TaskSource,
        *,
        by: str | Sequence[str] = "head",
        corruption: str | None = None,
        top: int = TOP_HEADS,
        report: Report = ignore,
        **run: Any,
    ) -> TaskPatching:
        """Patches each prompt into one with the shots' "labels" shuffled, or another "query"."""
        return self.result(PatchTask(one_run(task, **run), _several(by), corruption, top), report)

    def means(self, task: TaskSource, *, report: Report = ignore, **run: Any) -> HeadMeans:
        """Returns the heads' mean outputs on a task. Save them, for `ablate="10.7:mean=FILE"`."""
        return self.result(MeasureMeans(one_run(task, **run)), report)

    def fill(self, text: str, *, top: int = 10, seed: int | None = None) -> Filled:
        """Guesses each [MASK]. With a seed, it masks 15% at random and scores the guesses."""
        return self.result(Fill(text, seed, top))

    def classify(self, text: str) -> Classes:
        """Labels a text, with a model that has a classification head."""
        return self.result(Classify(text))

    def _read(self, text: Text, asked: dict[str, Any]) -> Text:
        """Returns the text as it is, or the ids of the prompt that the keywords make of it."""
        if not isinstance(text, str):
            if asked:
                raise LmtuiError(f"{', '.join(asked)} cannot apply to token ids. Give a text.")
            return text
        question = read_question(text, **asked)
        if question.images:
            raise LmtuiError(NOT_WITH_IMAGES)
        has_setup = any(
            (
                question.system,
                question.template,
                question.history,
                question.conversation,
                question.tools,
                question.chat_template,
            )
        )
        if question.chat is None and question.thinking is None and not has_setup:
            question = structs.replace(question, chat=False)
        if question == Question(text=question.text, chat=False):
            return question.text
        self.require_next_token()
        prompt = build_prompt(self.tokenizer, question)
        for note in prompt.notes:
            warn(note)
        return prompt.ids + prompt.answer


def _several(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
