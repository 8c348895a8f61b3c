"""The colours of `views/scale.py`: from a theme's background to its accent, or to its `bad`."""

from functools import cache
from typing import TYPE_CHECKING

from rich.color import Color, blend_rgb
from rich.style import Style

from lmtui.render.scale import LEVELS

if TYPE_CHECKING:
    from lmtui.ui.themes import Theme

_FAINTEST = 0.04
_MARKS = ("none", "underline", "bold underline", "reverse", "bold reverse")
_BLACK, _WHITE = Color.from_rgb(0, 0, 0), Color.from_rgb(255, 255, 255)


@cache
def scale_styles(theme: "Theme") -> dict[str, Style]:
    return {
        f"{kind}{level}": _style(kind, level / LEVELS, theme)
        for kind in ("scale", "minus", "solid")
        for level in range(LEVELS + 1)
    }


def _style(kind: str, share: float, theme: "Theme") -> Style:
    if not share:
        return Style()
    end = Style.parse(theme.bad if kind == "minus" else theme.accent).color or Color.default()
    if theme.background == "default":  # there is no known colour to blend with
        mark = _MARKS[round(share * (len(_MARKS) - 1))]
        return Style(color=end) + Style.parse("none" if kind == "solid" else mark)
    start, amount = Color.parse(theme.background), _FAINTEST + share * (1 - _FAINTEST)
    ground = Color.from_triplet(blend_rgb(start.get_truecolor(), end.get_truecolor(), amount))
    if kind == "solid":
        return Style(color=ground, bgcolor=ground)
    ink = Color.parse(theme.foreground)
    if _contrast(ink, ground) < 4.5:
        ink = max((_BLACK, _WHITE), key=lambda each: _contrast(each, ground))
    return Style(color=ink, bgcolor=ground)


def _contrast(first: Color, second: Color) -> float:
    """As WCAG defines it."""
    dark, light = sorted((_luminance(first), _luminance(second)))
    return (light + 0.05) / (dark + 0.05)


def _luminance(colour: Color) -> float:
    red, green, blue = (
        each / 12.92 if each <= 0.03928 else ((each + 0.055) / 1.055) ** 2.4
        for each in colour.get_truecolor().normalized
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue
