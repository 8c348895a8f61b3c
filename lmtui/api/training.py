"""Pretraining a model, and seeing what tuning has changed."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lmtui.api.model import ModelName, as_options
from lmtui.decoding.settings import Settings
from lmtui.errors import check_keys, needing
from lmtui.files import user_path
from lmtui.pretraining.plan import (
    Pretrained,
    Pretraining,
    Preview,
    Recipe,
    Setup,
    Snapshot,
    Validation,
)
from lmtui.progress import Progress, Report, ignore
from lmtui.prompts.building import Question
from lmtui.tuning import gains as comparing
from lmtui.tuning.plan import Gains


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
    checkpoints = []
    for event in pretraining_events(plan, report):
        if isinstance(event, Setup):
            setup = event
        elif isinstance(event, Snapshot):
            checkpoints.append(event)
            on_checkpoint(event)
        else:
            validation = event
    return Pretrained(
        path=str(user_path(output).resolve()),
        validation_loss=validation.loss,
        accuracy=validation.accuracy,
        bits_per_character=validation.bits_per_character,
        setup=setup,
        checkpoints=checkpoints,
    )


def pretraining_events(
    plan: Pretraining, report: Report
) -> Iterator[Setup | Snapshot | Validation]:
    report(Progress("Starting PyTorch"))
    with needing("torch"):
        from lmtui.pretraining.training import pretrain
    return pretrain(plan, report)


def preview(
    folder: str | Path, prompt: str = "", *, seed: int = 0, report: Report = ignore
) -> Preview:
    """The bars and a sample of a pretrained model, or of one of its checkpoints."""
    from lmtui.pretraining.preview import preview

    return preview(str(folder), prompt, seed, report)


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
    return comparing.gains(question, as_options(tuned), other, settings, report)
