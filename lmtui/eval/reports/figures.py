"""An experiment's figure, drawn by matplotlib, which is an optional extra."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

from lmtui.eval.comparisons import within
from lmtui.eval.reports.tables import footnotes
from lmtui.eval.results import Method, Run
from lmtui.eval.summary import (
    Point,
    counted,
    error_bars,
    majority_baseline,
    score_name,
    summarize,
)
from lmtui.text.visible import prose
from lmtui.util.errors import LmtuiError
from lmtui.util.overwriting import FIGURE_MARK

_MARKERS = "osD^vP*X"
_MOST_CLAIMS = 4
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}
"""A name with dollar signs stays a name, and a PDF's fonts are of the kind that journals take."""


def render(runs: Sequence[Run], method: Method, kind: str) -> bytes:
    figure, output = draw(runs, method), io.BytesIO()
    import matplotlib

    with matplotlib.rc_context(_STYLE):
        figure.savefig(output, format=kind, dpi=200, metadata={"Creator": FIGURE_MARK})
    return output.getvalue()


def draw(runs: Sequence[Run], method: Method) -> Any:
    """A matplotlib Figure of the score against shots, over its tests, warnings and engines."""
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise LmtuiError("Figures need matplotlib: pip install 'lmtui[figures]'.") from None
    points, task = summarize(runs, method), runs[0].template
    errors, by_prompt = error_bars(points)
    caption = _caption(runs, method, by_prompt)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(6.4, 3.8 + 0.14 * len(caption)), layout="constrained")
        axes = figure.subplots()
        handles = _draw_series(axes, points, errors)
        if task.labels:
            level = 100 * majority_baseline(counted(runs)[0])
            handles["majority"] = axes.axhline(level, color="grey", linestyle="--", linewidth=1)
        shots = f"shots, retrieved by {points[0].retrieve}" if points[0].retrieve else "shots"
        axes.set(title=prose(task.name), xlabel=shots, ylabel=f"{score_name(task, method)} (%)")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(handles.values(), handles, frameon=False, fontsize=8)
        figure.supxlabel("\n".join(caption), x=0.02, ha="left", fontsize=7.5)
    return figure


def _draw_series(axes: Any, points: Sequence[Point], errors: list[float]) -> dict[str, Any]:
    kinds = [k for k in ("template", "variant") if len({getattr(p, k) for p in points}) > 1]
    series: dict[str, list[tuple[Point, float]]] = {}
    for point, error in sorted(zip(points, errors, strict=True), key=lambda each: each[0].shots):
        name = ", ".join([point.model, *(getattr(point, kind) for kind in kinds)])
        series.setdefault(prose(name), []).append((point, error))
    counts = sorted({point.shots for point in points})
    span = counts[-1] - counts[0] or 8
    handles = {}
    for number, (name, own) in enumerate(series.items()):
        shift = (number - (len(series) - 1) / 2) * span / 60  # so that no bar hides another
        handles[name] = axes.errorbar(
            [point.shots + shift for point, _ in own],
            [100 * point.accuracy for point, _ in own],
            [100 * error for _, error in own],
            marker=_MARKERS[number % len(_MARKERS)],
            capsize=3,
        )
    axes.set_xticks(counts)
    axes.margins(x=0.05 if len(counts) > 1 else 1)
    return handles


def _caption(runs: Sequence[Run], method: Method, by_prompt: bool) -> list[str]:
    bars = "standard deviation over prompts" if by_prompt else "standard error over test rows"
    claims = [each.verdict for each in within(runs, method)]
    if len(claims) > _MOST_CLAIMS:
        claims[_MOST_CLAIMS:] = [f"{len(claims) - _MOST_CLAIMS} more comparisons are in the table."]
    sentences = [f"Bars: one {bars}.", *claims, *footnotes(runs, method)]
    return [line for each in sentences for line in textwrap.wrap(prose(each), 108)]
