"""Few-shot results, and the table that sets fine-tuning beside them."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len

from lmtui.eval.axes import ReportLayout
from lmtui.eval.harness.plan import HarnessResults
from lmtui.eval.pivot import pivot
from lmtui.eval.reports import MOST_VERDICTS, by_setting, pivot_sheet, tests_sheet
from lmtui.eval.results import Method, Run, provenance_of
from lmtui.eval.search import Found, Trial
from lmtui.eval.significance import Difference
from lmtui.eval.store import HistoryEntry
from lmtui.eval.summary import (
    Point,
    confusion,
    counted,
    error_bars,
    majority_baseline,
    score_name,
    score_title,
    summarize,
)
from lmtui.eval.typeset import TextTable
from lmtui.render.lines import Cell, Line, fit, flat, grid, length, paragraph, wrap
from lmtui.render.plot import Axes, Series, plot
from lmtui.text.figures import count, millions
from lmtui.training.results import Outcome, Step, Tuned

_KINDS = ("model", "template", "variant", "selection")
_UNLIMITED = 10_000
_MOST_SHARES = 8
ENTRY_COLUMNS = ("id", "when", "task", "models", ">runs", ">rows", ">best")
_HEADER = ("task", ">shots", ">rows", "metric", ">value", ">std. error")


def entry_cells(entry: HistoryEntry) -> list[str]:
    if entry.problem:
        return [entry.id, "", entry.problem, "", "", "", ""]
    when = entry.created[:16].replace("T", " ")
    best = f"{entry.best:.1%}" if entry.is_share else f"{entry.best:.4g}"
    figures = [str(entry.runs), f"{entry.rows:,}" if entry.rows else "", best]
    task = entry.task if entry.kind == "experiment" else f"{entry.kind}: {entry.task}"
    return [entry.id, when, task, ", ".join(entry.models), *figures]


def entry_rows(entries: Sequence[HistoryEntry], width: int) -> list[list[str]]:
    """Lays out the history. The task and the models share the room that the other columns leave."""
    rows = list(map(entry_cells, entries))
    sizes = [max(map(cell_len, column)) + 2 for column in zip(ENTRY_COLUMNS, *rows, strict=True)]
    room = max(width - sum(sizes) + sizes[2] + sizes[3] - 4, 12)
    task = min(sizes[2] - 2, max(room // 2, room - sizes[3] + 2))
    return [
        [*row[:2], fit(row[2], task).rstrip(), fit(row[3], room - task).rstrip(), *row[4:]]
        for row in rows
    ]


def accuracy_table(runs: Sequence[Run], method: Method, width: int) -> list[Line]:
    """Draws the table of scores.

    What all the rows share, such as the model and its precision, stands above them.
    """
    points = summarize(runs, method)
    kinds = _varying(points, ("model", "engine", *_KINDS[1:]))
    shared = [
        getattr(point, kind)
        for point in points[:1]
        for kind in ("model", "engine", "selection")
        if kind not in kinds and getattr(point, kind)
    ]
    title = paragraph(" · ".join(shared), width) if shared else []
    has_formats = any(point.format_spread is not None for point in points)
    spreads = (">by order", ">by format") if has_formats else ()
    score: str = method
    if runs and (runs[0].template.kind != "labels" or runs[0].custom_metric):
        score = score_title(runs[0], method)
    header = (">shots", f">{score}", ">by item", ">by prompt", *spreads, ">runs", ">items")
    names = [_names(point, kinds) for point in points]
    figures = [_figures(point, has_formats) for point in points]
    rows = [[*own, *row] for own, row in zip(names, figures, strict=True)]
    table = grid((*kinds, *header), rows, _UNLIMITED)
    if max(map(length, table)) <= width:
        return title + table
    # Names that were cut to fit could look the same, so each goes on a line of its own.
    first, *rest = grid(header, figures, width)
    lines = [first]
    last: list[str] = []
    for own, line in zip(names, rest, strict=True):
        if own != last:
            lines += paragraph(" · ".join(filter(None, own)), width, "accent")
        lines.append(line)
        last = own
    return title + lines


def _name(point: Point, kind: str) -> str:
    return f"{point.shots}-shot" if kind == "shots" else getattr(point, kind) or "drawn"


def _names(point: Point, kinds: Sequence[str]) -> list[str]:
    names = {kind: _name(point, kind) for kind in kinds}
    if "engine" in names and "model" in names:  # a model's title may hold its engine
        names["model"] = point.model.replace(f" {point.engine}", "")
    return list(names.values())


def _figures(point: Point, has_formats: bool) -> list[Cell]:
    spreads = [point.prompt_spread]
    if has_formats:
        spreads += [point.order_spread, point.format_spread]
    shots = f"{point.shots} by {point.retrieve}" if point.retrieve else str(point.shots)
    if point.real_shots != point.shots:
        shots += f" ({point.real_shots:.1f})"
    return [
        shots,
        (f"{point.accuracy:.1%}", "title"),
        f"±{100 * point.item_error:.1f}",
        *("–" if each is None else f"±{100 * each:.1f}" for each in spreads),
        str(point.runs),
        str(point.items),
    ]


def accuracy_plot(
    runs: Sequence[Run], method: Method, size: tuple[int, int], by_size: bool = False
) -> list[Line]:
    """Plots the scores against shots, or model size.

    All its bars are of one kind, which the legend names.
    """
    if not (points := summarize(runs, method)):
        return []
    errors, by_prompt = error_bars(points)
    bars = "± by prompt" if by_prompt else "± by item"
    groups: dict[tuple[object, ...], list[tuple[float, float, float]]] = {}
    kinds = _series_kinds(points, by_size)
    for point, error in zip(points, errors, strict=True):
        names = (_name(point, kind) for kind in kinds)
        x = math.log(point.parameters or 1) if by_size else point.shots
        groups.setdefault(tuple(names), []).append((x, point.accuracy, error))
    series = [
        Series(
            " ".join(map(str, name)),
            [(x, y) for x, y, _ in sorted(own)],
            [error for *_, error in sorted(own)],
        )
        for name, own in groups.items()
    ]
    baseline = majority_baseline(max(counted(runs), key=lambda run: len(run.items)))
    low = min(baseline, *(y - error for own in groups.values() for _, y, error in own))
    high = max(baseline, *(y + error for own in groups.values() for _, y, error in own))
    axes = Axes(
        x=(lambda x: millions(round(math.exp(x)))) if by_size else "{:g}-shot".format,
        y="{:.0%}".format,
        span=(max(0, math.floor(low * 10 - 0.01) / 10), min(1, math.ceil(high * 10 + 0.01) / 10)),
        rule=(f"majority {baseline:.1%}", baseline),
        bars=bars.replace(" ", "\N{NO-BREAK SPACE}"),
    )
    return plot(series, *size, axes)


def _series_kinds(points: Sequence[Point], by_size: bool) -> list[str]:
    if not by_size:
        return _varying(points, _KINDS)
    sizes = {point.model: point.parameters for point in points}
    if len(set(sizes.values())) < len(sizes):  # their place would not tell such models apart
        return _varying(points, ("shots", *_KINDS))
    return _varying(points, ("shots", *_KINDS[1:]))


def confusion_table(run: Run, method: Method, width: int) -> list[Line]:
    table = confusion(run, method)
    rows = [
        [gold, *((str(counts[word]), "good" if word == gold else "") for word in table)]
        for gold, counts in table.items()
    ]
    return grid(("gold ↓ said →", *(f">{word}" for word in table)), rows, width) if table else []


def metrics_table(runs: Sequence[Run], width: int) -> list[Line]:
    """Draws every metric of the task: a line for one point, and a table for several."""
    points = [point for point in summarize(runs, "raw") if point.metrics]
    names = list(dict.fromkeys(name for point in points for name in point.metrics))
    shares = {n: max(p.metrics.get(n, 0) for p in points) for n in names if n.startswith("share_")}
    rare = sorted(shares, key=shares.__getitem__, reverse=True)[_MOST_SHARES:]
    names = [name for name in names if name not in rare]
    if len(points) == 1:
        figures = "  ".join(f"{name}\xa0{points[0].metrics[name]:.4g}" for name in names)
        return wrap([(f"{points[0].shots}-shot: ", "dim"), (figures, "")], width)
    kinds = [*_varying(points, _KINDS), "shots"]
    rows = [
        [_name(point, kind) for kind in kinds]
        + [f"{point.metrics[name]:.3f}" if name in point.metrics else "–" for name in names]
        for point in points
    ]
    header = [[each] for each in kinds + names]
    return _sheet(TextTable(header, rows, len(kinds)), width) if rows else []


def pivot_table(
    runs: Sequence[Run], method: Method, layout: ReportLayout, width: int
) -> list[Line]:
    """Draws a pivot table with its notes. The warnings are the caller's to show."""
    table = pivot(runs, method, layout)
    return _sheet(pivot_sheet(table)._replace(foot=[" ".join(table.notes)]), width)


def tests_table(tests: Sequence[Difference], width: int) -> list[Line]:
    tests = by_setting(tests)
    roles = ["good" if each.is_significant else "" for each in tests]
    return _sheet(tests_sheet(tests), width, roles) if tests else []


def paired_tests(tests: Sequence[Difference], width: int) -> list[Line]:
    """Draws the table of tests, and says a few of them in words too."""
    in_words = verdicts(tests, width) if len(tests) <= MOST_VERDICTS else []
    return in_words if len(tests) == 1 else [*tests_table(tests, width), *in_words]


def _sheet(sheet: TextTable, width: int, roles: Sequence[str] = ()) -> list[Line]:
    """Draws a table, and cuts nothing short.

    Names that do not fit go on lines above their rows, and figures that do not into further tables.
    """
    titles = [f"{'>' * (at >= sheet.names)}{title}" for at, title in enumerate(sheet.titles)]
    sizes = [max(map(cell_len, own)) + 1 for own in zip(sheet.titles, *sheet.rows, strict=True)]
    room = width + 1 - sum(sizes[sheet.names :])  # for the names
    room = room if room >= sum(sizes[: sheet.names][-2:]) else width // 2
    lifted = next(at for at in range(sheet.names + 1) if sum(sizes[at : sheet.names]) <= room)
    names = list(range(lifted, sheet.names))
    parts = [names.copy()]
    for at in range(sheet.names, len(sizes)):
        if parts[-1] != names and sum(sizes[each] for each in (*parts[-1], at)) > width + 1:
            parts.append(names.copy())
        parts[-1].append(at)
    lines: list[Line] = []
    for part in parts:
        rows = [
            [(row[at], role) for at in part]
            for row, role in zip_longest(sheet.rows, roles, fillvalue="")
        ]
        header, *body = grid([titles[at] for at in part], rows, width)
        lines += [[], header] if lines else [header]
        above = None
        for row, line in zip(sheet.rows, body, strict=True):
            if lifted and row[:lifted] != above:
                named = zip(sheet.titles, above := row[:lifted], strict=False)
                heading = " · ".join(n if t == "setting" else f"{t}: {n}" for t, n in named)
                lines += paragraph(heading, width, "accent")
            lines.append(line)
    return lines + [line for each in sheet.foot for line in paragraph(each, width)]


def verdicts(comparisons: Sequence[Difference], width: int) -> list[Line]:
    lines: list[Line] = []
    for each in comparisons:
        lines += paragraph(each.verdict, width, "good" if each.is_significant else "")
    return lines


def comparison_page(
    comparisons: Sequence[Difference], runs: Sequence[Run], warnings: Sequence[str], width: int
) -> list[Line]:
    """Draws the tests between two experiments. `runs` are those of both sides."""
    table = tests_table(comparisons, width)
    warned = [line for each in warnings for line in paragraph(f"! {each}", width, "warn")]
    return [*table, [], *verdicts(comparisons, width), *warned, *provenance_lines(runs, width)]


def provenance_lines(runs: Sequence[Run], width: int) -> list[Line]:
    return paragraph(provenance_of(runs).summary, width)


def search_plot(trials: Sequence[Trial], size: tuple[int, int]) -> list[Line]:
    best = Series("the best so far, on development rows", [(t.spent, t.best) for t in trials])
    return plot([best], *size, Axes(x="{:,g} items".format, y="{:.0%}".format))


def search_outcome(found: Found, width: int) -> list[Line]:
    task = found.task
    scores = {"the winner": found.score, "a random prompt": found.random_score}
    if found.start_score is not None:
        scores["the task's own prompt"] = found.start_score
    scores["the commonest answer"] = found.majority_baseline
    rows = [(name, (f"{score:.1%}", "title")) for name, score in scores.items()]
    header = (f"on {found.rows:,} unseen rows", f">{score_name(task, 'raw')}")
    chosen = f"The best of {found.candidates} prompts: {count(len(task.examples), 'shot')}"
    if task.labels:
        chosen += f", with the words {', '.join(task.labels.values())}"
    return [
        *paragraph(found.verdict, width, "good title" if found.gain else "warn"),
        *grid(header, rows, width),
        *verdicts(found.comparisons, width),
        *paragraph(f"{chosen}, as {flat(task.example)}", width),
        *paragraph(found.provenance.summary, width),
    ]


def outcome_table(outcomes: Sequence[Outcome], width: int) -> list[Line]:
    is_text = any(each.method == "before" for each in outcomes)
    rows: list[list[Cell]] = [
        [
            each.method,
            *([f"{math.log(each.score):.3f}"] if is_text else []),
            (f"{each.score:.2f}" if is_text else f"{each.score:.1%}", "title"),
            f"{each.training_seconds:.0f} s" if each.training_seconds else "",
            f"{each.seconds:.1f} s" if each.seconds else "",
            f"{each.prompt_tokens:.0f}" if each.prompt_tokens else "",
        ]
        for each in outcomes
    ]
    scores = (">held-out loss", ">perplexity") if is_text else (">accuracy",)
    return grid(("method", *scores, ">training", ">scoring", ">tokens a prompt"), rows, width)


def loss_plot(steps: Sequence[Step], width: int, height: int) -> list[Line]:
    size = len(steps) // 200 + 1
    groups = [steps[at : at + size] for at in range(0, len(steps), size)]
    points = [(group[-1].step, sum(each.loss for each in group) / len(group)) for group in groups]
    held = [f"{each.held_out:.3g}" for each in steps if each.held_out is not None]
    name = f"loss · held-out score {' → '.join(held[-5:])}" if held else "loss"
    return plot([Series(name, points)], width, height, Axes(x="step {:g}".format))


def _varying(points: Sequence[Point], kinds: Sequence[str]) -> list[str]:
    return [kind for kind in kinds if len({getattr(point, kind) for point in points}) > 1]


def kept_result(result: HarnessResults | Tuned, width: int) -> list[Line]:
    """Draws lm-eval's scores or a tuning's, with their warnings."""
    if isinstance(result, HarnessResults):
        lines = harness_table(result, width)
    else:
        lines = [*loss_plot(result.steps, min(width, 90), 9), []] if result.steps else []
        lines += outcome_table(result.table, width)
        lines += paragraph(f"{result.provenance.summary} · saved in {result.path}", width)
    warned = (paragraph(f"! {each}", width, "warn") for each in result.warnings)
    return lines + [line for each in warned for line in each]


def harness_table(results: HarnessResults, width: int) -> list[Line]:
    rows: list[list[Cell]] = [
        [
            each.task,
            "" if each.shots is None else str(each.shots),
            "" if each.rows is None else f"{each.rows:,}",
            each.metric if each.filter == "none" else f"{each.metric}, {each.filter}",
            (f"{each.value:.4f}", "accent"),
            "" if each.stderr is None else f"{each.stderr:.4f}",
        ]
        for each in results.scores
    ]
    return [*grid(_HEADER, rows, width), *paragraph(results.provenance.summary, width)]
