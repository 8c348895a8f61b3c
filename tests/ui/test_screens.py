"""What every screen shares, and their look. UPDATE_SNAPSHOTS=1 takes the snapshots anew."""

import warnings
from pathlib import Path

import pytest
from driving import using
from snapshots import assert_looks_the_same
from support import CAT, GPT2
from textual._context import visible_screen_stack

from lmtui import Settings
from lmtui.errors import LmtuiWarning


@pytest.mark.slow
async def test_snapshots():
    async with using(GPT2, "torch", settings=Settings(temperature=0.0, max_tokens=9)) as user:
        await user.ask(CAT)
        for key, screen in (("f2", "write"), ("f3", "fewshot"), ("f4", "compare")):
            await user.press(key)
            await user.rest()
            for size in ((120, 40), (80, 24)):
                await user.resize(*size)
                await user.rest()
                assert_looks_the_same(user, Path(__file__).with_name("snapshots") / screen)


@pytest.mark.parametrize("size", [(59, 20), (80, 19)])
async def test_a_small_terminal_is_told_what_is_needed(fake, size):
    async with using(fake, size=size) as user:
        await user.until("lmtui needs 60×20")
        await user.resize(60, 20)
        await user.until("Candidates")


async def test_a_click_on_a_tab_opens_its_screen(fake):
    async with using(fake) as user:
        await user.click(user.screen.index("Compare"), 0)
        assert user.app.current_mode == "compare"


async def test_tabs_show_the_users_keys(fake):
    async with using(fake, launch={"keys": {"compare": "f11"}}) as user:
        assert "f2 Write  f3 Few-shot  f11 Compare" in user.screen


async def test_a_click_on_a_views_tab_opens_it(fake):
    async with using(fake, launch={"screen": "fewshot"}) as user:
        await user.click(user.screen.splitlines()[1].index("Tuning"), 1)
        await user.until(lambda: user.own.view == "Tuning")


async def test_a_click_in_the_footer_does_what_its_key_does(fake):
    async with using(fake) as user:
        await user.click(user.screen.splitlines()[-1].index("help"), 23)
        await user.until("Getting around")


def brightness(user):
    """Of the brightest text in the top row."""
    visible_screen_stack.set(user.app._background_screens)  # or nothing shows behind a dialog
    user.app.screen.refresh()
    row = user.app.screen._compositor.render_strips()[0]
    return max(sum(style.color.triplet) for text, style, _ in row if text.strip())


async def test_a_dialog_fits_its_contents_and_dims_the_screen(fake):
    async with using(fake, size=(120, 40)) as user:
        before = brightness(user)
        user.app.show("Short", lambda width: [[("one line", "")]])
        await user.until("one line")
        box = user.app.screen.query_one("#viewer")
        assert box.region.height == 3 and box.region.width < 40
        assert brightness(user) < before * 0.6


async def test_a_warning_outlasts_the_status_line(fake):
    async with using(fake, launch={"warnings": ["Said at the start."]}) as user:
        warnings.warn("Said later.", LmtuiWarning, stacklevel=1)
        await user.ask("Hello")
        assert "Said at the start." in user.screen and "Said later." in user.screen
