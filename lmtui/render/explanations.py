"""Attributions and confidence, as lines."""

import math
from collections.abc import Sequence

from lmtui.decoding.settings import label
from lmtui.interpret.attribution.attribute import Attribution, Source
from lmtui.interpret.confidence import AGREEMENTS, Confidence, Group
from lmtui.render.lines import Line, fit, paragraph
from lmtui.text.figures import bar, count, percent

_VERDICTS = {
    "together": "No one source decides it, but together they do.",
    "memory": "Nothing in the context matters: this came from the question and the model's memory.",
    "against": "Nothing in the context supports this, and some of it speaks against it.",
    "unknown": "Nothing that could be weighed matters.",
}
_MEMORY_IN_MID_ANSWER = (
    "Nothing else matters: this came from the answer so far, the question and the model's memory."
)
_LABEL_VERDICTS = {
    "together": "No one word or shot decides the label, but together they do.",
    "memory": "No word or shot moves the label: it is the model's own bias.",
    "against": "Nothing supports the label, and some of the prompt speaks against it.",
}


def verdict(result: Attribution, width: int) -> list[Line]:
    """Draws the verdict, unless the sources speak for themselves."""
    told = _VERDICTS | _LABEL_VERDICTS if result.is_label else _VERDICTS
    if any(each.kind != "message" for each in result.question):
        told = told | {"memory": _MEMORY_IN_MID_ANSWER}
    return paragraph(told[result.verdict], width, "warn") if result.verdict in told else []


def sources(result: Attribution, shown: Sequence[Source], width: int) -> list[Line]:
    """Draws a line for each: its score, a bar against the largest, its place and its text."""
    largest = max([result.threshold, *(abs(each.score or 0) for each in shown)])
    asking = [each for each in result.question if each.kind == "message"]
    places = ["question" if each in asking else each.where for each in shown]
    if set(places) <= {"prompt"}:
        places = ["" for _ in shown]
    place_width = min(max(map(len, places), default=0), width // 5)
    bar_width = max(min(width // 8, 12), 3)
    lines = []
    for source, place in zip(shown, places, strict=True):
        score, matters = source.score or 0.0, result.matters(source)
        share = abs(score) / largest if abs(score) > result.rounding else 0.0
        colour = "bad" if score < 0 else "accent"
        line: Line = [
            (
                "     … " if source.score is None else f"{_signed(score):>6} ",
                "" if matters else "dim",
            ),
            (_score_bar(share, bar_width), colour if matters else "dim"),
            (f" {_tail(place, place_width)} " if place_width else " ", "dim"),
        ]
        room = width - bar_width - 8 - (place_width + 1 if place_width else 0)
        lines.append([*line, (fit(source.text, room), "" if matters else "dim")])
    return lines


def _signed(score: float) -> str:
    return f"{score:+.2f}" if abs(score) < 99.99 else f"{score:+.0f}"


def _score_bar(share: float, width: int) -> str:
    return bar(share if share * width >= 1 / 16 else 0, width)


def _tail(name: str, width: int) -> str:
    """Shortens a path to its end."""
    return fit(name if len(name) <= width else "…" + name[1 - width :], width)


def odds(result: Attribution) -> str:
    """Says how likely the answer is, with its sources and without them."""

    def chance(value: float) -> str:
        if result.is_label:
            return percent(0.5 + 0.5 * math.tanh(value / 2))
        return percent(math.exp(value))

    whole, without = result.logprob, result.logprob_without
    if result.is_label or whole > math.log(0.001):
        told, other = f"p {chance(whole)}", without is not None and chance(without)
    else:
        told, other = f"log p {whole:.1f}", without is not None and f"{without:.1f}"
    return f"{told}, and {other} without these" if other and result.sources else told


def method(result: Attribution) -> str:
    unit = "log-odds" if result.is_label else "nats"
    if result.method == "leave-one-out":
        return f"{unit} lost when each is left out"
    fit_told = "" if result.r2 is None else f", R² {result.r2:.2f}"
    return f"{unit} lost, fitted on random masks{fit_told}"


def groups(shown: Sequence[Group], width: int) -> list[Line]:
    """Draws a line for each group. A full bar is all the samples."""
    bar_width = max(min(width // 5, 20), 3)
    lines = []
    for group in shown:
        lines.append(
            [
                (f"{group.share:>4.0%} ", ""),
                (bar(group.share, bar_width), "accent" if group.has_answer else "bar"),
                (f" {len(group.samples):>3}× ", "dim"),
                (fit(group.text, width - bar_width - 11), "accent" if group.has_answer else ""),
            ]
        )
    return lines


def confidence(result: Confidence, width: int) -> list[list[Line]]:
    """Returns the whole view, as blocks: the greedy answer, the groups, and their entropy."""
    foot = paragraph(entropy(result), width) + agreement(result, width)
    return [headline(result, width), groups(result.groups, width), foot]


def headline(result: Confidence, width: int) -> list[Line]:
    """Draws the greedy answer's mean log-probability, and that answer."""
    if (greedy := result.greedy) is None:
        return []
    if not greedy.text:
        return paragraph("The greedy answer is empty.", width, "warn")
    answer: Line = [("Greedy answer: ", "dim"), (fit(greedy.text, width - 15), "")]
    if (mean := result.mean_logprob) is None:
        return [answer]
    told = f"Mean log-probability {mean:.2f} ({percent(math.exp(mean))} a token)"
    return [*paragraph(told, width, "title"), answer]


def entropy(result: Confidence) -> str:
    samples = result.samples
    told = f"entropy {result.entropy_bits:.2f} of {math.log2(max(samples, 1)):.2f} bits"
    if result.answer_share is not None:
        agreeing = round(result.answer_share * samples)
        return f"{agreeing} of {samples} samples agree with this answer · {told}"
    answers = sum(len(group.samples) for group in result.groups)
    found = f"{count(answers, 'answer')} in {count(len(result.groups), 'group')}"
    return f"{found}{f', and {samples - answers} blank' if answers < samples else ''} · {told}"


def agreement(result: Confidence, width: int) -> list[Line]:
    return paragraph(AGREEMENTS[result.agreement], width)


def sampling(result: Confidence) -> str:
    """Names the settings that shaped the samples."""
    others = {
        name: value
        for name, value in result.settings.changed().items()
        if name not in ("temperature", "seed", "max_tokens")
    }
    told = [f"temperature {result.settings.temperature:g}"]
    for name, value in others.items():
        told.append(f"{label(name)} {value:g}" if isinstance(value, int | float) else label(name))
    return ", ".join(told)
