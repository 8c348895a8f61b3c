"""The look of each view with GPT-2 and BERT. UPDATE_SNAPSHOTS=1 takes the snapshots anew."""

import os
import re
from pathlib import Path

import pytest
from driving import using

pytestmark = pytest.mark.slow


def pane_of(user):
    """Other tests check the figures, whose last digits differ between processors."""
    region = user.app.screen.query_one("#main").region
    lines = user.screen.splitlines()[region.y : region.bottom]
    return re.sub(r"\d", "9", "\n".join([*lines, ""]))


async def test_each_view_looks_the_same():
    async with using(backend="torch", launch={"screen": "inspect"}) as user:
        for view in user.own.VIEWS:
            user.own.open_view(view)
            await user.rest()
            for width, height in ((120, 40), (80, 24)):
                await user.resize(width, height)
                path = (
                    Path(__file__).with_name("snapshots") / f"{view.lower()}-{width}x{height}.txt"
                )
                if os.environ.get("UPDATE_SNAPSHOTS"):
                    path.write_text(pane_of(user), "utf-8")
                assert pane_of(user) == path.read_text("utf-8")
