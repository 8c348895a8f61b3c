"""Two models side by side."""

from collections.abc import Sequence
from typing import Any

from lmtui.api.model import ModelName, as_options
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.comparison.comparison import Compare, Comparison, Ladder, QuantizationSweep, Side
from lmtui.comparison.drift import CompareLayers, Drift
from lmtui.comparison.race import FreeRun, Race
from lmtui.decoding.events import Token
from lmtui.models.options import QUANTS
from lmtui.tasks.building import read_question
from lmtui.util.arguments import checks_arguments
from lmtui.util.progress import Report, ignore


@checks_arguments
def compare(
    text: str,
    first: ModelName,
    second: ModelName,
    *,
    window: int | None = None,
    stride: int | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> Comparison:
    """Measures how two models differ on the same tokens. They are loaded in turn."""
    one, other = _sides(first, second, steer, ablate)
    return Compare(text, one, other, window=window, stride=stride).result(report)


@checks_arguments
def drift(
    text: str,
    first: ModelName,
    second: ModelName,
    *,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> Drift:
    """Measures how far the second model's residual stream is from the first's, layer by layer."""
    return CompareLayers(text, *_sides(first, second, steer, ablate)).result(report)


@checks_arguments
def race(
    prompt: str, first: Side, second: Side, *, report: Report = ignore, **asked: Any
) -> tuple[list[Token], list[Token]]:
    """Returns what two sides write from one prompt, with the same random draws.

    The other keywords are those of `Model.prompt`.
    """
    run = Race(read_question(prompt, **asked), first, second).result(report)
    assert isinstance(run, FreeRun)
    return run.first, run.second


@checks_arguments
def ladder(
    text: str,
    model: ModelName,
    quants: Sequence[str] = QUANTS,
    *,
    window: int | None = None,
    stride: int | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> Ladder:
    """Measures what each quantization costs on a text, against the model on PyTorch."""
    side = Side(as_options(model), intervention=Intervention.of(steer, ablate))
    job = QuantizationSweep(text, side, tuple(quants), window, stride)
    return Ladder.of([rung for rung in job.events(report) if rung])


def _sides(first: ModelName, second: ModelName, steer: Steer, ablate: Ablate) -> tuple[Side, Side]:
    """Returns the two sides.

    A side is unquantized unless its options ask for a quantization, or for llama.cpp.
    """
    one, other = (
        Side(
            each.unquantized() if each.backend == "auto" else each,
            intervention=Intervention.of(steer, ablate),
        )
        for each in map(as_options, (first, second))
    )
    return one, other
