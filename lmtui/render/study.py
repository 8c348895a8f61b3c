"""A study's cost, and its grid."""

from collections.abc import Callable
from functools import partial

from rich.cells import cell_len

from lmtui.eval.study.cost import ModelCost, StudyCost
from lmtui.eval.study.grid import Square, StudyGrid
from lmtui.render.display import ClickTarget, Display
from lmtui.render.lines import Line, Span, fit, flat, grid, length, paragraph
from lmtui.text.figures import count
from lmtui.util.progress import file_size

_SQUARE = 12
"""The width of a column, which holds " 100.0 ±10.0"."""
_NARROWEST_NAME = 8


def cost_summary(cost: StudyCost) -> str:
    told = f"{count(cost.cells, 'cell')}: {cost.finished:,} finished, {cost.to_run:,} to run"
    if others := cost.cells - cost.finished - cost.to_run:
        told += f", {others:,} for other shards"
    if not cost.models:
        return f"{told}."
    parts = [f"about {sum(each.tokens for each in cost.models):,} tokens"]
    if all(each.seconds is not None for each in cost.models):
        parts.append(_duration(sum(each.seconds or 0 for each in cost.models)))
    if download := sum(each.download for each in cost.models):
        parts.append(f"{file_size(download)} to download")
    return f"{told} ({', '.join(parts)})."


def cost_lines(cost: StudyCost, width: int) -> list[Line]:
    lines = paragraph(cost_summary(cost), width, "")
    if cost.models:
        header = ("model", ">cells", ">items", ">tokens", ">download", ">time")
        lines += grid(header, map(_cost_row, cost.models), width)
    for cause in dict.fromkeys(each.problem for each in cost.models if each.problem):
        lines += paragraph(f"! Its cells cannot run: {cause}", width, "warn")
    return lines


def study_grid(
    study: StudyGrid,
    cursor: tuple[int, int],
    size: tuple[int, int],
    choose: Callable[[int, int], None],
) -> Display:
    """Draws the part of the grid that is around the cursor, and under it what the cursor is on."""
    (row, column), (width, height) = cursor, size
    below = [[], *_described(study, cursor, width)]
    rows = _window(len(study.rows), row, height - len(below) - 1)
    kinds = [at for at in range(3) if len({each[at] for each in study.rows}) > 1] or [1]
    sizes = [max(cell_len(flat(each[at])) for each in study.rows) + 2 for at in kinds]
    while sum(sizes) > width - _SQUARE * min(len(study.shots), 3) and max(sizes) > _NARROWEST_NAME:
        sizes[sizes.index(max(sizes))] -= 1
    columns = _window(len(study.shots), column, (width - sum(sizes)) // _SQUARE)
    titles = [f"{study.shots[at]}-shot" for at in columns]
    titles[0] = ("‹ " if columns.start else "") + titles[0]
    titles[-1] += " ›" if columns.stop < len(study.shots) else ""
    place = f"{row + 1}/{len(study.rows)}" if len(rows) < len(study.rows) else ""
    lines: list[Line] = [
        [(fit(place, sum(sizes)) + "".join(f"{t:>{_SQUARE}}" for t in titles), "dim")]
    ]
    targets = []
    for at in rows:
        names = study.rows[at]
        above = study.rows[at - 1] if at > rows.start else None
        line: Line = [
            (fit("" if above and above[: k + 1] == names[: k + 1] else names[k], own - 1) + " ", "")
            for k, own in zip(kinds, sizes, strict=True)
        ]
        for each in columns:
            text, role = _square(study.square(at, each))
            start = length(line)
            targets.append(
                ClickTarget(len(lines), range(start, start + _SQUARE), partial(choose, at, each))
            )
            line += [
                (" ", ""),
                (f"{text:>{_SQUARE - 1}}", "cursor" if (at, each) == cursor else role),
            ]
        lines.append(line)
    return Display(lines + below, targets=targets)


def _window(size: int, chosen: int, room: int) -> range:
    room = max(min(room, size), 1)
    start = min(max(chosen - room // 2, 0), size - room)
    return range(start, start + room)


def _square(square: Square) -> Span:
    """A mean is shown only when all of its runs are in."""
    done = len(square.scores)
    if square.causes:
        return f"✗ {done}/{square.planned}", "bad"
    if not square.planned:
        return "", ""
    if done < square.planned:
        return (
            f"{'▸ ' if square.begun else ''}{done}/{square.planned}",
            "accent" if square.begun or done else "dim",
        )
    spread = "" if square.spread is None else f"±{100 * square.spread:.1f}"
    return f"{100 * square.mean:.1f} {spread:<5}", ""


def _described(study: StudyGrid, cursor: tuple[int, int], width: int) -> list[Line]:
    square, names = study.square(*cursor), study.rows[cursor[0]]
    title = ", ".join([*filter(None, names), f"{study.shots[cursor[1]]}-shot"])
    if not square.planned:
        return paragraph(f"{title}: no run of its own.", width)
    told = f"{title}: {len(square.scores)} of {count(square.planned, 'run')}"
    scores = " ".join(f"{100 * each:.1f}" for each in square.scores[:12])
    lines = paragraph(f"{told}{f' · {scores}' if scores else ''}", width)[:2]
    for cause in list(dict.fromkeys(square.causes))[:1]:
        lines += paragraph(f"! {cause}", width, "bad")[:4]
    return lines


def _cost_row(cost: ModelCost) -> list[str]:
    download = file_size(cost.download) if cost.download else ""
    time = "" if cost.seconds is None else _duration(cost.seconds)
    return [cost.model, f"{cost.cells:,}", f"{cost.items:,}", f"{cost.tokens:,}", download, time]


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
