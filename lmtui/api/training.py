"""Pretraining and tuning a model, and seeing what tuning has changed."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lmtui.api.model import ModelName, as_options
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelOptions
from lmtui.result import measure, measured
from lmtui.tasks.building import Question
from lmtui.training import gains as comparing
from lmtui.training.plan import Plan, Pretraining, Recipe
from lmtui.training.results import (
    Gains,
    NotSavedError,
    Outcome,
    Pretrained,
    Preview,
    Setup,
    Snapshot,
    Step,
    Tuned,
)
from lmtui.util.errors import check_keys, needing
from lmtui.util.progress import Progress, Report, ignore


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
    """Train a new model on a text. The other keyword arguments are the fields of `Recipe`.

    If `output` holds the same run unfinished, that goes on.
    """
    check_keys("pretrain", recipe, Recipe.__struct_fields__, "argument")
    plan = Pretraining(
        text=text, output=str(output), recipe=Recipe(**recipe), device=device, threads=threads
    )
    for event in pretraining_events(plan, report):
        if isinstance(event, Snapshot):
            on_checkpoint(event)
    assert isinstance(event, Pretrained)
    return event


def pretraining_events(
    plan: Pretraining, report: Report
) -> Iterator[Setup | Snapshot | Pretrained]:
    report(Progress("Starting PyTorch"))
    with needing("torch"):
        from lmtui.training.pretraining import pretrain
    return measured(pretrain(plan, report))


def preview(
    folder: str | Path,
    prompt: str = "",
    *,
    seed: int = 0,
    excerpt: str = "",
    report: Report = ignore,
) -> Preview:
    """The bars and a sample of a pretrained model, or of one of its checkpoints.

    `excerpt` is a text in which a BERT guesses at hidden tokens, and the default prompt.
    """
    from lmtui.training.preview import preview

    return preview(str(folder), prompt, seed, excerpt, report)


def tune(model: ModelName, plan: Plan, *, report: Report = ignore) -> Tuned:
    """Fine-tune a model into the plan's output folder.

    If that cannot be written in the end, the error's `tuned` holds the run's figures.
    """
    tuned = None
    try:
        for event in tuning_events(as_options(model), plan, report):
            if isinstance(event, Tuned):
                tuned = event
    except NotSavedError as error:
        error.tuned = tuned
        raise
    assert tuned is not None
    return tuned


def tuning_events(
    options: ModelOptions, plan: Plan, report: Report
) -> Iterator[Step | Outcome | Tuned]:
    report(Progress("Starting PyTorch"))
    with needing("torch"):
        from lmtui.training.tuning import tune
    return measured(tune(options, plan, report))


def gains(
    prompt: str,
    tuned: ModelName,
    base: ModelName | None = None,
    settings: Settings | None = None,
    *,
    chat: bool | None = None,
    system: str = "",
    report: Report = ignore,
    **changes: Any,
) -> Gains:
    """Both models answer, and both score each answer. A tuned folder knows its own base."""
    question = Question(text=prompt, chat=chat, system=system)
    settings = (settings or Settings()).replace(**changes)
    other = None if base is None else as_options(base)
    return measure(lambda: comparing.gains(question, as_options(tuned), other, settings, report))
