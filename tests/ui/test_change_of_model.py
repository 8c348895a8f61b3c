"""After a change of model, no token id of the old one reaches the new one."""

from driving import using
from support import CAT

from lmtui import ModelOptions, Settings
from lmtui.ui.views import InspectView
from lmtui.ui.workers import WorkerGroup


async def switch(user, model):
    await user.app.models.switch(ModelOptions(model=str(model), backend="llama"))
    await user.rest()


async def test_confidence_and_attribution_close_and_refuse_the_old_answer(fake, tiny):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press("alt+u")
        await user.rest()
        assert "Mean log-probability" in user.screen and "llama.cpp Q8_0" in user.screen
        await switch(user, tiny)
        assert "Mean log-probability" not in user.screen
        for key in ("alt+u", "alt+w"):
            await user.press(key)
            await user.rest()
            assert "fake wrote this" in user.message and user.own.explain.shown is None


async def test_an_earlier_turn_of_another_model_is_not_weighed(fake, tiny):
    async with using(tiny, settings=Settings(temperature=0.0, max_tokens=2)) as user:
        await user.ask("Hello")
        first = user.branch.answer.tokens[0]
        await switch(user, fake)
        await user.ask("Again")
        user.own.document.cursor = first
        for ask in (user.own.explain.attribute, user.own.explain.confidence):
            user.app.context.say()
            WorkerGroup(user.app.context).start(ask)
            await user.rest()
            assert "another vocabulary" in user.message or "wrote this" in user.message


async def test_inspect_keeps_a_sessions_tokens_only_for_their_vocabulary(fake_raw, fake, tiny):
    async with using(fake_raw, size=(120, 40)) as user:
        user.app.controller_of("inspect").inputs.masked = None
        await user.ask(CAT)
        await user.press("tab", "end", "a")
        await user.rest()
        tokens = user.own.panel.found[0].tokens
        await switch(user, fake)
        assert user.own.panel.found[0].tokens == tokens and "fake on llama.cpp Q8_0" in user.screen
        await switch(user, tiny)
        assert "".join(user.own.panel.found[0].tokens) == user.own.panel.text
        assert "another model's" in user.screen


async def test_the_map_of_heads_chooses_its_answers_again(fake_raw, tiny):
    async with using(fake_raw) as user:
        await user.press("f5")
        user.own.open_view(InspectView.HEADS)
        await user.rest()
        before = user.own.panel.found[0]
        await switch(user, tiny)
        after = user.own.panel.found[0]
        assert after.answer_id != before.answer_id and after.logit_difference > 0


async def test_biases_and_bans_go_with_their_vocabulary(fake, fake_raw, tiny):
    settings = Settings(temperature=0.0, max_tokens=2, bias={5: 2.0}, ban=(6,))
    async with using(fake, settings=settings) as user:
        await user.ask("Hello")
        await switch(user, fake_raw)
        assert user.own.setup.chosen == settings
        await switch(user, tiny)
        assert "bans were cleared" in user.screen
        await user.press("alt+p", "tab", "end", "tab", "x")
        assert "another vocabulary" in user.message
        assert user.own.setup.chosen == settings.replace(bias={}, ban=())
