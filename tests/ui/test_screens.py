"""What every screen shares, and their look. UPDATE_SNAPSHOTS=1 takes the snapshots anew."""

import os
import re
import warnings
from pathlib import Path

import pytest
from driving import using
from support import CAT, GPT2

from lmtui import Settings
from lmtui.errors import LmtuiWarning
from lmtui.ui.tour import STOPS


def assert_looks_the_same(user, name):
    """Other tests check the figures, whose last digits differ between processors."""
    lines = re.sub(r"\d", "9", user.screen).splitlines()
    picture = "\n".join([*lines[:-2], "(status)", lines[-1], ""])
    path = Path(__file__).with_name("snapshots") / "{}-{}x{}.txt".format(name, *user.app.size)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(picture)
    assert picture == path.read_text()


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
                assert_looks_the_same(user, screen)


@pytest.mark.slow
async def test_each_step_of_the_tour_sets_up_its_screen():
    async with using(GPT2) as user:
        for number, stop in enumerate(STOPS, 1):
            await user.press("f10")
            await user.until(f"Tour {number}/")
            if number < len(STOPS):  # the workbench's measurements are long, and tested elsewhere
                await user.rest()
            assert user.app.current_mode == stop.screen and user.app.shared.message[1] != "bad"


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


async def test_a_warning_outlasts_the_status_line(fake):
    async with using(fake, launch={"warnings": ["Said at the start."]}) as user:
        warnings.warn("Said later.", LmtuiWarning, stacklevel=1)
        await user.ask("Hello")
        assert "Said at the start." in user.screen and "Said later." in user.screen
