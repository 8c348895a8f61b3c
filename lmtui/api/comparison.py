"""Two models side by side."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from lmtui.api.measured import Conversations, what_to_measure
from lmtui.api.model import Model, ModelName, as_options, lending
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.comparison.comparison import Compare, Comparison, Ladder, QuantizationSweep, Side
from lmtui.comparison.drift import CompareLayers, Drift
from lmtui.comparison.race import FreeRun, Race
from lmtui.decoding.events import Token
from lmtui.models.options import DEFAULT_MODEL, QUANTS
from lmtui.tasks.building import read_question
from lmtui.util.arguments import checks_arguments
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report, ignore


@checks_arguments
def compare(
    text: str | None = None,
    first: Model | ModelName | None = None,
    second: Model | ModelName | None = None,
    *,
    messages: Conversations | None = None,
    window: int | None = None,
    stride: int | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> Comparison:
    """Measures how two models differ on the same tokens. Named ones are loaded in turn.

    With `messages` in the place of the text, the tokens are those of the assistant's turns.
    """
    measured = what_to_measure(text, messages)
    with lending(first, second):
        one, other = _sides(first, second, steer, ablate)
        return Compare(measured, one, other, window=window, stride=stride).result(report)


@checks_arguments
def drift(
    text: str | None = None,
    first: Model | ModelName | None = None,
    second: Model | ModelName | None = None,
    *,
    messages: Conversations | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> Drift:
    """Measures how far the second model's residual stream is from the first's, layer by layer."""
    measured = what_to_measure(text, messages)
    with lending(first, second):
        return CompareLayers(measured, *_sides(first, second, steer, ablate)).result(report)


@checks_arguments
def race(
    prompt: str,
    first: Side | Model | ModelName,
    second: Side | Model | ModelName,
    *,
    report: Report = ignore,
    **asked: Any,
) -> tuple[list[Token], list[Token]]:
    """Returns what two sides write from one prompt, with the same random draws.

    The other keywords are those of `Model.prompt`.
    """
    # A side may hold a loaded model in the place of its options.
    sides = [each if isinstance(each, Side) else Side(each) for each in (first, second)]  # type: ignore[arg-type]
    with lending(*(side.options for side in sides)):
        one, other = (structs.replace(side, options=as_options(side.options)) for side in sides)
        run = Race(read_question(prompt, **asked), one, other).result(report)
    assert isinstance(run, FreeRun)
    return run.first, run.second


@checks_arguments
def ladder(
    text: str | None = None,
    model: Model | ModelName = DEFAULT_MODEL,
    quants: Sequence[str] = QUANTS,
    *,
    messages: Conversations | None = None,
    window: int | None = None,
    stride: int | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> Ladder:
    """Measures what each quantization costs against the model on PyTorch, and recommends one."""
    if isinstance(model, Model) and model.info.in_memory:
        raise LmtuiError(
            "Quantizing needs a model's files. Save the object with save_pretrained, and give the "
            "folder."
        )
    side = Side(as_options(model), intervention=Intervention.of(steer, ablate))
    job = QuantizationSweep(what_to_measure(text, messages), side, tuple(quants), window, stride)
    with lending(model):
        return Ladder.of([rung for rung in job.events(report) if rung])


def _sides(
    first: Model | ModelName | None, second: Model | ModelName | None, steer: Steer, ablate: Ablate
) -> tuple[Side, Side]:
    """Returns the two sides.

    A side that is only named is unquantized, unless its options ask for a quantization or for
    llama.cpp.
    """
    if first is None or second is None:
        raise LmtuiError("Name the two models, as first= and second=.")

    def side(model: Model | ModelName) -> Side:
        options = as_options(model)
        if options.backend == "auto" and not isinstance(model, Model):
            options = options.unquantized()
        return Side(options, intervention=Intervention.of(steer, ablate))

    return side(first), side(second)
