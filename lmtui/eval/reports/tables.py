"""The summary of an experiment as LaTeX, Markdown, CSV and HTML, and its items as records."""

import html
import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

from lmtui.eval.comparisons import within
from lmtui.eval.results import Item, Method, Run, provenance_of, titles_of
from lmtui.eval.summary import Point, grouped, notes, score_name, summarize, warnings
from lmtui.text.visible import prose
from lmtui.util.errors import check_keys
from lmtui.util.overwriting import TABLE_MARKS
from lmtui.util.tables import as_csv

Format = Literal["markdown", "latex", "csv", "html"]
FORMATS: tuple[Format, ...] = get_args(Format)
Unit = Literal["item", "run", "point"]
_RUN_FIELDS = ("variant", "shots", "retrieve", "seed", "order", "format")
_LATEX_MARK, _MARKDOWN_MARK = TABLE_MARKS
_CSV_HEADER = (
    *("model", "engine", "template", "variant", "shots", "retrieve", "runs", "items", "accuracy"),
    *("item_error", "prompt_spread", "order_spread", "format_spread"),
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


def table(runs: Sequence[Run], method: Method, kind: Format) -> str:
    check_keys("The table", [kind], FORMATS, "format")
    points = summarize(runs, method)
    name = score_name(runs[0].template, method)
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
    """What stands under a table or a figure: its warnings, and what it was measured on."""
    warned = [f"Warning: {each}" for each in warnings(runs, method)]
    return [*warned, *notes(runs), provenance_of(runs).summary]


def records(runs: Sequence[Run], method: Method, per: Unit) -> list[dict[str, Any]]:
    """An item's record has its row's own fields under `row.NAME`."""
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
    """For each model's title, what its records were measured on, and the warnings."""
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
