"""What the model cannot see is marked, and its thoughts fold."""

from driving import using
from fake_model import ANSWER, TEMPLATE, fake_model

from lmtui.sessions.export import export
from lmtui.text.thinking import STYLES
from lmtui.ui.write.transcript import Transcript

NOTHING_ABOVE = "The model sees nothing above"


def dimmed_messages(user):
    transcript = user.own.document.transcript
    return [
        each.turn.text
        for each in user.branch.passages[::2]
        if "dim" in transcript.role(transcript.places[each.tokens[0].id], "surprise")
    ]


async def test_a_plain_chat_has_no_mark(fake):
    async with using(fake) as user:
        await user.ask("one")
        await user.ask("two")
        assert "The model" not in "".join(user.own.document.transcript.flow.texts)
        assert dimmed_messages(user) == []


async def test_a_raw_turn_and_the_chat_after_it_each_mark_what_came_before(fake):
    async with using(fake, size=(120, 40)) as user:
        for text in ("one", "two", "three"):
            await user.ask(text)
            await user.press("f9")
            await user.rest()
        assert user.screen.count(NOTHING_ABOVE) == 2 and dimmed_messages(user) == ["one", "two"]
        for kind in ("text", "markdown", "html"):
            assert export(user.own.session, kind).count(NOTHING_ABOVE) == 2


async def test_the_mark_goes_with_its_branch(fake):
    async with using(fake) as user:
        await user.ask("one")
        end = user.own.session.head
        await user.press("f9")
        await user.ask("two")
        assert NOTHING_ABOVE in user.screen and dimmed_messages(user) == ["one"]
        user.own.session.move_to(end)
        await user.draw()
        assert NOTHING_ABOVE not in user.screen and dimmed_messages(user) == []


async def test_turns_that_the_chat_template_drops_are_marked(tmp_path):
    forgetful = fake_model(tmp_path / "model", TEMPLATE.replace("in messages", "in messages[-3:]"))
    async with using(forgetful, size=(120, 40)) as user:
        for text in ("one", "two", "three"):
            await user.ask(text)
        assert "no longer sees 2 turns above" in user.screen and dimmed_messages(user) == ["one"]


async def test_thoughts_that_the_prompt_opened_fold(fake):
    async with using(fake, size=(120, 40)) as user:
        await user.press("f12")
        await user.ask("Hello")
        assert "hmm</think>The" in user.screen
        await user.press("tab", "z")
        assert "▸ thinking…The cat" in user.screen


async def test_each_style_of_thoughts_folds(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        own, start = user.own, user.branch.answer.turn.id
        for style in STYLES:
            own.session.move_to(start)
            await own.writer.teacher_force(text=f"{style.open}plan{style.close}{ANSWER}")
            folded = Transcript(own.session, folded=True)
            folded.follow()
            assert "".join(folded.flow.texts).endswith(f"\n▸ thinking…{ANSWER}"), style


async def test_text_that_only_begins_like_a_marker_is_not_folded(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        user.own.session.move_to(user.branch.answer.turn.id)
        await user.own.writer.teacher_force(text="<thin air")
        await user.press("tab", "z")
        assert "<thin air" in user.screen
