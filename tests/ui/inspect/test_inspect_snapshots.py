"""The look of each view with GPT-2 and BERT. UPDATE_SNAPSHOTS=1 takes the snapshots anew."""

from pathlib import Path

import pytest
from driving import using
from snapshots import assert_looks_the_same
from support import BERT

from lmtui.ui.views import InspectView

pytestmark = pytest.mark.slow


async def test_each_view_looks_the_same():
    async with using(backend="torch", launch={"screen": "inspect"}) as user:
        user.own.inputs.masked = BERT
        for view in InspectView:
            user.own.open_view(view)
            await user.rest()
            for size in ((120, 40), (80, 24)):
                await user.resize(*size)
                stem = Path(__file__).with_name("snapshots") / view.name.lower().replace("_", "-")
                assert_looks_the_same(user, stem, user.app.screen.query_one("#body").region)
