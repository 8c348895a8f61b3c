"""The other screens, and the look of all four. UPDATE_SNAPSHOTS=1 takes the snapshots anew."""

import os
import re
from pathlib import Path

from driving import using
from support import CAT

from lmtui.ui.keymap import SCREENS
from lmtui.ui.tour import STOPS


def assert_looks_the_same(user, name):
    """Other tests check the figures, whose last digits differ between processors."""
    lines = re.sub(r"\d", "9", user.screen).splitlines()
    picture = "\n".join([*lines[:-2], "(status)", lines[-1], ""])
    path = Path(__file__).with_name("snapshots") / "{}-{}x{}.txt".format(name, *user.app.size)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(picture)
    assert picture == path.read_text()


async def test_snapshots():
    async with using(backend="torch") as user:
        await user.send(CAT)
        await user.rest()
        for key, screen in enumerate(SCREENS, 2):
            await user.press(f"f{key}")
            for view in user.own.VIEWS if screen == "inspect" else [""]:
                if view:
                    user.own.open_view(view)
                await user.rest()
                for size in ((120, 40), (80, 24)):
                    await user.pilot.resize_terminal(*size)
                    await user.rest()
                    assert_looks_the_same(user, view.lower() or screen)


async def test_the_tour_and_attention_from_write():
    async with using() as user:
        await user.press("f5", "f8")
        await user.until("only PyTorch")
        for number in range(1, len(STOPS) + 1):
            await user.press("f10")
            await user.until(f"Tour {number}/")
            if number < len(STOPS):
                await user.rest()
            assert user.app.shared.message[1] != "bad"
        await user.press("escape", "f2", "up", "left", "a")
        await user.until("looks left")
        assert user.own.found[0].tokens[:2] == ["The", " cat"]
