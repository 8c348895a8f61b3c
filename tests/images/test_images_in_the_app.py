from pathlib import Path

import pytest
from driving import using
from vision_models import noise, plain_inputs, plain_probabilities, shapes

from lmtui import Settings
from lmtui.sessions.export import export
from lmtui.sessions.journal import Journal

SHORT = Settings(temperature=0.0, max_tokens=2)


@pytest.mark.slow
async def test_a_chat_with_an_image_branches_resumes_and_lights_it_up(seeing):
    own = seeing()
    noise().save("a.png")
    async with using(own.folder, "auto", (120, 40), settings=SHORT) as user:
        await user.ask("See @a.png")
        assert "a.png · 70×45" in user.screen and "▀" * 24 in user.screen
        await user.press("tab", "end", "2")
        await user.rest()
        await user.press("tab", "a")
        assert "holds an image" in user.message
        await user.until_saved()
        path = user.own.document.journal.path
    Path("a.png").unlink()
    opening = {"settings": SHORT, "journal": Journal.open(path)}
    async with using(own.folder, "torch", (120, 40), **opening) as user:
        await user.ask("Why?")
        turns = [("user", "See @a.png", [noise()]), ("assistant", user.branch.passages[1].text, [])]
        inputs = plain_inputs(own.folder, [*turns, ("user", "Why?", [])])
        best = user.branch.answer.tokens[0].prediction.candidates[0]
        assert best.p == pytest.approx(plain_probabilities(own.plain, inputs)[0].max(), abs=1e-5)
        assert "[a.png, 70×45]" in export(user.own.session, "text")
        await user.press("alt+w")
        await user.rest()
        sources = user.own.explain.shown.attribution.level.result.sources
        assert sum(each.unit == "region" and each.score != 0 for each in sources) == 16


@pytest.mark.parametrize(
    ("name", "told"), [("a.png", "reads only text"), ("broken.png", "damaged image")]
)
async def test_an_image_that_cannot_be_sent_leaves_the_text(fake, name, told):
    shapes().save("a.png")
    Path("broken.png").write_bytes(Path("a.png").read_bytes()[:200])
    async with using(fake) as user:
        await user.ask(f"What is in @{name} ?")
        assert told in user.message and user.app.base.field.text == f"What is in @{name} ?"
