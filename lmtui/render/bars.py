"""Probability bars."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Beam, Candidate, Entrant, Explanation, Guess, Prediction
from lmtui.render.lines import Line, fit, flat, grid, paragraph
from lmtui.text.figures import axis_for, bar, count, percent
from lmtui.text.visible import token_label

_BEAM_MARKS = {
    "grew": ("│", ""),
    "split": ("├", "accent"),
    "finished": ("✓", "good"),
    "pruned": ("✗", "dim"),
}
_STRIP_CELL = 23
_A_TRACE = 1e-12
"""Stands for a probability that rounding has lost, but that is not zero."""


class Column(NamedTuple):
    """One length for each candidate's row."""

    title: str
    p: Mapping[int, float]
    """By token id. A candidate that is not here gets no bar."""
    role: str
    rest: float | None = None
    """Of all the tokens that are not in `p`, if that is known."""
    cuts: Mapping[int, str] = {}
    """For each token that was cut, the step that cut it."""


def listed(prediction: Prediction, chosen: int | None, rows: int) -> list[Candidate]:
    """Returns the likeliest candidates that fit. The chosen token is among them, whatever its
    rank."""
    shown = prediction.candidates[: max(rows, 1)]
    late = [each for each in prediction.candidates[len(shown) :] if each.id == chosen]
    return shown[: len(shown) - len(late)] + late


def columns(
    prediction: Prediction,
    raw: bool = True,
    sampler: str = "sampler",
    intervention: Intervention = UNCHANGED,
) -> list[Column]:
    """Returns the model's probabilities; the plain model's if known; the sampler's if known and
    titled."""
    some = prediction.candidates
    known = {each.id: each.p for each in some if not each.unscored}
    own = [Column("model" if raw else "server", known, "bar", prediction.rest)]
    if intervention.summary:
        own = [
            own[0]._replace(title="steered" if intervention.steering else "ablated", role="good")
        ]
    if plain := {each.id: each.p_unsteered for each in some if each.p_unsteered is not None}:
        own.insert(0, Column("plain", plain, "bar", max(1 - sum(plain.values()), _A_TRACE)))
    if prediction.kept is None or not sampler:
        return own
    chances = {each.id: each.p_sampled or 0.0 for each in some}
    is_all_listed = prediction.kept <= sum(not each.cut_by for each in some)
    rest = 0.0 if is_all_listed else max(1 - sum(chances.values()), _A_TRACE)
    cuts = {each.id: each.cut_by for each in some if each.cut_by}
    return [*own, Column(sampler, chances, "accent", rest, cuts)]


def candidates(
    prediction: Prediction,
    shown: Sequence[Candidate],
    chosen: int | None,
    width: int,
    lengths: Sequence[Column],
    inset: bool = True,
) -> list[Line]:
    """Draws a header, a line for each candidate, and one for all the rest. A full bar is always
    100%.

    With `inset`, each figure stands inside its bar, which needs a terminal's styles.
    """
    name = max(min(20, width // (len(lengths) + 2) + 1), 6)
    room = (width - name - 3) // len(lengths) - 1
    gauge = _gauge if inset else _bar_and_figure
    header = [(" " * (name + 3), "")]
    scale = "0–100%" if room >= 15 + 6 * (not inset) else ""
    for column in lengths:
        own = scale if len(column.title) + len(scale) < room else ""
        header += [(" " + fit(column.title, room - len(own)), column.role), (own, "dim")]
    lines, cut_above = [header], None
    for place, each in enumerate(shown, 1):
        rank = f" #{each.rank or '?'}" if each.rank != place else ""
        number = str(place % 10) if place <= 10 and not rank else " "
        role = "dim" if each.cut_by else ""
        line = [
            ("▸" if each.id == chosen else " ", "accent"),
            (f"{number} ", "dim"),
            (
                fit(token_label(each.piece), name - len(rank)),
                "title" if each.id == chosen else role,
            ),
            (rank, "dim"),
        ]
        for column in lengths:
            line.append((" ", ""))
            if cut := column.cuts.get(each.id):
                line.append((" " * room if cut == cut_above else _cut_line(cut, room), "dim"))
            else:
                line += gauge(column.p.get(each.id), room, column.role)
        lines.append(line)
        cut_above = each.cut_by
    others, ids = count(prediction.vocabulary - len(shown), "other"), {each.id for each in shown}
    if len(others) > name + 2 or not prediction.vocabulary:
        others = "all others"
    line = [(" " + fit(others, name + 2), "dim")]
    for column in lengths:
        unlisted = sum(p for id, p in column.p.items() if id not in ids)
        rest = None if column.rest is None else column.rest + unlisted
        line += [(" ", ""), *gauge(rest, room, "dim")]
    return [*lines, line]


def _cut_line(step: str, room: int) -> str:
    """Draws the line at which a step of the sampler cut. It holds for the blank rows below."""
    labels = (f" cut by {step} ", f" cut: {step} ", f" {step} ")
    return next((each for each in labels if len(each) + 2 <= room), step[:room]).center(room, "─")


def _gauge(p: float | None, room: int, role: str) -> Line:
    """Draws a bar with its figure. Where the bar passes under the figure, the figure is drawn in
    reverse."""
    if p is None:
        return [(" " * room, "tile")]
    figure = percent(p)[:room]
    start = room - len(figure)
    under = max(round(p * room) - start, 0)
    return [
        (bar(p, room)[:start], f"{role} tile"),
        (figure[:under], f"{role} reverse"),
        (figure[under:], "tile"),
    ]


def _bar_and_figure(p: float | None, room: int, role: str) -> Line:
    if p is None:
        return [(" " * room, "")]
    return [(f"{percent(p):>6} ", ""), (bar(p, max(room - 7, 1)), role)]


def strip(prediction: Prediction, chosen: int | None, width: int) -> Line:
    """Draws the top candidates on one line, each with its number and the model's probability."""
    line: Line = []
    number, room = max(width // _STRIP_CELL, 2), 8
    size = max(width // number, room + 8)
    for place, each in enumerate(listed(prediction, chosen, number), 1):
        key = f"{place % 10} " if each.rank == place <= 10 else ""
        name = fit(token_label(each.piece), size - room - 5 - (each.id == chosen)).rstrip()
        name = ("▸" if each.id == chosen else "") + name
        role = "dim" if each.cut_by else ""
        line += [
            (key.rjust(size - room - 1 - cell_len(name)), "dim"),
            (f"{name} ", "title" if each.id == chosen else role),
            *_gauge(each.p, room, "bar"),
        ]
    return line


def lead_in(text: str, width: int) -> Line:
    """Draws the end of the text that the candidates would follow, and a blank for them."""
    text, room = flat(text[-width:]), width - 6
    if cell_len(text) > room:
        while cell_len(text) >= room > 0:
            text = text[1:]
        text = f"…{text}"
    return [(f" {text}", "dim italic"), (" ___", "accent")]


def guesses(
    some: Sequence[Guess], width: int, marked: int | None = None, axis: float | None = None
) -> list[Line]:
    """Draws plain bars, and what is left. `axis` is the probability of a full bar."""
    axis = axis or axis_for(max((each.p for each in some), default=1))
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
    """Shows the end of each beam's text, since that is where they differ."""
    room, lines = max(width - 9, 4), []
    for beam in some:
        mark, role = _BEAM_MARKS[beam.state]
        text = beam.text if len(beam.text) <= room else "…" + beam.text[1 - room :]
        lines.append([(f"{mark} ", role), (f"{beam.score:6.2f} ", "dim"), (fit(text, room), role)])
    return lines


def explanation(why: Explanation, token: bytes, other_sampler: str, width: int) -> list[Line]:
    """Draws the sampler's steps, and then the race. `other_sampler` says what drew it, if no race
    did."""
    rows = [(s.name, f"{s.kept:,}", percent(s.mass), percent(s.p_token)) for s in why.stages]
    lines = grid(("after", ">tokens left", ">their mass", f">{token_label(token)}"), rows, width)
    lines.append([])
    if other_sampler:
        return lines + paragraph(other_sampler, width, "")
    first, (seed, turn, place) = why.race[0], why.key
    winner = token_label(first.candidate.piece)
    if len(why.race) == 1:
        told = f"Only {winner} is left, so there is no race."
    else:
        lines += [*_race(why.race, width), []]
        told = (
            f"Each token gets noise of its own, and the highest total wins: {winner}, by "
            f"{first.total - why.race[1].total:.2f}. "
            f"The noise is that of seed {seed}, turn {turn}, place {place}."
        )
    if first.candidate.piece != token:
        told += " The token in the text got there another way."
    return lines + paragraph(told, width, "")


def _race(race: Sequence[Entrant], width: int) -> list[Line]:
    """Draws the race. A bar's length is its total's lead over the last one's, so the longest
    wins."""
    name = max(6, min(14, width - 36))
    room, least = max(width - name - 32, 1), race[-1].total - 0.5
    header = f"{fit('the race', name)} {'chance':>7} {'log':>6} {'+ noise':>7} {'= total':>7}"
    lines: list[Line] = [[(header, "dim")]]
    for each in race:
        wins, own = each is race[0], each.candidate
        figures = f"{each.logprob:6.2f} {each.noise:+7.2f} {each.total:7.2f}"
        row = f"{fit(token_label(own.piece), name)} {percent(own.p_sampled or 0):>7} {figures} "
        length = bar((each.total - least) / (race[0].total - least), room)
        lines.append([(row, "title" if wins else ""), (length, "accent" if wins else "bar")])
    return lines
