"""Nothing that was typed is lost, and a data folder that fails says so until it works."""

import asyncio
from pathlib import Path

import pytest
from driving import using
from fake_model import ANSWER

from lmtui.sessions.export import export
from lmtui.sessions.journal import read_session
from lmtui.sessions.store import find_session
from lmtui.util import paths


@pytest.fixture
def blocked():
    """A file in the data folder's place, which stops the superuser too."""
    folder = paths.sessions_dir().parent
    folder.parent.mkdir(parents=True)
    folder.touch()
    return folder


@pytest.fixture
def never_loads(monkeypatch):
    monkeypatch.setattr("lmtui.host.process.ModelProcess.start", lambda _: asyncio.Event().wait())


async def test_an_unsent_message_is_there_at_the_next_start(fake):
    async with using(fake) as user:
        await user.press(*"half a", "ctrl+j", *"thought")
    async with using(fake) as user:
        await user.until(lambda: user.app.base.field.text == "half a\nthought")


async def test_a_sent_message_is_not_offered_again(fake):
    async with using(fake) as user:
        await user.press(*"Hello", "enter")
        await user.rest()
    async with using(fake) as user:
        await user.settle()
        assert user.app.base.field.text == ""


async def test_a_message_that_waited_for_the_model_is_there_at_the_next_start(fake, never_loads):
    async with using(fake) as user:
        await user.press(*"first", "enter", *"second")
    async with using(fake) as user:
        await user.until(lambda: user.app.base.field.text == "first\nsecond")


async def test_a_message_that_comes_back_keeps_what_was_typed_since(fake, never_loads):
    async with using(fake) as user:
        await user.press(*"first", "enter", *"second", "escape")
        await user.until(lambda: user.app.base.field.text == "first\nsecond")


async def test_text_in_an_open_dialog_is_there_when_it_next_opens(fake):
    async with using(fake) as user:
        await user.command("system prompt")
        await user.press(*"Be brief")
    async with using(fake) as user:
        await user.command("system prompt")
        await user.press("enter")
        assert user.own.setup.asking.system == "Be brief"


async def test_the_warning_stands_until_saving_works(fake, blocked):
    async with using(fake) as user:
        await user.send("Hello")
        await user.until("not being saved")
        await user.press("f1", "escape", "f4", "f2")
        assert "not being saved" in user.screen
        blocked.unlink()
        await user.until(lambda: "not being saved" not in user.screen)
        await user.rest()
    assert ANSWER in export(read_session(find_session()), "text")


async def test_a_session_that_cannot_be_saved_is_not_closed(fake, blocked):
    async with using(fake) as user:
        await user.send("Hello")
        await user.rest()
        await user.command("new session")
        assert "asleep" in user.screen and "not being saved" in user.message


async def test_quitting_offers_another_place(fake, blocked, monkeypatch):
    async with using(fake) as user:
        await user.send("Hello")
        await user.rest()
        await user.press(*"unsent", "ctrl+q", "enter")
        await user.send(str(blocked))
        assert "Could not save there" in user.screen
        await user.send("rescue")
        assert user.app.return_code == 0
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("rescue").resolve()))
    assert ANSWER in export(read_session(find_session()), "text")
    async with using(fake) as user:
        await user.until(lambda: user.app.base.field.text == "unsent")


async def test_quitting_can_be_called_off_or_go_ahead_unsaved(fake, blocked):
    async with using(fake) as user:
        await user.press(*"unsent", "ctrl+q", "ctrl+q", "escape")
        assert user.app.return_code is None and user.app.screen is user.app.base
        await user.press("ctrl+q", "down", "enter")
        assert user.app.return_code == 0
