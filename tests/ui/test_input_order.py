"""Keys that arrive in one burst mean what they would have meant one by one."""

import asyncio

from driving import using
from textual import events

from lmtui.ui import input_queue
from lmtui.ui.context import Choice, Menu
from lmtui.ui.dialogs import Dialog


async def test_editing_keys_keep_their_place_among_characters(fake):
    async with using(fake) as user:
        await user.press(*"abc", "left", "backspace", "X", "home", "Y", "end", "Z")
        assert user.app.base.field.text == "YaXcZ"


async def test_keys_typed_while_a_dialog_opens_go_to_it(fake):
    async with using(fake) as user:
        await user.press("ctrl+g", *["down"] * 2, "enter", "ctrl+u", "1", "6", "enter")
        assert user.own.setup.chosen.top_k == 16


async def test_a_search_typed_after_the_model_key_goes_to_the_picker(fake):
    async with using(fake) as user:
        await user.press("ctrl+o", *"another")
        assert user.app.screen.query_one("#field").text == "another"
        assert isinstance(user.app.screen, Dialog) and user.app.base.field.text == ""


async def test_keys_cross_from_one_dialog_to_the_next_and_back_to_the_screen(fake):
    async with using(fake) as user:
        await user.press("ctrl+p", *"system prompt", "enter", *"Be brief", "enter", *"Hello")
        assert (user.own.setup.asking.system, user.app.base.field.text) == ("Be brief", "Hello")


async def test_keys_after_a_dismissed_dialog_go_to_the_screen(fake):
    async with using(fake) as user:
        await user.press("f1", "escape", "ctrl+p", "x", "escape", *"Hello")
        assert user.app.base.field.text == "Hello"


async def test_keys_follow_a_change_of_screen(fake):
    async with using(fake) as user:
        await user.press(*"one", "f4", *"two", "f2", *" more")
        texts = {name: screen.field.text for name, screen in user.app.opened.items()}
        assert texts == {"write": "one more", "compare": "two"}


async def test_enter_waits_for_the_search_that_was_typed(fake):
    async def search(text):
        return [Choice([(text * n, "")], text * n) for n in (1, 2)]

    async with using(fake) as user:
        picking = user.app.run_worker(user.app.pick(Menu("Find", [], search=search)))
        await user.until("Find")
        await user.press(*"ab", "down", "enter", *"next")
        assert (await picking.wait(), user.app.base.field.text) == (("abab", "enter"), "next")


async def test_escape_gives_up_on_a_dialog_that_never_opens(fake, monkeypatch):
    monkeypatch.setattr(input_queue, "PATIENCE_SECONDS", 0)
    async with using(fake) as user:
        user.app.act(asyncio.Event().wait)
        await user.press(*"for it", "escape", *"Hello")
        assert user.app.base.field.text == "Hello"


async def test_typing_does_not_wait_for_a_model_to_load(fake, monkeypatch):
    monkeypatch.setattr(input_queue, "_GRACE_SECONDS", 0)
    monkeypatch.setattr("lmtui.host.process.ModelProcess.start", lambda _: asyncio.Event().wait())
    async with using(fake) as user:
        await user.press("f9", *"Hello")
        assert (user.app.base.field.text, user.app.context.engine.state) == ("Hello", "loading")


async def test_a_paste_goes_to_the_field_from_any_pane(fake):
    async with using(fake) as user:
        await user.press("ctrl+g")
        await user.paste("pasted")
        assert user.app.base.field.text == "pasted"


async def test_a_key_works_after_the_terminal_lost_the_focus(fake):
    async with using(fake) as user:
        await user.press(*"Hello")
        user.app.post_message(events.AppBlur())
        await user.until(lambda: user.app.focused is None)
        await user.press("enter")
        await user.until("asleep")
