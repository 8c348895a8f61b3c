"""The look of each view with GPT-2 and BERT. UPDATE_SNAPSHOTS=1 takes the snapshots anew."""

from pathlib import Path

import pytest
from driving import using
from snapshots import assert_looks_the_same

pytestmark = pytest.mark.slow


async def test_each_view_looks_the_same():
    async with using(backend="torch", launch={"screen": "inspect"}) as user:
        for view in user.own.VIEWS:
            user.own.open_view(view)
            await user.rest()
            for size in ((120, 40), (80, 24)):
                await user.resize(*size)
                stem = Path(__file__).with_name("snapshots") / view.lower()
                assert_looks_the_same(user, stem, user.app.screen.query_one("#body").region)
