"""Going on when the context is full."""

import pytest
from driving import using
from fake_model import ANSWER, fake_model

from lmtui import Settings

FILLER = "z" * 70


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    return fake_model(tmp_path_factory.mktemp("cramped") / "model", context=256)


async def test_the_oldest_turns_are_dropped_only_when_the_user_agrees(cramped):
    async with using(cramped, size=(120, 40)) as user:
        await user.ask(f"1{FILLER}")
        await user.ask(f"2{FILLER}")
        await user.send(f"3{FILLER}")
        await user.until("Drop the oldest")
        await user.press("escape")
        await user.rest()
        assert user.app.base.field.text == f"3{FILLER}" and len(user.branch.passages) == 4
        await user.press("enter")
        await user.until("Drop the oldest")
        await user.press("enter")
        await user.rest()
        dropped = user.branch.question.dropped
        assert user.answer == ANSWER and f"no longer sees {dropped} turns" in user.screen
        unseen = {each.turn.id for each in user.branch.passages[:dropped]}
        assert user.own.document.transcript.out_of_view == unseen
        await user.press("alt+t")
        await user.until("The exact prompt")
        assert "1zz" not in user.screen and "3zz" in user.screen


async def test_an_answer_that_fills_the_context_goes_on_after_fewer_turns(cramped):
    async with using(cramped) as user:
        await user.ask(FILLER)
        user.own.setup.chosen = Settings(temperature=0.0, ban=(1,))
        await user.ask("more")
        written = user.answer
        assert "drop the oldest turns" in user.message and len(user.branch.ids()) >= 256
        await user.press("enter")
        await user.until("Drop the oldest 2 turns")
        await user.press("enter")
        await user.rest()
        assert user.answer.startswith(written) and len(user.answer) > len(written)
