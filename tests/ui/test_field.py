"""Typing: a shell's keys, the history, and Ctrl+C."""

from driving import using
from textual import events

EDITS = [
    (["ctrl+a", "ctrl+d"], "at a/b.txt now"),
    (["ctrl+a", "ctrl+f", "ctrl+k"], "c"),
    (["ctrl+a", "ctrl+e", "!"], "cat a/b.txt now!"),
    (["alt+b", "ctrl+u"], "now"),
    (["ctrl+w", "ctrl+w"], "cat "),
    (["ctrl+w", "ctrl+w", "ctrl+a", "ctrl+y"], "a/b.txt nowcat "),
    (["ctrl+a", "alt+f", "alt+d"], "cat/b.txt now"),
    (["ctrl+left", "ctrl+left", "ctrl+k", "ctrl+y", "ctrl+y"], "cat a/b.txt nowtxt now"),
]


async def test_shell_keys_edit_the_field_and_a_dialogs_field(fake):
    async with using(fake) as user:
        for opening in ([], [*"/system", "enter"]):
            user.app.base.field.put("")
            await user.press(*opening)
            field = user.app.screen.query_one("#field")
            for keys, left in EDITS:
                field.put("cat a/b.txt now")
                await user.press(*keys)
                assert field.text == left, keys


async def test_alt_with_a_letter_does_not_type_it(fake):
    async with using(fake) as user:
        await user.post(events.Key("alt+d", "d"), events.Key("alt+q", "q"))
        assert user.app.base.field.text == ""


async def test_backspace_and_delete_remove_a_whole_emoji(fake):
    async with using(fake) as user:
        field = user.app.base.field
        for emoji in ("👩‍👩‍👧", "👍🏽", "🇳🇿", "1️⃣", "e\u0301"):
            field.put(f"{emoji}🇫🇷{emoji}")
            await user.press("backspace", "ctrl+a", "delete")
            assert field.text == "🇫🇷"


async def test_the_arrows_recall_messages_and_keep_the_draft(fake):
    async with using(fake) as user:
        await user.ask("one")
        await user.ask("two")
        await user.press(*"dr")
        seen = []
        for key in ("up", "up", "up", "down", "down"):
            await user.press(key)
            seen.append(user.app.base.field.text)
        assert seen == ["two", "one", "one", "two", "dr"]


async def test_messages_of_an_earlier_run_can_be_searched_and_forgotten(fake):
    async with using(fake) as user:
        for text in ("about kites", "a secret", "about boats"):
            await user.ask(text)
    async with using(fake) as user:
        await user.press("alt+h", *"sec", "ctrl+d", *"kit", "enter", "!")
        assert user.app.base.field.text == "about kites!"
        await user.press("down")
        assert user.app.base.field.text == "about boats"


async def test_ctrl_c_stops_then_clears_then_quits(fake):
    async with using(fake) as user:
        await user.press("alt+s", "alt+s", "alt+s", *"Hi", "enter")  # a token a second
        await user.until(lambda: user.own.session.nodes)
        await user.press(*"next", "ctrl+c")
        assert not user.own.work.is_running and user.app.base.field.text == "next"
        await user.press("ctrl+c")
        assert user.app.base.field.text == "" and not user.app._exit
        await user.press("ctrl+c")
        assert user.app._exit


async def test_another_key_between_two_presses_of_ctrl_c_keeps_the_app_open(fake):
    async with using(fake) as user:
        await user.press(*"oops", "ctrl+c", "left", "ctrl+c", "ctrl+y")
        assert user.app.base.field.text == "oops" and not user.app._exit


async def test_ctrl_c_closes_a_dialog_and_never_quits_from_one(fake):
    async with using(fake) as user:
        await user.press("ctrl+p", "x", "ctrl+c", "ctrl+c", "ctrl+c")
        assert user.app.screen is user.app.base and not user.app._exit


async def test_undoing_a_paste_that_needed_a_scrollbar(fake):
    async with using(fake) as user:
        await user.paste("line\n" * 30)
        await user.draw()
        await user.press("ctrl+z")
        assert user.app.base.field.text == ""
