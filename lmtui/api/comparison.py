"""Two models side by side."""

from collections.abc import Sequence

from lmtui.analysis import comparison
from lmtui.analysis.race import race as run_race
from lmtui.analysis.results import Comparison, Ladder, Side
from lmtui.api.model import ModelName, as_options
from lmtui.decoding.events import Token
from lmtui.inspection.results import Drift
from lmtui.models.options import QUANTS
from lmtui.progress import Report, ignore


def compare(
    text: str,
    first: ModelName,
    second: ModelName,
    *,
    window: int | None = None,
    stride: int | None = None,
    report: Report = ignore,
) -> Comparison:
    """How two models differ on the same tokens. They are loaded one after the other."""
    (result,) = comparison.compare(
        text, as_options(first), [as_options(second)], (window, stride), report
    )
    return result


def drift(text: str, first: ModelName, second: ModelName, *, report: Report = ignore) -> Drift:
    """How far the second model's residual stream is from the first's, layer by layer."""
    from lmtui.inspection.drift import drift

    return drift(text, as_options(first), as_options(second), report)


def race(
    prompt: str, first: Side, second: Side, *, chat: bool | None = None, report: Report = ignore
) -> tuple[list[Token], list[Token]]:
    """What two sides write from one prompt, with the same random draws."""
    written: tuple[list[Token], list[Token]] = ([], [])
    for step in run_race(prompt, first, second, chat, report):
        written[step.side].append(step.token)
    return written


def ladder(
    text: str,
    model: ModelName,
    quants: Sequence[str] = QUANTS,
    *,
    window: int | None = None,
    stride: int | None = None,
    report: Report = ignore,
) -> Ladder:
    """What each quantization of a model costs on a text, against the model on PyTorch."""
    return Ladder(
        list(comparison.ladder(text, as_options(model), quants, report, (window, stride)))
    )
