"""Probability bars."""

from collections.abc import Sequence

from lmtui.analysis.results import Guess
from lmtui.decoding.events import Beam, Candidate, Explanation, Prediction
from lmtui.text.figures import axis_for, bar, count, percent
from lmtui.text.visible import token_label
from lmtui.views.lines import Line, fit, grid, paragraph

_BEAM_MARKS = {
    "grew": ("│", ""),
    "split": ("├", "accent"),
    "finished": ("✓", "good"),
    "pruned": ("✗", "dim"),
}


def listed(prediction: Prediction, chosen: int | None, rows: int) -> list[Candidate]:
    """The likeliest that fit. The chosen token is among them, whatever its rank."""
    shown = prediction.candidates[: max(rows, 1)]
    late = [each for each in prediction.candidates[len(shown) :] if each.id == chosen]
    return shown[: len(shown) - len(late)] + late


def candidates(
    prediction: Prediction,
    shown: Sequence[Candidate],
    chosen: int | None,
    width: int,
    raw: bool = True,
) -> list[Line]:
    """A header, a line for each candidate, and the mass of all the rest."""
    axis = axis_for(max(each.p for each in shown))
    last = 10 if any(each.cut_by == "constraint" for each in shown) else 7
    name = max(11 if width > 35 else 6, min(20, (width - last - 12) // 2))
    room = max(width - name - last - 12, 3)
    scales = (f"0–{axis:.0%}", f"{axis:.0%}", "0–1")
    scale = next(each for each in scales if len(each) <= room).ljust(room)
    sampled = "" if prediction.kept is None else "sampled"
    lines = [[(f"{'model' if raw else 'server':>{name + 10}} {scale} {sampled:>{last}}", "dim")]]
    for place, each in enumerate(shown, 1):
        is_chosen, is_cut = each.id == chosen, bool(each.cut_by)
        rank = f" #{each.rank or '?'}" if each.rank != place else ""
        label = fit(token_label(each.piece), name - len(rank)) + rank
        number = str(place % 10) if place <= 10 and not rank else " "
        after = each.cut_by or ""
        if not is_cut and each.p_sampled is not None:
            after = percent(each.p_sampled)
        role = "dim" if is_cut else ""
        if is_cut:
            length = (_cut_bar(each.p / axis, room), "dim")
        else:
            length = (bar(each.p / axis, room), "accent" if is_chosen else "bar")
        lines.append(
            [
                ("▸" if is_chosen else " ", "accent"),
                (f"{number} ", "dim"),
                (f"{label} {percent(each.p):>6} ", "title" if is_chosen else role),
                length,
                (f" {after[:last]:>{last}}", role),
            ]
        )
    rest = prediction.rest + sum(each.p for each in prediction.candidates if each not in shown)
    others = fit(count(prediction.vocabulary - len(shown), "other"), name + 2)
    return [*lines, [(f" {others} {percent(rest):>6}", "dim")]]


def _cut_bar(share: float, room: int) -> str:
    """A token that the sampler cut keeps its length, in a hollow shade."""
    cells = "░" * round(share * room)
    if not cells and share > 0:
        cells = "▏"
    return cells.ljust(room)


def guesses(some: Sequence[Guess], width: int, marked: int | None = None) -> list[Line]:
    """Plain bars, and what is left."""
    axis = axis_for(max((each.p for each in some), default=1))
    name = max(6, min(18, (width - 9) // 2))
    lines = [
        [
            (
                f"{fit(token_label(each.text.encode()), name)} {percent(each.p):>6} ",
                "title" if each.id == marked else "",
            ),
            (
                bar(each.p / axis, max(width - name - 8, 1)),
                "accent" if each.id == marked else "bar",
            ),
        ]
        for each in some
    ]
    rest = max(0.0, 1 - sum(each.p for each in some))
    return [*lines, [(f"{fit('others', name)} {percent(rest):>6} 0–{axis:.0%}", "dim")]]


def beams(some: Sequence[Beam], width: int) -> list[Line]:
    """The end of each text is shown, since that is where they differ."""
    room, lines = max(width - 9, 4), []
    for beam in some:
        mark, role = _BEAM_MARKS[beam.state]
        text = beam.text if len(beam.text) <= room else "…" + beam.text[1 - room :]
        lines.append([(f"{mark} ", role), (f"{beam.score:6.2f} ", "dim"), (fit(text, room), role)])
    return lines


def explanation(why: Explanation, token: bytes, width: int) -> list[Line]:
    rows = [(s.name, f"{s.kept:,}", percent(s.mass), percent(s.p_token)) for s in why.stages]
    lines = grid(("after", ">tokens left", ">their mass", f">{token_label(token)}"), rows, width)
    lines += [[], *paragraph("The tokens that are left share out a line from 0 to 1:", width), []]
    room, done = width - 1, 0.0
    line: Line = []
    for number, each in enumerate(why.line):
        size = round((done + (each.p_sampled or 0)) * room) - round(done * room)
        done += each.p_sampled or 0
        role = "heat1" if number % 2 else "tile"
        if each.id == why.drawn.id:
            role = "cursor"
        line.append((fit(token_label(each.piece), size) if size > 1 else " " * size, role))
    lines += [
        [*line, ("░" * (room - round(done * room)), "dim")],
        [(" " * int(why.u * room) + "▲", "accent")],
    ]
    drawn, (start, end) = token_label(why.drawn.piece), why.span
    told = (
        f"The random number is {why.u:.4f}. It falls on {drawn}, "
        f"which has {start:.4f} to {end:.4f}."
    )
    if why.drawn.piece != token:
        told += " The token in the text got there another way."
    return lines + paragraph(told, width, "")
