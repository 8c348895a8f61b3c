import pytest
from app_conditions import kill

from lmtui.util.errors import LmtuiError

SMALL = {"steps": "40", "layers": "1", "width": "32", "context": "16", "learning_rate": "0.01"}


@pytest.mark.slow
async def test_the_bars_follow_the_prompt_and_the_checkpoint_and_outlive_a_kill(train, monkeypatch):
    async with train() as user:
        own = user.own.pretraining
        own.form.update(SMALL)
        await user.press("ctrl+r")
        await user.send("small")
        await user.press(*"of th")
        await user.rest()
        checkpoint, sharp = own.preview
        assert (checkpoint.step, sharp.prompt, sharp.candidates[0].text) == (40, "of th", "e")
        assert "On all held-out text" in user.screen and "step 40 · training" in user.screen
        await user.press(*["up"] * 9)
        await user.rest()
        checkpoint, flat = own.preview
        assert checkpoint.step == 0 and flat.candidates[0].p < 0.1 < sharp.candidates[0].p
        await user.press(*["down"] * 9, "alt+y")
        await user.rest()
        assert user.app.context.engine.info.short_name == "step-40"
        await kill(user, monkeypatch)
    async with train() as user:
        await user.until("On all held-out text")
        assert user.app.base.field.text == "of th"


async def test_a_recipe_that_cannot_work_is_refused_before_it_starts(train):
    async with train() as user:
        user.own.pretraining.form.update({"heads": "5"})
        await user.press("ctrl+r")
        assert "5 does not divide 128" in user.message
        user.own.pretraining.form.update({"heads": "4", "text": "missing.txt"})
        await user.press("ctrl+r", "enter")
        assert "missing.txt" in user.message and not user.own.work.is_running


async def test_enter_starts_the_one_run_that_each_empty_view_offers(train, monkeypatch):
    jobs = []

    async def record(job):
        jobs.append(job)
        raise LmtuiError("That is enough.")
        yield

    async with train() as user:
        monkeypatch.setattr(user.app.context, "run_standalone", record)
        await user.ask("/help")  # a slash command still gets its Enter
        await user.press("escape")
        for _ in range(3):
            assert "Press enter to" in user.screen
            await user.press("enter", "enter")  # the second takes the folder
            await user.rest()
            await user.press("f8")
    pretraining, tuning, dpo = jobs
    assert pretraining.recipe.steps is None and tuning.plan.task and dpo.plan.preferences
