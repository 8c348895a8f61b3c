"""Numbers as they are shown, on the screen and by the commands."""

from collections.abc import Sequence

_EIGHTHS = " ▏▎▍▌▋▊▉"
_LEVELS = "▁▂▃▄▅▆▇█"
_AXES = (0.1, 0.25, 0.5, 1.0)


def percent(p: float) -> str:
    """Formats a probability in at most six characters. Only a certainty reads as 100%, and only an
    impossibility as 0%."""
    if p <= 0:
        return "0%"
    if p >= 1:
        return "100%"
    if p < 0.0001:
        return "<0.01%"
    if p < 0.001:
        return f"{p:.2%}"
    return ">99.9%" if p > 0.9995 else f"{p:.1%}"


def axis_for(largest: float) -> float:
    """Returns the probability that a full bar stands for. Whoever draws the bars must state it."""
    return next((axis for axis in _AXES if largest <= axis), 1.0)


def bar(share: float, width: int) -> str:
    full, part = divmod(round(min(max(share, 0), 1) * width * 8), 8)
    if share > 0 and not full and not part:
        part = 1  # only an impossibility has no bar
    return ("█" * full + _EIGHTHS[part].strip()).ljust(width)


def sparkline(values: Sequence[float], top: float) -> str:
    return "".join(_LEVELS[min(int(max(value, 0) / top * 8), 7)] for value in values)


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def millions(number: int) -> str:
    if number >= 1e9:
        return f"{number / 1e9:.3g}B"
    return f"{number / 1e6:.0f}M" if number >= 1e6 else f"{number:,}"
