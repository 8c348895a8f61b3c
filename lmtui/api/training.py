"""Pretraining and tuning a model, and seeing what tuning has changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lmtui.api.model import Model, ModelName, as_options, lending
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.decoding.settings import Settings
from lmtui.tasks.building import read_question, requested_settings, split_keywords
from lmtui.training.gains import MeasureGains
from lmtui.training.plan import Plan, Recipe
from lmtui.training.preview import PreviewCheckpoint
from lmtui.training.results import (
    Gains,
    NotSavedError,
    Pretrained,
    Preview,
    Snapshot,
    Tuned,
)
from lmtui.training.train import Pretrain, Tune
from lmtui.util.arguments import checks_arguments
from lmtui.util.errors import check_keys, needing
from lmtui.util.progress import Report, ignore


@contextmanager
def _without_trace() -> Iterator[None]:
    """Training seeds PyTorch and sets its threads, which a script must get back as they were."""
    with needing("torch"):
        from lmtui.backends.pytorch.process import without_trace
    with without_trace():
        yield


@checks_arguments
@_without_trace()
def pretrain(
    text: str,
    output: str | Path,
    *,
    device: str | None = None,
    threads: int | None = None,
    report: Report = ignore,
    on_checkpoint: Callable[[Snapshot], None] = lambda checkpoint: None,
    **recipe: Any,
) -> Pretrained:
    """Trains a new model on a text. The other keyword arguments are the fields of `Recipe`.

    If `output` holds the same run unfinished, that goes on.
    """
    check_keys("pretrain", recipe, Recipe.__struct_fields__, "argument")
    job = Pretrain(
        text=text, output=str(output), recipe=Recipe(**recipe), device=device, threads=threads
    )
    for event in job.events(report):
        if isinstance(event, Snapshot):
            on_checkpoint(event)
    assert isinstance(event, Pretrained)
    return event


@checks_arguments
@_without_trace()
def preview(
    folder: str | Path,
    prompt: str = "",
    *,
    seed: int = 0,
    excerpt: str = "",
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> Preview:
    """Returns the candidates and a sample of a pretrained model, or of one of its checkpoints.

    `excerpt` is a text in which a BERT guesses at hidden tokens, and the default prompt.
    """
    intervention = Intervention.of(steer, ablate)
    job = PreviewCheckpoint(str(folder), prompt, seed, excerpt, intervention, quiet=False)
    return job.result(report)


@checks_arguments
@_without_trace()
def tune(model: Model | ModelName, plan: Plan, *, report: Report = ignore) -> Tuned:
    """Fine-tunes a model into the plan's output folder.

    If that cannot be written in the end, the error's `tuned` holds the run's figures.
    """
    tuned = None
    try:
        for event in Tune(as_options(model), plan).events(report):
            if isinstance(event, Tuned):
                tuned = event
    except NotSavedError as error:
        error.tuned = tuned
        raise
    assert tuned is not None
    return tuned


@checks_arguments
def gains(
    prompt: str,
    tuned: Model | ModelName,
    base: Model | ModelName | None = None,
    settings: Settings | None = None,
    *,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
    **keywords: Any,
) -> Gains:
    """Has a tuned model and its base answer a prompt, and score both answers.

    A tuned folder knows its own base. `steer` and `ablate` apply to both models. The other
    keyword arguments are those of `Model.prompt`, and single settings.
    """
    asked, changes = split_keywords(keywords)
    question = read_question(prompt, **asked)
    with lending(tuned, base):
        job = MeasureGains(
            question,
            as_options(tuned),
            requested_settings(question.conversation, settings).replace(**changes),
            None if base is None else as_options(base),
            Intervention.of(steer, ablate),
        )
        return job.result(report)
