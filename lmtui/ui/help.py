"""The help page: each key, and what each number means."""

from collections.abc import Sequence
from typing import Any

from lmtui.render.lines import Line, paragraph
from lmtui.ui.actions import Action, key_label

BASICS = {
    "/": "At the start of the field, lists the commands; type on to narrow them down",
    "@": "In a message, attaches a file; tab completes its path",
    "tab": "Move between the panes and the field; esc goes back to the field",
    "arrows": "Move the cursor, or scroll",
    "^ and alt+": "^ is Ctrl. On a Mac, alt is Option, if the terminal sends that as Meta",
}
EDITING = {
    "^j alt+enter": "Start a new line",
    "^a ^e": "Go to the line's start, or its end",
    "alt+b alt+f": "Go a word back, or a word on",
    "^u ^k": "Cut to the line's start, or to its end",
    "^w alt+d": "Cut the word before the cursor, or the one after",
    "^y": "Put back what was cut",
    "^d ^f": "Delete the next character, or step over it",
}
NUMBERS = {
    "model": "The model's own probability of a token. The bar's full length is named above it.",
    "sampler": "Its chance of being drawn. Below a line, the filter that it names cut them.",
    "others": "The model's probability of all the tokens that are not listed.",
    "entropy": "How open the choice was: n bits is like 2^n equally likely tokens.",
    "surprise": "How unlikely the token was: 1 bit is a half, 10 bits one in 1,024.",
    "rank": "The token's place when all are sorted by probability.",
    "log p": "The sum of the natural logarithms of a branch's probabilities.",
    "accepted": "The share of speculative decoding's draft tokens that the model kept.",
    "calibrated": "A label's share after dividing out what the prompt gives it for an empty query.",
    "without the shot": "The answer's chance with that one shot taken out of the prompt.",
    "acc_norm": "Accuracy when the option with the best log-probability per character is taken.",
    "acc_pmi": "Accuracy when the option that the question raises most, from no prompt, is taken.",
    "by item": "The standard error: how far other test rows might move an accuracy.",
    "by prompt": "The standard deviation of accuracy over other shots and orders.",
    "by order": "The same over orders alone; by format, over separators, case and spacing.",
    "p": "How often chance alone would give such a difference. Below 0.05 it counts.",
    "perplexity": "How many tokens the model was choosing between, on average. Lower is better.",
    "bits/byte": "The text's cost to the model for each byte. It compares across tokenizers.",
    "KL": "How far side B's whole distribution lies from side A's, in nats. 0 is the same.",
    "cosine": "How alike two vectors are: 1 for the same direction, 0 for none in common.",
    "direct effect": "What a head adds to a logit difference by itself, through no later layer.",
    "induction": "A head's attention to what followed the same token before. Such heads copy.",
    "patching": "How much of the gap between two texts closes when one activation is swapped.",
    "drift": "How far side B's residual stream lies from side A's, as a share of its length.",
    "attention": "How much a token draws on each other token. Each row adds up to 1.",
}


def help_page(actions: Sequence[Action[Any]], pane: str | None, width: int) -> list[Line]:
    """Returns the help's lines. The keys of the pane that has the focus come first."""
    groups: dict[str, list[tuple[str, str]]] = {"In this pane": []}
    groups |= {"Getting around": list(BASICS.items()), "Keys": [], "Typing": list(EDITING.items())}
    for action in sorted(actions, key=lambda each: not each.keys):
        if not action.keys:
            where = "Commands without a key"
        elif action.panes == "field":
            where = "Typing"
        elif pane in action.panes.split():
            where = "In this pane"
        elif action.panes:
            where = f"In the {action.panes.split()[0]} pane"
        else:
            where = "Keys"
        term = key_label(action) or f"/{action.command}"
        groups.setdefault(where, []).append((term, action.title))
    groups["The numbers"] = list(NUMBERS.items())
    lines: list[Line] = []
    for title, entries in groups.items():
        if not entries:
            continue
        lines += [[], [(title, "title")]]
        indent = max([10, *(len(term) for term, _ in entries)]) + 2
        for term, meaning in entries:
            first, *others = paragraph(meaning, width - indent, "")
            lines.append([(term.ljust(indent), "accent"), *first])
            lines += [[(" " * indent, ""), *line] for line in others]
    return lines[1:]
