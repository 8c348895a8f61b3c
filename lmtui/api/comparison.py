"""Two models side by side."""

from collections.abc import Sequence

from lmtui.api.model import ModelName, as_options
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.comparison import comparison
from lmtui.comparison.race import race as run_race
from lmtui.comparison.results import Comparison, FreeRun, Ladder, Side
from lmtui.decoding.events import Token
from lmtui.interpret.results import Drift
from lmtui.models.options import QUANTS
from lmtui.util.progress import Report, ignore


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
    """How two models differ on the same tokens. They are loaded one after the other."""
    one, other = _sides(first, second, steer, ablate)
    (result,) = comparison.compare(text, one, [other], (window, stride), report)
    return result


def drift(
    text: str,
    first: ModelName,
    second: ModelName,
    *,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> Drift:
    """How far the second model's residual stream is from the first's, layer by layer."""
    from lmtui.comparison.drift import drift

    return drift(text, *_sides(first, second, steer, ablate), report)


def race(
    prompt: str, first: Side, second: Side, *, chat: bool | None = None, report: Report = ignore
) -> tuple[list[Token], list[Token]]:
    """What two sides write from one prompt, with the same random draws."""
    run = free_run(prompt, first, second, chat, report)
    return run.first, run.second


def free_run(prompt: str, first: Side, second: Side, chat: bool | None, report: Report) -> FreeRun:
    *_, run = run_race(prompt, first, second, chat, report)
    assert isinstance(run, FreeRun)
    return run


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
    """What each quantization of a model costs on a text, against the model on PyTorch."""
    side = Side(as_options(model), intervention=Intervention.of(steer, ablate))
    return Ladder.of(list(comparison.ladder(text, side, quants, report, (window, stride))))


def _sides(first: ModelName, second: ModelName, steer: Steer, ablate: Ablate) -> tuple[Side, Side]:
    """A side is unquantized unless its options ask for a quantization, or for llama.cpp."""
    one, other = (
        Side(
            each.unquantized() if each.backend == "auto" else each,
            intervention=Intervention.of(steer, ablate),
        )
        for each in map(as_options, (first, second))
    )
    return one, other
