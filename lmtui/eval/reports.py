"""An experiment's results for a paper or a notebook: tables, records and figures."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from lmtui.eval import axes
from lmtui.eval.axes import ReportLayout
from lmtui.eval.comparisons import within
from lmtui.eval.figures import Chart
from lmtui.eval.pivot import Pivot, pivot, task_warnings
from lmtui.eval.results import Item, Method, Run, method_for, provenance_of, titles_of
from lmtui.eval.significance import Difference
from lmtui.eval.summary import Point, grouped, notes, score_title, summarize
from lmtui.eval.typeset import WRITERS, TextTable
from lmtui.jobs import StandaloneJob
from lmtui.tasks.choices import letter
from lmtui.text.visible import prose
from lmtui.util.errors import LmtuiError, check_keys
from lmtui.util.files import user_path
from lmtui.util.overwriting import CAPTION_MARK, check_output, write_output
from lmtui.util.progress import Report
from lmtui.util.tables import as_csv

Format = Literal["markdown", "latex", "csv", "html"]
FORMATS: tuple[Format, ...] = get_args(Format)
Unit = Literal["item", "run", "point"]
FIGURES = (".svg", ".pdf", ".png")
TABLES: dict[str, Format] = {".tex": "latex", ".md": "markdown", ".csv": "csv"}
_RUN_FIELDS = ("variant", "shots", "retrieve", "selection", "seed", "order", "format")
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
_TEST_NAMES = {"mcnemar": "exact McNemar", "t": "paired t", "crossed": "rows and draws"}
_TEST_FIELDS = ("setting", "first", "second", "first_score", "second_score", "difference")
_TEST_DETAILS = ("p", "p_uncorrected", "test", "rows", "fixed_shots")
MOST_VERDICTS = 3
"""More tests than these are shown only as a table."""


class SaveReport(StandaloneJob[str], frozen=True):
    """Saves a figure or a table, by the file's name."""

    runs: list[Run]
    method: Method
    path: str
    layout: ReportLayout | None = None

    def run(self, report: Report) -> Iterator[str]:
        yield str(save_report(self.runs, self.method, self.path, self.layout))


def check_report_path(name: str | Path, suffixes: Sequence[str] = (*FIGURES, *TABLES)) -> Path:
    path = user_path(name)
    if path.suffix.lower() not in suffixes:
        raise LmtuiError(f"End the name of {path} in one of {', '.join(suffixes)}, for its format.")
    if path.suffix.lower() in TABLES:
        return check_output(path, "table")
    check_output(path, "figure")
    check_output(caption_path(path), "figure")
    return path


def caption_path(figure: Path) -> Path:
    return figure.with_suffix(".caption.txt")


def save_report(
    runs: Sequence[Run], method: Method, name: str | Path, layout: ReportLayout | None = None
) -> Path:
    """Saves a table, or a figure and beside it its caption, by the file's name."""
    path = check_report_path(name)
    if (suffix := path.suffix.lower()) in TABLES:
        return write_output(path, "table", table(runs, method, TABLES[suffix], layout))
    image = Chart(runs, method, layout or ReportLayout()).image(suffix[1:])
    text = f"{CAPTION_MARK}\n\n{caption(runs, method, layout)}\n"
    write_output(path, "figure", image)
    write_output(caption_path(path), "figure", text)
    return path


def save_tests(
    runs: Sequence[Run], method: Method, name: str | Path, layout: ReportLayout | None = None
) -> Path:
    path = check_report_path(name, list(TABLES))
    tests = within(runs, method, layout.across if layout else ())
    text = tests_table(tests, runs, method, TABLES[path.suffix.lower()])
    return write_output(path, "table", text)


def caption(runs: Sequence[Run], method: Method, layout: ReportLayout | None = None) -> str:
    """Returns what a figure shows and averages, its tests, its warnings and its provenance."""
    layout = layout or ReportLayout()
    chart = Chart(runs, method, layout)
    is_of_scores = not layout.average and not layout.metric
    tests = within(runs, method, layout.across) if is_of_scores else []
    claims = [each.verdict for each in tests]
    if len(tests) > MOST_VERDICTS:
        won = sum(each.is_significant for each in tests)
        claims = [f"Of {len(tests):,} paired tests, {won:,} have p < 0.05 with Holm's correction."]
    first = " ".join([chart.description, *chart.found.notes()])
    return "\n\n".join(map(prose, [first, *claims, *_caveats(runs, method)]))


def table(
    runs: Sequence[Run], method: Method, kind: Format, layout: ReportLayout | None = None
) -> str:
    """Returns a pivot table. With no layout, one experiment gets its summary instead."""
    check_keys("The table", [kind], FORMATS, "format")
    if layout or axes.are_mixed(runs):
        found = pivot(runs, method, layout or ReportLayout())
        return _pivot_csv(found) if kind == "csv" else WRITERS[kind](pivot_sheet(found))
    points = summarize(runs, method)
    name = score_title(runs[0], method)
    if kind == "csv":
        facts = _facts(runs, method)
        own = [_point_record(point) | {"metric": name} | facts[point.model] for point in points]
        keys = list(dict.fromkeys(key for each in own for key in each))
        return as_csv(keys, ([each.get(key) for key in keys] for each in own))
    columns = _name_columns(points)
    names = len(columns)
    columns |= _figure_columns(points, name)
    rows = list(map(list, zip(*columns.values(), strict=True)))
    verdicts = [each.verdict for each in within(runs, method)]
    foot = [*notes(runs), *_caveats(runs, method)]
    return WRITERS[kind](TextTable([[title] for title in columns], rows, names, foot, verdicts))


def pivot_sheet(table: Pivot) -> TextTable:
    rows = [
        [*names, *(str(each or "–") for each in cells)]
        for names, cells in zip(table.rows, table.cells, strict=True)
    ]
    warned = [f"Warning: {each}" for each in table.warnings]
    foot = [" ".join(table.notes), *warned, table.provenance.summary]
    header = [*([axis] for axis in table.row_axes), *table.columns]
    return TextTable(header, rows, len(table.row_axes), foot)


def tests_table(
    tests: Sequence[Difference], runs: Sequence[Run], method: Method, kind: Format
) -> str:
    """Returns the paired tests among these runs as a table."""
    check_keys("The table", [kind], FORMATS, "format")
    sheet = tests_sheet(tests := by_setting(tests))
    if kind == "csv":
        warned, summary = " ".join(task_warnings(runs, method)), provenance_of(runs).summary
        return _tests_csv(tests, {"notes": method, "warnings": warned, "measured_on": summary})
    scores = "; ".join(dict.fromkeys(score_title(run, method_for(run, method)) for run in runs))
    foot = [" ".join([*sheet.foot, f"Scores: {scores}."]), *_caveats(runs, method)]
    return WRITERS[kind](sheet._replace(foot=foot))


def by_setting(tests: Sequence[Difference]) -> list[Difference]:
    """Returns the tests with those of each setting together."""
    places = {name: at for at, name in enumerate(dict.fromkeys(each.setting for each in tests))}
    return sorted(tests, key=lambda each: places[each.setting])


def tests_sheet(tests: Sequence[Difference]) -> TextTable:
    """Gives each test a row. What all of them share goes into the foot."""
    sides = [each.contrast or (each.first, each.second) for each in tests]
    names = {"setting": [each.setting for each in tests]} if any(t.setting for t in tests) else {}
    names |= {"A": [first for first, _ in sides], "B": [second for _, second in sides]}
    intervals = [each.interval for each in tests]
    figures = {
        "A (%)": [f"{100 * each.first_score:.1f}" for each in tests],
        "B (%)": [f"{100 * each.second_score:.1f}" for each in tests],
        "B − A": [f"{100 * each.difference:+.1f}" for each in tests],
        "95% interval": [f"{100 * low:+.1f} to {100 * high:+.1f}" for low, high in intervals],
        "p": [_p_cell(each) for each in tests],
    }
    kinds = [_TEST_NAMES.get(each.test, "none") for each in tests]
    foot = ["* p < 0.05, two-sided." if tests else "There are no two conditions to test."]
    if len(set(kinds)) > 1:
        figures["test"] = kinds
    elif tests:
        foot.append(f"Test: {kinds[0]}.")
    if len(tests) > 1:
        foot.append(f"p has Holm's correction for {len(tests):,} tests; the intervals have none.")
    if fixed := sum(each.fixed_shots for each in tests):
        which = "The tests hold" if fixed == len(tests) else f"{fixed:,} of them hold"
        foot.append(f"{which} only for one draw of shots: another may differ.")
    columns = names | figures
    rows = list(map(list, zip(*columns.values(), strict=True)))
    return TextTable([[title] for title in columns], rows, len(names), [" ".join(foot)])


def _p_cell(test: Difference) -> str:
    return ("<0.001" if test.p < 0.001 else f"{test.p:.3f}") + ("*" if test.is_significant else "")


def _caveats(runs: Sequence[Run], method: Method) -> list[str]:
    warned = [f"Warning: {each}" for each in task_warnings(runs, method)]
    return [*warned, provenance_of(runs).summary]


def records(runs: Sequence[Run], method: Method, per: Unit) -> list[dict[str, Any]]:
    """Returns flat rows for a DataFrame.

    An item's record has its row's own fields under `row.NAME`, and the raw probability of each
    label under `p.WORD`. Options go by their letter.
    """
    check_keys("The records", [per], get_args(Unit), "unit")
    facts = _facts(runs, method)
    if per == "point" and any(map(axes.are_mixed, axes.by_task(runs).values())):
        raise LmtuiError("A point would mix runs of several experiments. Use per='run', or pivot.")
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
                figures = [_item_record(run, item, method) for item in run.items]
            found += [head | each | facts[key.model] for each in figures]
    return found


def _facts(runs: Sequence[Run], method: Method) -> dict[str, dict[str, Any]]:
    """Returns, for each model's title, what its records were measured on, and the warnings."""
    warned = " ".join(task_warnings(runs, method))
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


def _item_record(run: Run, item: Item, method: Method) -> dict[str, Any]:
    return {
        "item": item.index,
        "gold": item.gold,
        "predicted": item.answer(method),
        "score": item.value(method),
        "output": item.output,
        "cut": item.cut,
        **_probabilities(run, item),
        **{f"row.{field}": value for field, value in item.row.items()},
    }


def _probabilities(run: Run, item: Item) -> dict[str, float]:
    if item.gold not in item.logprobs:  # its answer was generated
        return {}
    if run.template.kind == "likelihood":
        return {"logprob_gold": (logprob := item.logprobs[item.gold]), "p_gold": math.exp(logprob)}
    shares = item.probabilities
    names = list(shares) if run.template.labels else list(map(letter, range(len(shares))))
    return {
        "logprob_gold": item.logprobs[item.gold],
        "p_gold": shares[item.gold],
        "confidence": max(shares.values()),
        **{f"p.{name}": share for name, share in zip(names, shares.values(), strict=True)},
    }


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


def _pivot_csv(table: Pivot) -> str:
    """Gives each column of the table two of numbers, as shares and not as percentages."""
    titles = [", ".join(each).replace(" (%)", "") for each in table.columns]
    header = [*table.row_axes, *(f"{title} {part}" for title in titles for part in ("mean", "sd"))]
    about = {"notes": " ".join(table.notes).replace(" (%)", "")} | table.caveats
    rows = []
    for names, cells in zip(table.rows, table.cells, strict=True):
        pairs = [(each.mean, each.deviation) if each else (None, None) for each in cells]
        rows.append([*names, *(value for pair in pairs for value in pair), *about.values()])
    return as_csv([*header, *about], rows)


def _tests_csv(tests: Sequence[Difference], about: dict[str, str]) -> str:
    rows = (
        [
            *(getattr(each, name) for name in _TEST_FIELDS),
            *each.interval,
            *(getattr(each, name) for name in _TEST_DETAILS),
            *about.values(),
        ]
        for each in tests
    )
    return as_csv([*_TEST_FIELDS, "low", "high", *_TEST_DETAILS, *about], rows)
