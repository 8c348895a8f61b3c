import pytest
from driving import using

from lmtui.ui.tour import LESSONS
from lmtui.util import paths


def files_kept():
    files = paths.sessions_dir().parent.rglob("*.json*")
    return {file: file.read_bytes() for file in files}


@pytest.mark.slow
async def test_each_step_of_each_lesson_sets_up_its_screen():
    async with using() as user:
        for name, (title, stops) in LESSONS.items():
            await user.send(f"/lesson {name}")
            for number, stop in enumerate(stops, 1):
                await user.until(f"{title} {number}/")
                if stop.screen != "fewshot":  # its measurements are long, and tested elsewhere
                    await user.rest()
                assert stop.screen == user.app.base.NAME and user.app.context.message[1] != "bad"
                assert "You should see" in user.screen
                await user.press("f10")
            await user.until("That was the lesson")


async def test_the_five_steps_can_be_followed_as_they_are_written(fake):
    async def step(number):
        await user.press("f10")
        await user.rest()
        assert f"Tour {number}/5" in user.screen and user.app.base.NAME == "write"

    async with using(fake) as user:
        await step(1)
        await user.press("ctrl+n")
        await user.rest()
        assert len(user.branch.answer.tokens) == 1
        await step(2)
        leaves = len(user.leaves)
        await user.press("tab", "left", "2")
        await user.rest()
        assert len(user.leaves) == leaves + 1
        await step(3)
        await user.ask("/what-if temperature 1.5")
        assert user.own.document.replayed
        await step(4)
        assert "ferry.txt" in user.screen
        await step(5)
        await user.press("alt+w")
        await user.rest()
        assert user.own.explain.has_sources
        await user.press("f10")
        await user.until("That was the tour")


async def test_it_goes_back_a_step_and_leaves_everything_as_it_was(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press(*"a draft", "escape")
        await user.until_saved()
        screen, kept = user.screen.splitlines()[:-2], files_kept()
        await user.press("f10", *"typed in the tour")
        for _ in range(4):
            await user.press("f10")
            await user.rest()
        await user.press("alt+j")
        await user.rest()
        assert "Tour 4/" in user.screen and "Hello" not in user.screen
        await user.press("escape")
        await user.rest()
        user.app._saver.save()
        assert user.screen.splitlines()[:-2] == screen and files_kept() == kept
        await user.press("f10")
        await user.until("Tour 1/")
        assert "typed in the tour" not in user.app.base.field.text


async def test_a_model_that_was_tried_in_the_tour_is_put_back(fake, fake_raw):
    async with using(fake) as user:
        await user.press("f10", "f10", *f"/model {fake_raw}", "enter")
        await user.rest()
        assert user.app.context.engine.options.model == str(fake_raw)
        await user.click(user.screen.splitlines()[-1].index("end tour"), 23)
        await user.rest()
        assert user.app.context.engine.options.model == str(fake) and "Tour" not in user.screen


async def test_one_lesson_keeps_neither_its_preferences_nor_what_it_applied(fake):
    async with using(fake) as user:
        await user.ask("/lesson preferences")
        assert "Preferences 1/2" in user.screen
        for command in ("/ablate 1.1", "/temperature 0", "/retry"):
            await user.ask(command)
        await user.press("tab", "2")
        await user.rest()
        await user.press("tab", "p", "f10")
        scratch = user.app.context.scratch
        assert len(user.own.preferences.pairs) == 1
        await user.press("f10")
        await user.rest()
        assert not user.app.context.applied.intervention.ablated
        assert not scratch.exists() and not paths.preferences_dir().exists()
