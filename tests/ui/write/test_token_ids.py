"""Token ids leave Write with the name of their vocabulary."""

from unittest.mock import patch

from driving import using

from lmtui import ModelOptions
from lmtui.decoding.jobs import Detokenize
from lmtui.ui.messages import InspectTokens


async def test_the_exact_prompt_and_attention_name_their_vocabulary(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        engine, ids = user.app.context.engine, user.branch.ids()
        vocabulary, start = engine.info.vocabulary_key, len(ids) - len(user.branch.answer.tokens)
        with patch.object(engine, "ask", wraps=engine.ask) as ask:
            await user.press("alt+t")
            await user.until(f"The exact prompt: {start} tokens")
        ask.assert_called_once_with(Detokenize(ids[:start], vocabulary))
        with patch.object(user.app, "send") as send:
            await user.press("escape", "tab", "end", "a")
            await user.rest()
        send.assert_called_once_with(InspectTokens(ids, vocabulary))
        assert vocabulary


async def test_another_vocabulary_gets_neither(fake, tiny):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.app.models.switch(ModelOptions(model=str(tiny), backend="llama"))
        for keys in (["alt+t"], ["tab", "end", "a"]):
            user.app.context.say()
            await user.press(*keys)
            await user.rest()
            assert "fake wrote this" in user.message and user.app.base.NAME == "write"
            assert "The exact prompt" not in user.screen
