"""Files that go with a message."""

from pathlib import Path

from driving import using

from lmtui.text.attachments import AttachedFile

NOTES = "roof tiles\nfloor boards"


async def test_a_mentioned_file_is_priced_sent_and_folded(fake):
    Path("my notes.txt").write_text(NOTES)
    async with using(fake) as user:
        await user.press(*"see @my", "tab")
        await user.until("my notes.txt · 2 lines · ")
        tokens = user.own.tray.costs["my notes.txt"].tokens
        await user.press("enter")
        await user.rest()
        assert user.branch.question.message == f'my notes.txt:\n{NOTES}\n\nsee @"my notes.txt" '
        assert f"▸ my notes.txt · {tokens} tokens" in user.screen and "tiles" not in user.screen


async def test_a_file_that_cannot_go_is_refused_by_name_and_the_message_stays(fake):
    Path("blob.bin").write_bytes(bytes(range(256)))
    Path("long.txt").write_text("kite9" * 2000)
    async with using(fake) as user:
        for name, problem in (("blob.bin", "is a binary file"), ("long.txt", "takes 10,0")):
            await user.ask(f"read @{name} now")
            assert f"{name} {problem}" in user.message and not user.own.session.nodes
            assert user.app.base.field.text == f"read @{name} now"
            assert list(user.own.tray.costs) == [name]


async def test_a_file_from_the_flags_waits_for_the_first_message_and_goes_once(fake):
    async with using(fake, files=[AttachedFile("a.txt", NOTES)]) as user:
        await user.until("▸ a.txt")
        await user.ask("one")
        await user.ask("two")
        assert [len(each.turn.files) for each in user.branch.passages[::2]] == [1, 0]


async def test_an_edited_message_keeps_its_file_as_it_was(fake):
    Path("a.txt").write_text(NOTES)
    async with using(fake) as user:
        await user.ask("read @a.txt now")
        Path("a.txt").unlink()
        await user.press("tab", "e", "!", "enter")
        await user.rest()
        assert user.branch.question.message == f"a.txt:\n{NOTES}\n\nread @a.txt now!"


async def test_attach_asks_again_for_a_file_that_is_not_there(fake):
    Path("a.txt").write_text(NOTES)
    async with using(fake) as user:
        await user.send("/attach")
        await user.send("b.txt")
        assert "Attach a file" in user.screen and not user.own.tray.held
        await user.send("a.txt")
        assert [file.text for file in user.own.tray.held] == [NOTES]
