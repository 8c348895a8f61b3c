import pytest
from support import written
from vision_models import shapes

import lmtui

pytestmark = pytest.mark.slow


def test_an_answer_about_an_image_parts_where_the_replay_says(seeing, tmp_path):
    model, path = seeing().model, tmp_path / "shapes.png"
    shapes((64, 48)).save(path)
    own = {"images": [path], "seed": 1, "max_tokens": 6}
    replayer = lmtui.replayer(model, "What is this?", **own)
    assert replayer.replay().first is None
    found = replayer.replay(prompt="Count them.", temperature=0.05)
    rerun, _ = written(model.generate("Count them.", temperature=0.05, **own))
    assert [token.id for token in rerun[: found.first + 1]] == [
        *(token.id for token in found.tokens[: found.first]),
        found.tokens[found.first].instead,
    ]
