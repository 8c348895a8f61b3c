"""Themes: TOML files that give each role its colours."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from rich.color import Color, ColorParseError, blend_rgb
from rich.errors import StyleSyntaxError
from rich.style import Style
from textual import theme as textual

from lmtui.render.scale import LEVELS
from lmtui.util import paths
from lmtui.util.errors import LmtuiError, check_keys, did_you_mean
from lmtui.util.files import plain_key, read_toml

_PACKAGE = Path(__file__).parents[1]
_BUILT_IN = (_PACKAGE / "themes") if (_PACKAGE / "themes").is_dir() else _PACKAGE.parent / "themes"


class Theme(Struct, frozen=True, kw_only=True):
    name: str
    description: str = ""
    dark: bool
    background: str
    foreground: str
    border: str
    accent: str
    dim: str
    bar: str
    good: str
    warn: str
    bad: str
    tile: str
    heat: tuple[str, str, str, str]
    """The scale for probabilities, from slight doubt to great."""
    series: tuple[str, str, str, str, str, str]

    def styles(self) -> dict[str, Style]:
        roles = {
            name: getattr(self, name)
            for name in ("accent", "dim", "bar", "good", "warn", "bad", "tile")
        }
        roles |= {f"heat{level}": style for level, style in enumerate(("none", *self.heat))}
        roles |= {f"series{number}": style for number, style in enumerate(self.series)}
        roles |= {
            "title": "bold",
            "reverse": "reverse",
            "faint": self.border,
            "italic": "italic",
            "underline": "underline",
            "strike": "strike",
            "mark": f"{self.warn} reverse",
            "cursor": f"{self.accent} on {self.background} reverse",
        }
        return {role: Style.parse(style) for role, style in roles.items()} | scale_styles(self)

    def for_textual(self) -> textual.Theme:
        is_ansi = self.background == "default"

        def colour(name: str) -> str:
            parsed = Color.parse(name)
            is_own = parsed.is_default or (is_ansi and parsed.is_system_defined)
            return f"ansi_{parsed.name}" if is_own else parsed.get_truecolor().hex

        ground, ink, accent = map(colour, (self.background, self.foreground, self.accent))
        variables = textual.BUILTIN_THEMES["ansi-dark"].variables if is_ansi else {}
        border, dim = colour(self.border), Style.parse(self.dim).color
        muted = ink if dim is None else colour(dim.name)
        own = {
            "border": accent,
            "border-blurred": border,
            "text-muted": muted,
            "footer-background": ground,
            "footer-key-foreground": accent,
            "footer-description-foreground": muted,
            "scrollbar": border,
            "scrollbar-hover": accent,
            "scrollbar-active": accent,
            "scrollbar-background": ground,
            "scrollbar-background-hover": ground,
            "scrollbar-background-active": ground,
        }
        return textual.Theme(
            f"lmtui-{self.name}",
            primary=accent,
            foreground=ink,
            background=ground,
            surface=ground,
            panel=ground,
            dark=self.dark,
            ansi=is_ansi,
            variables=variables | own,
        )


def theme_files() -> dict[str, Path]:
    """Ours and the user's, by name. The user's win."""
    folders = (_BUILT_IN, paths.themes_dir())
    return {
        file.stem.lower(): file
        for each in folders
        for file in sorted(each.glob("*.[tT][oO][mM][lL]"))
    }


def load_theme(name: str) -> Theme:
    """What a file leaves out comes from our dark theme, or our light one."""
    if (path := theme_files().get(name.lower())) is None:
        raise LmtuiError(f"There is no theme '{name}'. {did_you_mean(name, theme_files())}")
    table = {plain_key(key): value for key, value in _read(path).items()}
    check_keys(path, table, Theme.__struct_fields__)
    base = _read(_BUILT_IN / ("light.toml" if table.get("dark") is False else "dark.toml"))
    try:
        theme = msgspec.convert(base | {"description": ""} | table | {"name": name.lower()}, Theme)
        theme.styles()
        theme.for_textual().to_color_system().generate()
    except (msgspec.ValidationError, StyleSyntaxError, ColorParseError) as error:
        raise LmtuiError(f"The theme {path} is broken: {error}.") from None
    return theme


def _read(path: Path) -> dict[str, Any]:
    """Ours skip the reader of users' files, whose import would hold up the first frame."""
    return tomllib.loads(path.read_text("utf-8")) if path.parent == _BUILT_IN else read_toml(path)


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
    """Returns the contrast ratio, as WCAG defines it."""
    dark, light = sorted((_luminance(first), _luminance(second)))
    return (light + 0.05) / (dark + 0.05)


def _luminance(colour: Color) -> float:
    red, green, blue = (
        each / 12.92 if each <= 0.03928 else ((each + 0.055) / 1.055) ** 2.4
        for each in colour.get_truecolor().normalized
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue
