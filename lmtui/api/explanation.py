"""Why a model gave an answer, and how sure it is."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from lmtui.api.model import Model, ModelName, as_options
from lmtui.backends.intervention import UNCHANGED, Ablate, Intervention, Steer
from lmtui.data.fields import as_row
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings
from lmtui.interpret.attribution import answers
from lmtui.interpret.attribution.attribute import (
    Attribute,
    Attribution,
    AttributionOptions,
    AttributionTarget,
    Method,
    Source,
    Unit,
)
from lmtui.interpret.attribution.parts import Part, question_parts
from lmtui.interpret.confidence import (
    SAMPLES,
    Agreement,
    Confidence,
    MeasureConfidence,
    with_short_answers,
)
from lmtui.tasks.building import read_question, requested_settings
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import load_task
from lmtui.text.attachments import AttachedFile, attached_files
from lmtui.text.prompt import Prompt
from lmtui.text.thinking import opens_thinking, split_thinking
from lmtui.util.arguments import checks_arguments
from lmtui.util.errors import check_keys, recording_warnings
from lmtui.util.progress import Progress

_GREEDY = Settings(temperature=0.0)


class Attributor:
    """One answer to one prompt, whose sources can be weighed in several ways."""

    def __init__(
        self, model: Model, subject: AttributionTarget, warnings: Sequence[str] = ()
    ) -> None:
        """`warnings` were raised while the prompt was made."""
        self._model, self._subject, self._warnings = model, subject, warnings

    def attribute(
        self,
        by: Unit | None = "sentence",
        *,
        within: Source | None = None,
        method: Method | None = None,
        masks: int | None = None,
        seed: int = 0,
    ) -> Attribution:
        """Weighs the sources of the answer, and returns them strongest first."""
        options = AttributionOptions(by=by, within=within, method=method, masks=masks, seed=seed)
        for result in self.estimates(options):
            self._model.report(
                Progress("Weighing sources", result.masks, result.total_masks, "masks")
            )
        return result

    def refine(self, source: Source) -> Attribution:
        """Weighs the sentences of a file or a turn, or the words of a sentence or a shot."""
        return self.attribute(None, within=source)

    def estimates(self, options: AttributionOptions) -> Iterator[Attribution]:
        """Gives a result after each mask."""
        for result in filter(None, self._model.events(Attribute(self._subject, options))):
            warnings = dict.fromkeys([*self._warnings, *result.warnings])
            yield structs.replace(result, warnings=list(warnings))


@checks_arguments
def attributor(
    model: Model,
    prompt: str = "",
    answer: str | None = None,
    *,
    question: str | None = None,
    settings: Settings = _GREEDY,
    steer: Steer = (),
    ablate: Ablate = (),
    intervention: Intervention = UNCHANGED,
    **asked: Any,
) -> Attributor:
    """Prepares an answer for attribution. With none given, the model writes one.

    If `messages` end with the assistant's, that is the answer.
    The other keywords are those of `Model.prompt`.
    """
    model.catch_up()
    intervention = _with(intervention, steer, ablate)
    reasons = model.tokenizer.chat_template and asked.get("chat") is not False
    if answer is not None and reasons and model.tokenizer.chat.style:
        asked["thinking"] = False  # a given answer has no thoughts before it
    with recording_warnings([]) as raised:
        built, parts, request = _ask(model, prompt, settings, intervention, **asked)
        if answer is None and built.answer:
            subject = answers.last_message(model.tokenizer, request, parts, built.answer)
        elif answer is None:
            subject = answers.written_answer(model.runner, request, parts)
        else:
            subject = answers.given_answer(model.tokenizer, request, parts, answer)
    notes = (*built.notes, *subject.notes)
    return Attributor(model, structs.replace(subject, question=question, notes=notes), raised)


@checks_arguments
def label_attributor(
    model: Model,
    task: Task | str | Path,
    query: str | Mapping[str, Any],
    *,
    chat: bool | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    intervention: Intervention = UNCHANGED,
) -> Attributor:
    """Prepares the label that the model gives a query, under the task's own examples."""
    model.catch_up()
    intervention = _with(intervention, steer, ablate)
    with recording_warnings([]) as raised:
        task = (task if isinstance(task, Task) else load_task(task)).with_checked_examples()
        row = task.row_from(query) if isinstance(query, str) else as_row(query)
        check_keys("The task's pattern", task.inputs, row, "field")
        subject = answers.chosen_label(model.runner, task, row, chat, intervention)
    return Attributor(model, subject, raised)


@checks_arguments
def attribute(
    model: Model | ModelName,
    prompt: str = "",
    answer: str | None = None,
    *,
    by: Unit = "sentence",
    method: Method | None = None,
    masks: int | None = None,
    **more: Any,
) -> Attribution:
    """Weighs the sources of an answer. The other keywords are those of `attributor`."""
    with _loaded(model, more) as loaded:
        return attributor(loaded, prompt, answer, **more).attribute(by, method=method, masks=masks)


@checks_arguments
def confidence(
    model: Model | ModelName,
    prompt: str = "",
    answer: str | None = None,
    *,
    samples: int = SAMPLES,
    agreement: Agreement = "words",
    settings: Settings | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    intervention: Intervention = UNCHANGED,
    **asked: Any,
) -> Confidence:
    """Measures the greedy answer's mean log-probability, and how far sampled answers agree.

    The other keywords are those of `Model.prompt`.
    """
    intervention = _with(intervention, steer, ablate)
    with _loaded(model, asked) as loaded, recording_warnings([]):
        built, _, request = _ask(loaded, prompt, settings, intervention, **asked)
        if answer is None and built.answer:
            text = loaded.tokenizer.decode(built.answer[:-1])
            answer = split_thinking(text, opens_thinking(built.text))[1].strip() or None
        job = MeasureConfidence(request, built.message, samples, agreement, answer, built.notes)
        for result in filter(None, loaded.events(job)):
            loaded.report(Progress("Sampling", result.samples, samples, "answers"))
    return result


def _loaded(model: Model | ModelName, asked: Mapping[str, Any]) -> AbstractContextManager[Model]:
    """Loads a model that is only named, unquantized, and closes it afterwards."""
    if isinstance(model, Model):
        return nullcontext(model)
    options = as_options(model).unquantized()
    has_images = asked.get("images") or read_question(messages=asked.get("messages")).all_images
    return Model(structs.replace(options, vision=True) if has_images else options)


def _with(intervention: Intervention, steer: Steer, ablate: Ablate) -> Intervention:
    added = Intervention.of(steer, ablate)
    steered = intervention.with_steering(intervention.steering + added.steering)
    return steered.with_ablated(intervention.ablated + added.ablated)


class _Asked(NamedTuple):
    prompt: Prompt
    parts: list[Part]
    request: Request


def _ask(
    model: Model,
    text: str,
    settings: Settings | None,
    intervention: Intervention,
    *,
    files: Sequence[str | Path | AttachedFile] = (),
    **asked: Any,
) -> _Asked:
    read = attached_files(files)
    question = read_question(text, files=read, **asked)
    prompt = model.render(question)
    intervention = intervention.with_images(prompt.images)
    if settings is None or settings is _GREEDY:  # the caller gave none
        settings = requested_settings(prompt, settings)
    settings = with_short_answers(settings, model.tokenizer, prompt.ids)
    request = Request.after(
        prompt.ids,
        settings,
        vocabulary=prompt.vocabulary,
        turn=prompt.turn,
        stop=prompt.stop,
        tools=prompt.tools,
        chat_template=prompt.chat_template,
        intervention=intervention,
    )
    return _Asked(prompt, question_parts(question, read, text), request)
