"""Looking inside a model, and tuning it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import structs

from lmtui.api.model import ModelName, as_options
from lmtui.errors import needing
from lmtui.files import user_path
from lmtui.inspection.results import Anatomy, Split
from lmtui.inspection.tokens import split_text
from lmtui.models.options import DEFAULT_MODEL, ModelOptions
from lmtui.progress import Progress, Report, ignore
from lmtui.tuning.plan import NotSavedError, Outcome, Plan, Step, Tuned

if TYPE_CHECKING:
    from lmtui.inspection.inspector import Inspector


def tokens(
    text: str, models: Sequence[ModelName] = (DEFAULT_MODEL,), *, report: Report = ignore
) -> list[Split]:
    """A text as each model's tokens, then as words and as characters. No weights are loaded."""
    return split_text(text, list(map(as_options, models)), report)


def inspect(model: ModelName = DEFAULT_MODEL, *, report: Report = ignore) -> "Inspector":
    """Load a causal or a masked model to look inside it: on PyTorch, unless llama.cpp is named."""
    from lmtui.inspection.inspector import Inspector

    return Inspector.open(as_options(model), report)


def anatomy(model: ModelName = DEFAULT_MODEL, *, report: Report = ignore) -> Anatomy:
    """A model's shape and its parameters by part. No weights are loaded."""
    with needing("torch"):
        from lmtui.inspection.anatomy import anatomy
    return anatomy(as_options(model), report)


def tune(model: ModelName, plan: Plan, *, report: Report = ignore) -> Tuned:
    """Fine-tune a model into the plan's output folder.

    If that cannot be written in the end, the error's `tuned` holds the run's figures.
    """
    tuned = Tuned(path=str(user_path(plan.output).resolve()), table=[], steps=[])
    try:
        for event in tuning_events(as_options(model), plan, report):
            if isinstance(event, Step):
                tuned.steps.append(event)
            else:
                tuned.table.append(event)
    except NotSavedError as error:
        error.tuned = structs.replace(tuned, path=error.path)
        raise
    return tuned


def tuning_events(options: ModelOptions, plan: Plan, report: Report) -> Iterator[Step | Outcome]:
    report(Progress("Starting PyTorch"))
    with needing("torch"):
        from lmtui.tuning.training import train
    return train(options, plan, report)
