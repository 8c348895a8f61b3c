"""Pretraining's curves and samples, DPO's curves, and what tuning did to each token."""

import math
from collections.abc import Sequence

from lmtui.render import experiments
from lmtui.render.display import Table
from lmtui.render.lines import Line, Span, beside, fit, grid, paragraph, wrap
from lmtui.render.plot import Axes, Series, plot
from lmtui.text.figures import count, percent
from lmtui.text.prompt import Message
from lmtui.text.visible import token_label
from lmtui.training.preferences import COLUMNS, Preference
from lmtui.training.results import Gain, Gains, Preview, Setup, Snapshot, Step, Validation

_STEP = "step {:,.0f}".format
_SAMPLE_ROLES = {"given": "dim", "written": "", "right": "underline good", "wrong": "reverse bad"}
_SLIGHT, _LARGE = 1.25, 3.0
"""The factors by which a token's probability must change to be shaded."""
_MOST_MOVED = 4


def setup_line(setup: Setup) -> str:
    return (
        f"{setup.parameters:,} parameters · {setup.vocabulary:,} kinds of token · "
        f"{setup.training_tokens:,} tokens to learn from · {setup.device}"
    )


def checkpoint_line(checkpoint: Snapshot) -> str:
    training = (
        "" if checkpoint.training_loss is None else f" · training {checkpoint.training_loss:.3f}"
    )
    return f"step {checkpoint.step:,}{training} · validation {checkpoint.validation_loss:.3f}"


def validation_summary(setup: Setup, validation: Validation) -> str:
    return (
        f"On all held-out text: loss {validation.loss:.3f} nats a token, accuracy "
        f"{validation.accuracy:.1%}. Guessing by frequency gets {setup.baseline_loss:.3f} and "
        f"{setup.baseline_accuracy:.1%}."
    )


def loss_curves(
    setup: Setup, checkpoints: Sequence[Snapshot], size: tuple[int, int], at: int | None = None
) -> list[Line]:
    training = [(c.step, c.training_loss) for c in checkpoints if c.training_loss is not None]
    validation = [(each.step, each.validation_loss) for each in checkpoints]
    axes = Axes(x=_STEP, y="{:.2f}".format, rule=("by frequency", setup.baseline_loss), mark=at)
    return plot([Series("training", training), Series("validation", validation)], *size, axes)


def sample(preview: Preview, width: int) -> list[Line]:
    spans: list[Span] = []
    for text, kind in preview.sample:
        is_guess = kind in ("right", "wrong")
        spans.append((text.replace("\n", "↵") if is_guess else text, _SAMPLE_ROLES[kind]))
    return wrap(spans, width)


def tuning_plot(steps: Sequence[Step], width: int, height: int) -> list[Line]:
    """Draws the loss; or for DPO, the reward margin beside the held-out accuracy."""
    if not steps or steps[0].margin is None:
        return experiments.loss_plot(steps, width, height)
    size, half = len(steps) // 200 + 1, width // 2
    margins = [(each.step, each.margin or 0.0) for each in steps[::size]]
    tested = [each for each in steps if each.held_out is not None]
    held_out = [(0, 0.0), *((each.step, each.held_out_margin or 0.0) for each in tested)]
    accuracy = [(0, 0.5), *((each.step, each.held_out or 0.0) for each in tested)]
    both = [Series("training", margins), Series("held out", held_out)]
    axes = Axes(x=_STEP, y="{:.0%}".format, span=(0, 1), rule=("chance", 0.5))
    left = plot(both, half - 2, height - 1, Axes(x=_STEP, y="{:.2f}".format))
    right = plot([Series("", []), Series("held out", accuracy)], half - 1, height - 1, axes)
    titles = (
        f"Reward margin {steps[-1].margin:.2f} · loss {steps[-1].loss:.3f}",
        f"Held-out accuracy {accuracy[-1][1]:.0%}" if tested else "Held-out accuracy",
    )
    heads: list[Line] = [[(fit(title, half - 1), "title")] for title in titles]
    return beside([[heads[0], *left], [heads[1], *right]], half)


def preference_table(pairs: Sequence[Preference], width: int) -> Table:
    room = width // 3 - 2
    rows = [
        [fit(text.strip(), room) for text in (pair.question, *map(_said, pair.answers))]
        for pair in pairs
    ]
    return Table(COLUMNS, rows)


def preference(pair: Preference, width: int) -> list[Line]:
    prompt = pair.prompt
    parts = (
        [("prompt", prompt)] if isinstance(prompt, str) else [(m.role, _said(m)) for m in prompt]
    )
    lines: list[Line] = []
    for title, text in (*parts, *zip(COLUMNS[1:], map(_said, pair.answers), strict=True)):
        lines += [[(title, "title accent")], *wrap([(text, "")], width), []]
    return lines[:-1]


def _said(message: Message) -> str:
    calls = (f"{each.name}({each.arguments})" for each in message.tool_calls)
    return "\n".join(filter(None, (message.content, *calls)))


def gains(found: Gains, width: int) -> list[Line]:
    half = width // 2
    sides = (
        (f"Base: {found.base_model}", found.base),
        (f"Tuned: {found.tuned_model}", found.tuned),
    )
    texts = [_answer(title, tokens, half - 2) for title, tokens in sides]
    tables = [_most_moved(tokens, half - 2) for _, tokens in sides]
    legend = [
        ("After tuning a token is ", "dim"),
        (f"{_LARGE:g}× likelier", _role(math.log(_LARGE))),
        (" ", ""),
        ("likelier", _role(math.log(_SLIGHT))),
        (" the same ", ""),
        ("less likely", _role(-math.log(_SLIGHT))),
        (" ", ""),
        (f"{_LARGE:g}× less", _role(-math.log(_LARGE))),
    ]
    return [*wrap(legend, width), [], *beside(texts, half), [], *beside(tables, half)]


def _answer(title: str, tokens: Sequence[Gain], width: int) -> list[Line]:
    total = f"{count(len(tokens), 'token')} · {sum(each.nats for each in tokens):+.1f} nats in all"
    text = wrap(((each.text, _role(each.nats)) for each in tokens), width)
    return [[(fit(title, width), "title")], *paragraph(total, width), *text]


def _most_moved(tokens: Sequence[Gain], width: int) -> list[Line]:
    rows = [
        (
            (token_label(each.text.encode()), _role(each.nats)),
            percent(math.exp(each.base)),
            percent(math.exp(each.tuned)),
            f"{each.nats:+.1f}",
        )
        for each in sorted(tokens, key=lambda each: -abs(each.nats))[:_MOST_MOVED]
    ]
    return grid(("most moved", ">base", ">tuned", ">nats"), rows, width)


def _role(nats: float) -> str:
    if abs(nats) < math.log(_SLIGHT):
        return ""
    style = "underline good" if nats > 0 else "strike bad"
    return f"reverse {style}" if abs(nats) >= math.log(_LARGE) else style
