"""An experiment's results for a paper or a notebook: tables, records and figures."""

import html
import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from lmtui.eval.comparisons import within
from lmtui.eval.results import Item, Method, Run, provenance_of, titles_of
from lmtui.eval.summary import (
    Point,
    counted,
    error_bars,
    grouped,
    majority_baseline,
    notes,
    score_title,
    summarize,
    warnings,
)
from lmtui.jobs import StandaloneJob
from lmtui.text.visible import prose
from lmtui.util.errors import LmtuiError, check_keys
from lmtui.util.files import user_path
from lmtui.util.overwriting import FIGURE_MARK, TABLE_MARKS, check_output, write_output
from lmtui.util.progress import Report
from lmtui.util.tables import as_csv

Format = Literal["markdown", "latex", "csv", "html"]
FORMATS: tuple[Format, ...] = get_args(Format)
Unit = Literal["item", "run", "point"]
FIGURES = (".svg", ".pdf", ".png")
TABLES: dict[str, Format] = {".tex": "latex", ".md": "markdown", ".csv": "csv"}
_RUN_FIELDS = ("variant", "shots", "retrieve", "selection", "seed", "order", "format")
_LATEX_MARK, _MARKDOWN_MARK = TABLE_MARKS
_CSV_HEADER = (
    *("model", "engine", "template", "variant", "shots", "retrieve", "runs", "items", "accuracy"),
    *("item_error", "prompt_spread", "order_spread", "format_spread", "selection"),
)
_SPREADS = {
    "± by item": "item_error",
    "± by prompt": "prompt_spread",
    "± by order": "order_spread",
    "± by format": "format_spread",
}
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}
_MARKERS = "osD^vP*X"
_MOST_CLAIMS = 4
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}
"""A name with dollar signs stays a name, and a PDF's fonts are of the kind that journals take."""


class SaveReport(StandaloneJob[str], frozen=True):
    """Saves a figure or a table, by the file's name."""

    runs: list[Run]
    method: Method
    path: str

    def run(self, report: Report) -> Iterator[str]:
        yield str(save_report(self.runs, self.method, self.path))


def check_report_path(name: str | Path, suffixes: Sequence[str] = (*FIGURES, *TABLES)) -> Path:
    path = user_path(name)
    if path.suffix.lower() not in suffixes:
        raise LmtuiError(f"End the name of {path} in one of {', '.join(suffixes)}, for its format.")
    return check_output(path, "table" if path.suffix.lower() in TABLES else "figure")


def save_report(runs: Sequence[Run], method: Method, name: str | Path) -> Path:
    path = check_report_path(name)
    if (suffix := path.suffix.lower()) in TABLES:
        return write_output(path, "table", table(runs, method, TABLES[suffix]))
    return write_output(path, "figure", render(runs, method, suffix[1:]))


def table(runs: Sequence[Run], method: Method, kind: Format) -> str:
    check_keys("The table", [kind], FORMATS, "format")
    points = summarize(runs, method)
    name = score_title(runs[0], method)
    if kind == "csv":
        facts = _facts(runs, method)
        own = [_point_record(point) | {"metric": name} | facts[point.model] for point in points]
        return as_csv(list(own[0]), ([each.get(key) for key in own[0]] for each in own))
    columns = _name_columns(points)
    names = len(columns)
    columns |= _figure_columns(points, name)
    cells = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    verdicts = [each.verdict for each in within(runs, method)]
    write = {"latex": _latex, "markdown": _markdown, "html": _html}[kind]
    return write(cells, names, verdicts, footnotes(runs, method))


def footnotes(runs: Sequence[Run], method: Method) -> list[str]:
    """Returns what stands under a table or a figure: its warnings, and what it was measured on."""
    warned = [f"Warning: {each}" for each in warnings(runs, method)]
    return [*warned, *notes(runs), provenance_of(runs).summary]


def records(runs: Sequence[Run], method: Method, per: Unit) -> list[dict[str, Any]]:
    """Returns flat rows for a DataFrame.

    An item's record has its row's own fields under `row.NAME`.
    """
    check_keys("The records", [per], get_args(Unit), "unit")
    facts = _facts(runs, method)
    if per == "point":
        return [_point_record(point) | facts[point.model] for point in summarize(runs, method)]
    found = []
    for key, own in grouped(runs).items():
        for run in own:
            head = {"model": key.model, "template": key.template}
            head |= {name: getattr(run, name) for name in _RUN_FIELDS}
            if per == "run":
                figures = [{"score": run.score(method), "items": len(run.items)} | run.metrics]
            else:
                figures = [_item_record(item, method) for item in run.items]
            found += [head | each | facts[key.model] for each in figures]
    return found


def _facts(runs: Sequence[Run], method: Method) -> dict[str, dict[str, Any]]:
    """Returns, for each model's title, what its records were measured on, and the warnings."""
    warned = " ".join(warnings(runs, method))
    return {
        model: {
            "engine": run.model.engine,
            "revision": run.model.revision,
            "date": run.date,
            "warnings": warned,
        }
        for run, (model, _) in zip(runs, titles_of(runs), strict=True)
    }


def _point_record(point: Point) -> dict[str, Any]:
    return {name: getattr(point, name) for name in _CSV_HEADER} | point.metrics


def _item_record(item: Item, method: Method) -> dict[str, Any]:
    return {
        "item": item.index,
        "gold": item.gold,
        "predicted": item.answer(method),
        "score": item.value(method),
        "output": item.output,
        "cut": item.cut,
    } | {f"row.{field}": value for field, value in item.row.items()}


def _name_columns(points: Sequence[Point]) -> dict[str, list[str]]:
    columns = {"model": [point.model for point in points]}
    for kind in ("engine", "template", "variant"):
        if len(set(values := [getattr(point, kind) for point in points])) > 1:
            columns[kind] = values
    if any(point.selection for point in points):
        columns["selection"] = [point.selection or "drawn" for point in points]
    return columns


def _figure_columns(points: Sequence[Point], score: str) -> dict[str, list[str]]:
    shots = f"shots by {points[0].retrieve}" if points[0].retrieve else "shots"
    columns = {
        shots: [str(point.shots) for point in points],
        f"{score} (%)": [f"{100 * point.accuracy:.1f}" for point in points],
    }
    for title, field in _SPREADS.items():
        values = [getattr(point, field) for point in points]
        if any(value is not None for value in values):
            columns[title] = ["" if value is None else f"{100 * value:.1f}" for value in values]
    columns["runs"] = [str(point.runs) for point in points]
    columns["items"] = [str(point.items) for point in points]
    return columns


def _latex(cells: list[list[str]], names: int, verdicts: list[str], foot: list[str]) -> str:
    def escaped(text: str) -> str:
        return _one_line(text).translate(str.maketrans(_LATEX))

    header, *rows = [" & ".join(map(escaped, row)) + r" \\" for row in cells]
    alignment = "l" * names + "r" * (len(cells[0]) - names)
    lines = [
        f"{_LATEX_MARK}. It needs \\usepackage{{booktabs}}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"),
        *(f"% {escaped(verdict)}" for verdict in verdicts),
        *(rf"\par{{\footnotesize {escaped(each).replace('--', '-{}-')}\par}}" for each in foot),
    ]
    return "\n".join(lines) + "\n"


def _markdown(cells: list[list[str]], names: int, verdicts: list[str], foot: list[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(text))

    header, *rows = [f"| {' | '.join(map(escaped, row))} |" for row in cells]
    rule = "|" + "---|" * names + "--:|" * (len(cells[0]) - names)
    blocks = [_MARKDOWN_MARK, "\n".join([header, rule, *rows]), *map(escaped, verdicts + foot)]
    return "\n\n".join(blocks) + "\n"


def _html(cells: list[list[str]], names: int, verdicts: list[str], foot: list[str]) -> str:
    def line(row: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(each)}</{tag}>" for each in row) + "</tr>"

    rows = "".join([line(cells[0], "th"), *(line(row, "td") for row in cells[1:])])
    paragraphs = "".join(f"<p>{html.escape(each)}</p>" for each in verdicts + foot)
    return f"<table>{rows}</table>{paragraphs}"


def _one_line(text: str) -> str:
    return " ".join(prose(text).split())


def render(runs: Sequence[Run], method: Method, kind: str) -> bytes:
    figure, output = draw(runs, method), io.BytesIO()
    import matplotlib

    with matplotlib.rc_context(_STYLE):
        figure.savefig(output, format=kind, dpi=200, metadata={"Creator": FIGURE_MARK})
    return output.getvalue()


def draw(runs: Sequence[Run], method: Method) -> Any:
    """Returns a Figure of the score against shots, over its tests, warnings and engines."""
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
        axes.set(title=prose(task.name), xlabel=shots, ylabel=f"{score_title(runs[0], method)} (%)")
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
