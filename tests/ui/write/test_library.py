"""The session as a document."""

from pathlib import Path

from driving import using
from fake_model import ANSWER

from lmtui.util.overwriting import write_output


async def test_a_saved_session_is_found_by_its_text_and_opened(fake):
    async with using(fake) as user:
        for text in ("about kites", "about boats"):
            await user.ask(text)
            await user.command("new session")
        await user.press("alt+o", *"kites", "enter")
        assert (user.branch.question.text, user.answer) == ("about kites", ANSWER)


async def test_the_answer_is_copied(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press("alt+c")
        assert user.app.clipboard == ANSWER


async def test_an_export_asks_before_it_replaces_an_earlier_one(fake):
    write_output("out.txt", "export", "earlier")
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press("alt+x", "ctrl+u", *"out.txt", "enter", "enter")
        assert Path("out.txt").read_text() == "earlier"
        await user.press("alt+x", "ctrl+u", *"out.txt", "enter", "down", "enter")
        assert ANSWER in Path("out.txt").read_text()


async def test_an_export_refuses_another_kind_of_file_and_asks_again(fake):
    Path("data.csv").write_text(rows := "text,label\ngood,1\n")
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press("alt+x", "ctrl+u", *"data.csv", "enter")
        assert "data.csv is data" in user.screen and Path("data.csv").read_text() == rows
        await user.send("~nobody-here/out.md")
        assert ANSWER in Path("~nobody-here/out.md").read_text()
