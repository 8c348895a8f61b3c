"""Figures of runs along any axis, each with a caption that is kept apart from the image."""

import io
import math
import operator
import textwrap
from collections.abc import Sequence
from typing import Any

from lmtui.eval import axes
from lmtui.eval.axes import NONE, Level, LocatedRun, ReportLayout
from lmtui.eval.pivot import SCORE, Aggregate, CellMean
from lmtui.eval.results import Method, Run
from lmtui.eval.summary import majority_baseline
from lmtui.text.visible import prose
from lmtui.util.errors import LmtuiError
from lmtui.util.overwriting import FIGURE_MARK

MAX_PANELS = 48
MAX_SERIES = 32
_USUAL_X = ("shots", "size", "checkpoint", "layer", "selection", "variant")
_X_TITLES = {"size": "parameters", "corrupt": "wrong labels among the shots"}
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
_MARKERS = "osD^vP*X"
_DASHES = ("-", "--", "-.", ":")
_MAJORITY = {"color": "grey", "linestyle": ":", "linewidth": 1}
_Key = tuple[Level, ...]
_AXIS_CHARACTERS = (31, 33, 21)
"""How many fit along the axis of a panel, by the number of panels in a row."""
_CROWDED = 6
"""With more series than these, each model gets a panel unless the panels were chosen."""
_DODGE = 3.0
"""In points. Series are set apart by this, so that no error bar hides another."""
_STYLE: Any = {
    # A name with dollar signs stays a name, and a PDF's fonts are of the kind that journals take.
    **{"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42},
    **{"font.size": 9, "axes.titlesize": 9, "legend.fontsize": 8, "lines.markersize": 4},
    **{"axes.spines.top": False, "axes.spines.right": False, "lines.linewidth": 1.3},
}


class Chart:
    """A metric against one axis. Every other axis that differs makes a series or a panel."""

    def __init__(self, runs: Sequence[Run], method: Method, layout: ReportLayout) -> None:
        self._panel_axes = list(layout.panels or ())
        free = [a for a in axes.varying(runs) if a not in (*self._panel_axes, *layout.average)]
        self._x = layout.x or _usual_x(runs, free, [*self._panel_axes, *layout.average])
        if not self._panel_axes and "task" in free and self._x != "task":
            self._panel_axes = ["task"]
        if len(layout.metric) > 1 and "metric" not in self._panel_axes:
            self._panel_axes.insert(0, "metric")
        found = Aggregate(runs, method, layout, [*self._panel_axes, self._x])
        is_crowded = len(axes.ordered(found.located, found.extra)) > _CROWDED
        has_few_models = "model" in found.extra and len(axes.ordered(found.located, ["model"])) <= 4
        if is_crowded and has_few_models and len(found.extra) > 1 and not layout.panels:
            self._panel_axes.append("model")
            found = Aggregate(runs, method, layout, [*self._panel_axes, self._x])
        self.found = found
        self._panels = axes.ordered(found.located, self._panel_axes)
        on_axis = [each for each in found.located if each.at[self._x] != NONE]
        if self._x not in axes.DERIVED or not on_axis:
            on_axis = found.located
        self._series = axes.ordered(on_axis, found.extra)
        self._levels = [key[0] for key in axes.ordered(on_axis, [self._x])]
        alike = [axis for axis in found.extra if axis != axes.DERIVED.get(self._x)]
        plotted = {each.key(alike) for each in on_axis}
        off_axis = [each for each in found.located if each.at[self._x] not in self._levels]
        self._controls = axes.ordered([e for e in off_axis if e.key(alike) in plotted], found.extra)
        """Series with no place on the axis, such as runs with no intervention beside layers."""
        if len(self._panels) > MAX_PANELS or len(self._series) > MAX_SERIES:
            raise LmtuiError(
                f"The figure would have {len(self._panels):,} panels of {len(self._series):,} "
                f"series, and the limits are {MAX_PANELS} and {MAX_SERIES}. Average over an axis."
            )
        self._is_numeric = all(each.number is not None for each in self._levels)
        self._is_ordered = self._is_numeric or self._x in ("checkpoint", "layer", "size")
        self._by_prompt = any(e and e.deviation is not None for e in found.estimates.values())

    @property
    def description(self) -> str:
        """The first sentences of the caption."""
        found, estimates = self.found, list(filter(None, self.found.estimates.values()))
        what = " and ".join(map(found.metric_title, found.metrics))
        what = what[0].upper() + what[1:] if found.metrics == [SCORE] else what
        each = f", for each {', '.join(found.extra)}" if found.extra else ""
        sentences = [f"{what} against {_X_TITLES.get(self._x, self._x)}{each}."]
        if self._by_prompt:
            sentences.append(f"Points are means over {found.replicates()}.")
            sentences.append("Bars are one standard deviation over those runs.")
            if any(estimate.deviation is None for estimate in estimates):
                sentences.append("A point of one prompt has no bar.")
        elif any(estimate.item_error for estimate in estimates):
            sentences.append("Bars are one standard error over test rows.")
        if self._controls:
            sentences.append("Level dashed lines are controls, which have no place on that axis.")
        if any(self._majority(panel) is not None for panel in self._panels):
            sentences.append("The dotted grey line is the share of the commonest label.")
        return " ".join(sentences)

    def image(self, kind: str) -> bytes:
        figure, output = self.draw(), io.BytesIO()
        import matplotlib

        with matplotlib.rc_context(_STYLE):
            figure.savefig(output, format=kind, dpi=300, metadata={"Creator": FIGURE_MARK})
        return output.getvalue()

    def draw(self) -> Any:
        """Returns a matplotlib Figure, as wide as one column of a paper or as two."""
        try:
            import matplotlib
            from matplotlib.figure import Figure
        except ImportError:
            raise LmtuiError("Figures need matplotlib: pip install 'lmtui[figures]'.") from None
        columns = self._columns()
        rows, width = math.ceil(len(self._panels) / columns), 3.4 if columns == 1 else 6.9
        height = rows * (2.5 if columns < 3 else 2.1)
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(width, height), layout="constrained")
            first: dict[str, Any] = {}  # panels with one label share their scale
            for number, panel in enumerate(self._panels):
                label = self._y_title(panel)
                plot = figure.add_subplot(rows, columns, number + 1, sharey=first.get(label))
                if number % columns == 0 or label != self._y_title(self._panels[number - 1]):
                    plot.set_ylabel(_wrapped(label, 30))
                first.setdefault(label, plot)
                self._draw_panel(plot, panel, columns)
                if number + columns >= len(self._panels):
                    plot.set_xlabel(_X_TITLES.get(self._x, self._x))
            for label, plot in first.items():
                plot.autoscale_view()
                if label.endswith("(%)"):
                    _limit_to_shares(plot)
            _add_legend(figure, self._legend())
        return figure

    def _columns(self) -> int:
        if len(self._panel_axes) > 1:  # a grid, with a column for each value of the last axis
            inner = len({panel[-1] for panel in self._panels})
            if 1 < inner <= 4:
                return inner
        return 2 if len(self._panels) == 4 else min(len(self._panels), 3)

    def _located(self, panel: _Key) -> list[LocatedRun]:
        return [each for each in self.found.located if each.key(self._panel_axes) == panel]

    def _y_title(self, panel: _Key) -> str:
        located = self._located(panel)
        return self.found.metric_title(located[0].at["metric"].label, located)

    def _majority(self, panel: _Key) -> float | None:
        """Returns the majority baseline, if the panel shows accuracy on one set of rows."""
        located = self._located(panel)
        runs = [each.run for each in located]
        is_accuracy = all(run.template.labels and not run.custom_metric for run in runs)
        if not is_accuracy or located[0].at["metric"].label != SCORE:
            return None
        has_one_set = len({run.data_sha256["test"] for run in runs}) == 1
        return majority_baseline(runs[0]) if has_one_set else None

    def _draw_panel(self, plot: Any, panel: _Key, columns: int) -> None:
        from matplotlib.transforms import offset_copy

        found, names = self.found, [*self._panel_axes, *self.found.extra, self._x]
        places = [level.number if self._is_numeric else at for at, level in enumerate(self._levels)]
        self._set_x_axis(plot, places, columns)
        dodge = min(_DODGE, 24 / max(columns, 2) / len(self._series)) * (
            1 if self._is_ordered else 2
        )
        for number, series in enumerate(self._series):
            estimates = (found.get(names, (*panel, *series, level)) for level in self._levels)
            if not (points := {x: e for x, e in zip(places, estimates, strict=True) if e}):
                continue
            ys = [each.scale * each.mean for each in points.values()]
            errors = list(map(self._error, points.values()))
            shift = (number - (len(self._series) - 1) / 2) * dodge
            shifted = offset_copy(plot.transData, plot.figure, shift, units="points")
            style = self._style(series)
            plot.errorbar(list(points), ys, errors, elinewidth=0.8, transform=shifted, **style)
            # What is drawn under a shifted transform does not count for the limits.
            ends = [*ys, *map(operator.sub, ys, errors), *map(operator.add, ys, errors)]
            plot.update_datalim([(x, y) for y in ends for x in (places[0], places[-1])])
        for series in self._controls:
            if control := found.get(names, (*panel, *series, NONE)):
                plot.axhline(control.scale * control.mean, **self._style(series))
        if (level := self._majority(panel)) is not None:
            plot.axhline(100 * level, zorder=1, **_MAJORITY)
        plot.margins(x=0.08 if self._is_ordered else 0.5 / max(len(places) - 1, 1), y=0.08)
        plot.grid(axis="y", color="#ebebeb", linewidth=0.6)
        plot.set_axisbelow(True)
        shown = [(a, v) for a, v in zip(self._panel_axes, panel, strict=True) if a != "metric"]
        title = ", ".join(axes.title(*each) for each in shown)
        plot.set_title(_wrapped(title, 90 // max(columns, 2)))

    def _error(self, estimate: CellMean) -> float:
        error = estimate.deviation if self._by_prompt else estimate.item_error
        return math.nan if error is None else estimate.scale * error

    def _crossing(self) -> tuple[list[_Key], list[_Key]] | None:
        """Returns the series' levels on their first axis and on the rest, if colours can show the
        one and dashes the other.
        """
        heads = list(dict.fromkeys(key[:1] for key in self._series))
        tails = list(dict.fromkeys(key[1:] for key in self._series))
        fits = 1 < len(heads) <= len(_COLOURS) and 1 < len(tails) <= len(_DASHES)
        return (heads, tails) if fits and not self._controls else None

    def _style(self, series: _Key) -> dict[str, str]:
        if crossing := self._crossing():
            colour, dash = crossing[0].index(series[:1]), crossing[1].index(series[1:])
            marker = dash
        else:
            number = [*self._series, *self._controls].index(series)
            dash, colour = divmod(number, len(_COLOURS))
            marker = colour + dash
        style = {"color": _COLOURS[colour], "linestyle": _DASHES[dash % len(_DASHES)]}
        if series in self._controls:
            return style | {"linestyle": _DASHES[(dash + 1) % len(_DASHES)]}
        line = {} if self._is_ordered else {"linestyle": "none"}
        return style | {"marker": _MARKERS[marker % len(_MARKERS)]} | line

    def _legend(self) -> dict[str, dict[str, Any]]:
        """Returns the style of each entry of the legend, by its name."""
        extra, entries = self.found.extra, dict[str, dict[str, Any]]()
        if crossing := self._crossing():
            heads, tails = crossing
            for head, colour in zip(heads, _COLOURS, strict=False):
                entries[axes.titles(extra[:1], head)] = {"color": colour, "linewidth": 3}
            for tail in tails:
                style = self._style(heads[0] + tail)
                entries[axes.titles(extra[1:], tail)] = style | {"color": "#444444"}
        elif extra:
            keys = [*self._series, *self._controls]
            own = [at for at in range(len(extra)) if len({key[at] for key in keys}) > 1]
            for key in keys:
                name = ", ".join(axes.title(extra[at], key[at]) for at in own or range(len(extra)))
                entries[name] = self._style(key)
        if any(self._majority(panel) is not None for panel in self._panels):
            entries["majority"] = _MAJORITY
        return entries

    def _set_x_axis(self, plot: Any, places: Sequence[Any], columns: int) -> None:
        positive = [each for each in places if each > 0]
        is_wide = len(positive) > 2 and positive[-1] >= 8 * positive[0]
        is_doubling = is_wide and positive[len(positive) // 2] < 0.4 * positive[-1]
        if self._is_numeric and (self._x == "size" or is_doubling):
            plot.set_xscale("symlog", base=2, linthresh=positive[0], linscale=0.5)
        labels, room = list(map(self._tick, self._levels)), _AXIS_CHARACTERS[min(columns, 3) - 1]
        slant: dict[str, Any] = {}
        if self._is_numeric:
            scaled = plot.xaxis.get_transform().transform(list(places))
            along = [room * (each - scaled[0]) / (scaled[-1] - scaled[0] or 1) for each in scaled]
            labels = _thinned(labels, along)
        elif max(map(len, " ".join(labels).split())) <= (each_has := room // len(labels) + 2):
            labels = [_wrapped(label, each_has) for label in labels]
        else:
            slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
            labels = [_wrapped(label, 24) for label in labels]
        plot.set_xticks(places, labels, **slant)
        plot.minorticks_off()

    def _tick(self, level: Level) -> str:
        if self._x == "checkpoint" and (step := level.number) is not None and self._is_numeric:
            return f"{step / 1000:g}k" if step >= 1000 and not step % 100 else f"{step:.0f}"
        return prose(level.label)


def _usual_x(runs: Sequence[Run], free: Sequence[str], taken: Sequence[str]) -> str:
    if "variant" in free and all(run.variant == "gold" or "%" in run.variant for run in runs):
        free = [*free, "corrupt"]
        usual = (*_USUAL_X[:-1], "corrupt")
    else:
        usual = _USUAL_X
    choices = [axis for axis in usual if axis in free and axes.DERIVED.get(axis) not in taken]
    return next(axis for axis in (*choices, "shots", *axes.AXES) if axis not in taken)


def _thinned(labels: Sequence[str], places: Sequence[float]) -> list[str]:
    """Blanks each label that would touch the one after it. Places are in characters."""
    kept, edge = [], math.inf
    for label, place in zip(reversed(labels), reversed(places), strict=True):
        fits = place + len(label) / 2 + 0.6 <= edge
        kept.append(label if fits else "")
        edge = place - len(label) / 2 if fits else edge
    return kept[::-1]


def _limit_to_shares(plot: Any) -> None:
    """Keeps an axis of percentages from following a bar far past 0 or 100."""
    low, high = plot.get_ylim()
    plot.set_ylim(max(low, -3), min(high, 103))


def _add_legend(figure: Any, entries: dict[str, dict[str, Any]]) -> None:
    """Puts the legend under the panels, and makes the figure taller by as much."""
    from matplotlib.lines import Line2D

    if not entries:
        return
    width, height = figure.get_size_inches()
    handles = [Line2D([], [], **style) for style in entries.values()]
    labels = [_wrapped(name, int(14 * width)) for name in entries]
    most = max(int(width / (0.062 * max(map(len, labels)) + 0.5)), 1)
    columns = math.ceil(len(labels) / math.ceil(len(labels) / most))
    lines = sum(1 + label.count("\n") for label in labels)
    figure.set_size_inches(width, height + 0.1 + 0.17 * math.ceil(lines / columns))
    options = {"frameon": False, "columnspacing": 1.2, "handlelength": 2.4}
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, **options)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(prose(text), width)
