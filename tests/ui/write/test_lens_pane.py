"""The lens pane, on a model whose every layer has the same odds as its last."""

import pytest
from driving import GREEDY, using
from fake_model import CONTINUATION
from support import CAT

from lmtui.interpret.live import PeekLens, ReadLens


@pytest.fixture
def asked(monkeypatch):
    """The lens's jobs, as they are sent."""
    from lmtui.host.engine import Engine

    sent, run = [], Engine.run

    def watched(engine, job):
        if isinstance(job, ReadLens | PeekLens):
            sent.append(job)
        return run(engine, job)

    monkeypatch.setattr(Engine, "run", watched)
    return sent


def shown(user):
    return user.own.lens.shown


async def test_it_explains_the_token_under_the_cursor(fake_raw, asked):
    async with using(fake_raw, size=(120, 40)) as user:
        await user.ask(CAT)
        assert not asked
        await user.press("alt+l", "tab", "home", *["right"] * 5)
        await user.until(lambda: getattr(shown(user), "answer", "") == " mat")
        assert [row.answer_p for row in shown(user).rows] == pytest.approx([0.5] * 2, abs=0.03)
        assert "Lens" in user.screen and "Candidates" in user.screen
        await user.press("home")
        await user.until("Nothing comes before this token")


async def test_a_burst_of_moves_is_not_a_question_each(fake_raw, asked):
    async with using(fake_raw) as user:
        await user.ask(CAT)
        await user.press("alt+l", "tab", "end")
        await user.rest()
        asked.clear()
        await user.press(*["left"] * 8)
        await user.until(lambda: shown(user).id == user.own.document.cursor.token)
        assert 0 < len(asked) < 8


async def test_it_can_be_opened_and_closed_while_the_model_writes(fake_raw):
    async with using(fake_raw, settings=GREEDY.replace(max_tokens=4000, ban=(1,))) as user:
        await user.send(CAT)
        await user.until(CONTINUATION[:9])
        await user.press("alt+l")
        await user.until(lambda: not isinstance(shown(user), str))
        found = shown(user)
        assert user.own.writer.is_running and user.branch.ids()[found.index] == found.id
        await user.press("alt+l")
        length = len(user.answer)
        await user.until(lambda: len(user.answer) > length + 40)
        assert user.answer.startswith(CONTINUATION) and "Lens" not in user.screen


async def test_in_a_narrow_terminal_it_takes_the_place_of_the_side_panes(fake_raw):
    async with using(fake_raw) as user:
        await user.ask(CAT)
        await user.press("alt+l")
        await user.until("rank")
        names = ("text", "lens", "decoding", "strip")
        panes = {name: user.app.screen.query_one(f"#{name}") for name in names}
        assert not panes["decoding"].display and panes["strip"].size.height == 1
        assert panes["text"].size.width > 40
        await user.press("ctrl+g")
        assert panes["decoding"].display and not panes["lens"].display
