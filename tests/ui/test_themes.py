import pytest
from driving import using
from rich.style import Style

from lmtui import LmtuiError
from lmtui.ui.themes import load_theme, theme_files
from lmtui.util import paths
from lmtui.util.config import read_config


def luminance(colour):
    channels = (
        c / 12.92 if c <= 0.03928 else ((c + 0.055) / 1.055) ** 2.4
        for c in colour.get_truecolor().normalized
    )
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), channels, strict=True))


@pytest.mark.parametrize("name", sorted(set(theme_files()) - {"16-colour"}))
def test_text_and_shaded_tokens_have_contrast(name):
    theme = load_theme(name)
    for role, own in theme.styles().items():
        if role.startswith(("solid", "faint")):  # flat colour and rules, with no text to read
            continue
        style = Style.parse(f"{theme.foreground} on {theme.background}") + own
        dark, light = sorted(map(luminance, (style.color, style.bgcolor)))
        assert (light + 0.05) / (dark + 0.05) >= (3 if role == "bar" else 4.5), role


def test_a_users_theme_is_found_by_its_name():
    paths.themes_dir().mkdir(parents=True)
    (paths.themes_dir() / "Mine.toml").write_text('accent = "#ff0000"')
    assert load_theme("mine").accent == "#ff0000"


def test_a_broken_theme_is_refused_by_its_name():
    paths.themes_dir().mkdir(parents=True)
    for text in ('accent = "reddish"', 'acent = "red"', "heat = []", "= nonsense"):
        (paths.themes_dir() / "bad.toml").write_text(text)
        with pytest.raises(LmtuiError, match=r"bad\.toml"):
            load_theme("bad")


async def test_themes_preview_live_and_the_choice_is_kept(fake):
    async with using(fake) as user:
        await user.command("theme")
        for name in theme_files():
            await user.press(*(["pageup"] if name == "16-colour" else ["down"]))
            await user.until(lambda name=name: user.app.theme == f"lmtui-{name}")
        await user.press("enter")
        await user.until(lambda: read_config().theme == "light")
