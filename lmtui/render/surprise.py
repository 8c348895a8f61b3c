"""The one scale of surprise: a token's shade, and the legend that explains the shades."""

from collections.abc import Iterable

from lmtui.render.lines import Line
from lmtui.text.doubt import SURPRISE_STEPS, doubt


def surprise_role(logprob: float | None) -> str:
    """Returns the role that shades a token. A confident or unscored one reads as plain prose."""
    return f"heat{doubt(logprob)}"


def surprise_legend() -> Line:
    return heat_legend("surprise", (f"{step:g}" for step in SURPRISE_STEPS), "bits")


def heat_legend(measure: str, steps: Iterable[str], unit: str = "") -> Line:
    """Draws each of the four shades, labelled with the value at which it begins."""
    shades = [(f" {step} ", f"heat{level}") for level, step in enumerate(steps, 1)]
    return [(f"{measure} ", "dim"), *shades, (f" {unit}" if unit else "", "dim")]
