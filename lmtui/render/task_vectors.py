"""A task vector's accuracy by layer, between the zero-shot and few-shot levels."""

from lmtui.interpret.steering.task_vectors import TaskVectorResult
from lmtui.render.lines import Line, paragraph, wrap
from lmtui.render.plot import Axes, Series, plot
from lmtui.text.figures import count

_UNDER_THE_PLOT = 2
_FEWEST_ROWS = 3


def task_vector(
    result: TaskVectorResult, width: int, height: int, warnings: bool = True
) -> list[Line]:
    """Draws the score by layer. A command leaves out the `warnings`, which go to standard error."""
    best = max(result.by_layer)
    figures: Line = [
        (f"zero-shot\xa0{result.zero_shot:.0%}   ", ""),
        (f"task\xa0vector\xa0{best:.0%}", "title"),
        (f" after\xa0layer\xa0{result.best_layer}   ", ""),
        (f"{result.shots}-shot\xa0{result.few_shot:.0%}", ""),
    ]
    head = wrap(figures, width)
    foot = [*paragraph(_method(result), width), *paragraph(result.provenance.summary, width)]
    if warnings:
        foot += [line for each in result.warnings for line in paragraph(f"! {each}", width, "warn")]
    series = [
        Series("task vector", list(zip(result.layers, result.by_layer, strict=True))),
        _level(f"{result.shots}-shot", result.few_shot, result.layers),
    ]
    axes = Axes(
        x="layer {:g}".format if len(result.layers) > 12 else "{:g}".format,
        y="{:.0%}".format,
        span=(0, 1),
        rule=("zero-shot", result.zero_shot),
        mark=result.best_layer if best else None,
    )
    rows = max(height - len(head) - len(foot) - _UNDER_THE_PLOT, _FEWEST_ROWS)
    return [*head, *plot(series, width, rows - (rows + 1) % 2, axes), *foot]


def _level(name: str, accuracy: float, layers: list[int]) -> Series:
    return Series(name, [(layers[0], accuracy), (layers[-1], accuracy)])


def _method(result: TaskVectorResult) -> str:
    rows = count(result.total, "test row")
    if result.done < result.total:
        rows = f"{result.done:,} of {rows} so far"
    judged = "the likeliest label or choice is the answer"
    if result.metric not in (None, "likelihood"):
        judged = f"the model's own answer is judged by the metric {result.metric}"
    elif result.generated:
        judged = "an answer is right if each of its tokens is the model's first choice"
    return (
        f"The score on {rows}, by the layer after which the vector goes in; {judged}. "
        "The best layer is picked on these same rows, which flatters it."
    )
