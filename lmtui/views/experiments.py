"""Few-shot results, and the table that sets fine-tuning beside them."""

import math
from collections.abc import Sequence

from lmtui.fewshot.results import Method, Run
from lmtui.fewshot.summary import Point, confusion, majority_baseline, summarize
from lmtui.text.figures import millions
from lmtui.tuning.plan import Outcome, Step
from lmtui.views.lines import Line, grid
from lmtui.views.plot import Axes, Series, plot

_KINDS = ("model", "template", "variant")


def accuracy_table(runs: Sequence[Run], method: Method, width: int) -> list[Line]:
    points = summarize(runs, method)
    kinds = _varying(points, _KINDS)
    rows = [
        (
            *(getattr(point, kind) for kind in kinds),
            f"{point.shots}" + f" ({point.real_shots:.1f})" * (point.real_shots != point.shots),
            (f"{point.accuracy:.1%}", "title"),
            f"±{100 * point.item_error:.1f}",
            "–" if point.prompt_spread is None else f"±{100 * point.prompt_spread:.1f}",
            str(point.runs),
            str(point.items),
        )
        for point in points
    ]
    header = (*kinds, ">shots", f">{method}", ">by item", ">by prompt", ">runs", ">items")
    return grid(header, rows, width)


def accuracy_plot(
    runs: Sequence[Run], method: Method, size: tuple[int, int], by_size: bool = False
) -> list[Line]:
    """Against shots, or model size. A bar is the spread over prompts, or with one, over items."""
    if not (points := summarize(runs, method)):
        return []
    kinds = _varying(points, ("shots", *_KINDS[1:]) if by_size else _KINDS)
    groups: dict[str, list[tuple[float, float, float]]] = {}
    for point in points:
        name = " ".join(f"{getattr(point, kind)}" + "-shot" * (kind == "shots") for kind in kinds)
        x = math.log(point.parameters or 1) if by_size else point.shots
        groups.setdefault(name, []).append(
            (x, point.accuracy, point.prompt_spread or point.item_error)
        )
    series = [
        Series(name, [(x, y) for x, y, _ in sorted(own)], [error for *_, error in sorted(own)])
        for name, own in groups.items()
    ]
    baseline = majority_baseline(max(runs, key=lambda run: len(run.items)))
    low = min(baseline, *(y - error for own in groups.values() for _, y, error in own))
    high = max(baseline, *(y + error for own in groups.values() for _, y, error in own))
    axes = Axes(
        x=(lambda x: millions(round(math.exp(x)))) if by_size else "{:g}-shot".format,
        y="{:.0%}".format,
        span=(max(0, math.floor(low * 10 - 0.01) / 10), min(1, math.ceil(high * 10 + 0.01) / 10)),
        rule=(f"majority {baseline:.1%}", baseline),
    )
    return plot(series, *size, axes)


def confusion_table(run: Run, method: Method, width: int) -> list[Line]:
    table = confusion(run, method)
    rows = [
        [gold, *((str(counts[word]), "good" if word == gold else "") for word in table)]
        for gold, counts in table.items()
    ]
    return grid(("gold ↓ said →", *(f">{word}" for word in table)), rows, width) if table else []


def outcome_table(outcomes: Sequence[Outcome], width: int) -> list[Line]:
    is_text = any(each.method == "before" for each in outcomes)
    rows = [
        (
            each.method,
            (f"{each.score:.2f}" if is_text else f"{each.score:.1%}", "title"),
            f"{each.training_seconds:.0f} s" if each.training_seconds else "",
            f"{each.seconds:.1f} s" if each.seconds else "",
            f"{each.prompt_tokens:.0f}" if each.prompt_tokens else "",
        )
        for each in outcomes
    ]
    score = ">perplexity" if is_text else ">accuracy"
    return grid(("method", score, ">training", ">scoring", ">tokens a prompt"), rows, width)


def loss_plot(steps: Sequence[Step], width: int, height: int) -> list[Line]:
    size = len(steps) // 200 + 1
    groups = [steps[at : at + size] for at in range(0, len(steps), size)]
    points = [(group[-1].step, sum(each.loss for each in group) / len(group)) for group in groups]
    held = [f"{each.held_out:.3g}" for each in steps if each.held_out is not None]
    name = "loss" + f" · held-out score {' → '.join(held[-5:])}" * bool(held)
    return plot([Series(name, points)], width, height, Axes(x="step {:g}".format))


def _varying(points: Sequence[Point], kinds: Sequence[str]) -> list[str]:
    return [kind for kind in kinds if len({getattr(point, kind) for point in points}) > 1]
