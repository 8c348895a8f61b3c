"""A vector that is limited to some layers, in the app."""

import pytest
from driving import using
from support import SMALL, tiny_model
from vectors import foreign_vector, random_directions

from lmtui import Settings

pytestmark = pytest.mark.slow


async def test_each_range_of_layers_has_its_own_strength(tmp_path):
    model = tiny_model(tmp_path / "deep", "llama", **SMALL | {"num_hidden_layers": 4})
    foreign_vector("all.gguf", random_directions([1, 2, 3], 64))
    async with using(model, settings=Settings(temperature=0.0, max_tokens=2)) as user:
        applied = user.app.context.applied
        for typed, summary in (
            ("all.gguf@2-3 0.5", "all@2-3 +0.5"),
            ("all.gguf@4 -1", "all@2-3 +0.5, all@4-4 -1"),
            ("all@2-3 2", "all@2-3 +2, all@4-4 -1"),
        ):
            await user.send(f"/steer {typed}")
            await user.until(lambda wanted=summary: applied.intervention.summary == wanted)
            await user.rest()
