"""Themes: TOML files that give each role its colours."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from rich.color import Color, ColorParseError
from rich.errors import StyleSyntaxError
from rich.style import Style
from textual import theme as textual

from lmtui.ui.scale import scale_styles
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
