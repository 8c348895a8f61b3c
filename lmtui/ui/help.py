"""The help page: each key, and what each number means."""

from collections.abc import Sequence
from typing import Any

from lmtui.ui.actions import Action
from lmtui.ui.keymap import key_label
from lmtui.views.lines import Line, paragraph

MOVING = {
    "tab": "Move between the panes and the field",
    "arrows": "Move the cursor, or scroll",
    "^j": "Start a new line in a field",
}
NUMBERS = {
    "model": "The model's own probability of a token. The bar's full length is named above it.",
    "sampled": "Its chance of being drawn after the sampler, or the filter that cut it.",
    "others": "The model's probability of all the tokens that are not listed.",
    "entropy": "How open the choice was: n bits is like 2^n equally likely tokens.",
    "surprise": "How unlikely the token was: 1 bit is a half, 10 bits one in 1,024.",
    "rank": "The token's place when all are sorted by probability.",
    "log p": "The sum of the natural logarithms of a branch's probabilities.",
    "accepted": "The share of speculative decoding's draft tokens that the model kept.",
    "calibrated": "A label's share after dividing out what the prompt gives it for an empty query.",
    "by item": "The standard error: how far other test rows might move an accuracy.",
    "by prompt": "The standard deviation of accuracy over other shots and orders.",
    "perplexity": "How many tokens the model was choosing between, on average. Lower is better.",
    "bits/byte": "The text's cost to the model for each byte. It compares across tokenizers.",
    "KL": "How far side B's whole distribution lies from side A's, in nats. 0 is the same.",
    "cosine": "How alike two vectors are: 1 for the same direction, 0 for none in common.",
    "attention": "The share of a token's look that goes to another. Each row adds up to 1.",
}


def help_page(actions: Sequence[Action[Any]], width: int) -> list[Line]:
    groups: dict[str, list[tuple[str, str]]] = {"Keys": list(MOVING.items())}
    for action in actions:
        if not action.keys:
            where = "In the palette"
        elif action.panes:
            where = f"In the {action.panes.split()[0]} pane"
        else:
            where = "Keys"
        groups.setdefault(where, []).append((key_label(action), action.title))
    groups["The numbers"] = list(NUMBERS.items())
    lines: list[Line] = []
    for title, entries in groups.items():
        lines += [[], [(title, "title")]]
        for term, meaning in entries:
            for row, line in enumerate(paragraph(meaning, width - 12, "")):
                lines.append([(f"{'' if row else term:<12}", "accent"), *line])
    return lines[1:]
