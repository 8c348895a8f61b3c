"""What every screen shares, and their look. UPDATE_SNAPSHOTS=1 takes the snapshots anew."""

import warnings
from pathlib import Path

import pytest
from driving import mouse_event, using
from snapshots import assert_looks_the_same
from support import CAT, GPT2
from textual import events
from textual._context import visible_screen_stack

from lmtui import Settings
from lmtui.util.errors import LmtuiWarning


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
        await user.until("Watch a model think")


async def test_panes_that_do_not_fit_take_no_keys(fake):
    async with using(fake, size=(30, 8)) as user:
        await user.press("ctrl+g", "right", "enter")
        await user.resize(80, 24)
        await user.until("Settings: greedy")


async def test_a_click_on_a_tab_opens_its_screen(fake):
    async with using(fake) as user:
        await user.click(user.screen.index("Compare"), 0)
        assert user.app.current_mode == "compare"


async def test_tabs_show_the_users_keys(fake):
    async with using(fake, launch={"keys": {"compare": "f11"}}) as user:
        assert "f2 Write  f3 Few-shot  f11 Compare" in user.screen


async def test_a_click_on_a_views_tab_opens_it(fake):
    async with using(fake, launch={"screen": "fewshot"}) as user:
        await user.click(user.screen.splitlines()[1].index("Search"), 1)
        await user.until(lambda: user.own.view == "Search")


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


def numbers(width):
    return [[(f"line {number} of many", "")] for number in range(100)]


async def test_a_long_page_scrolls_by_keys_wheel_and_scrollbar(fake):
    async with using(fake) as user:
        user.app.show("Long", numbers)
        await user.until("line 0 of")
        page = user.app.screen.query_one("#page")
        bar = page.vertical_scrollbar.region
        assert bar.x == page.content_region.right
        await user.press("end")
        assert "line 99 of" in user.screen
        await user.post(mouse_event(events.MouseScrollUp, *page.region.offset))
        await user.until(lambda: "line 99 of" not in user.screen)
        await user.click(bar.x, bar.y)
        await user.until("line 60 of")


async def test_the_mouse_copies_text_from_a_scrolled_page(fake):
    async with using(fake) as user:
        user.app.show("Long", numbers)
        await user.until("line 0 of")
        await user.press("down", "down")
        x, y = user.app.screen.query_one("#page").content_region.offset
        path = ((events.MouseDown, 5, 0), (events.MouseMove, 5, 1), (events.MouseUp, 5, 1))
        await user.post(*(mouse_event(kind, x + dx, y + dy, 1) for kind, dx, dy in path))
        await user.until(lambda: user.app.clipboard == "2 of many\nline 3")


async def test_a_click_outside_closes_a_list_but_not_what_is_being_typed(fake):
    async with using(fake) as user:
        await user.press("ctrl+p")
        await user.click(0, 23)
        assert user.app.screen is user.app.base
        await user.press(*"/system", "enter", *"Be brief")
        await user.click(0, 23)
        assert "Be brief" in user.screen


async def test_facts_about_the_model_move_down_before_its_name_is_cut(fake):
    async with using(fake, size=(72, 24)) as user:
        await user.until("llama.cpp")
        top, *_, status, _ = user.screen.splitlines()
        assert top.endswith(user.app.context.engine.info.short_name) and "llama.cpp" in status
