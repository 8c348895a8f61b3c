"""What shapes the next answer: settings, templates and the thinking switch."""

from driving import using
from fake_model import ANSWER
from support import CAT

from lmtui import Settings
from lmtui.decoding.presets import presets, save_preset


async def test_a_setting_redraws_the_bars_of_a_paused_answer(fake_raw):
    async with using(fake_raw) as user:
        user.own.composer.ask(CAT, 0, limit=0)
        await user.rest()
        assert user.own.document.peek[1].kept == 1
        await user.press("ctrl+g", "down", "right")
        await user.until(lambda: user.own.document.peek[1].kept > 1)


async def test_a_ban_marks_the_first_token_that_it_would_have_changed(fake_raw):
    async with using(
        fake_raw, size=(100, 24), settings=Settings(temperature=0.0, max_tokens=2)
    ) as user:
        await user.ask(CAT)
        await user.press("tab", "end", "left", "tab", "x")
        await user.until("“·mat” → “·bed”")
        assert user.own.document.replayed.first.text == " mat"


async def test_a_setting_that_cannot_be_parsed_is_asked_again(fake):
    async with using(fake) as user:
        await user.press("ctrl+g", "down", "enter", "ctrl+u", *"900", "enter")
        assert "must be from 0 to 100" in user.screen
        await user.press("backspace", "backspace", "enter")
        assert user.own.setup.chosen.temperature == 9


async def test_a_template_puts_its_shots_before_the_message(fake):
    async with using(fake) as user:
        await user.press("ctrl+t", *"translation", "enter", *"2 shots", "enter")
        await user.until(" tokens ")
        await user.ask("Good night")
        await user.press("alt+t")
        await user.until("The exact prompt")
        assert user.branch.question.shots == 2 and user.screen.count("<|im_start|>user") == 3


async def test_the_thinking_switch_is_shown_and_reaches_the_prompt(fake):
    async with using(fake) as user:
        assert "thinking" not in user.screen
        await user.press("f12")
        assert "Chat · thinking on" in user.screen
        await user.ask("Hello")
        assert user.answer == f" hmm</think>{ANSWER}"


async def test_regenerating_obeys_a_changed_thinking_switch(fake):
    async with using(fake) as user:
        await user.press("f12")
        await user.ask("Hello")
        await user.press("f12", "alt+r")
        await user.rest()
        assert "thinking off" in user.screen and user.answer == ANSWER


async def test_the_last_system_prompt_is_offered_but_not_applied(fake):
    async with using(fake) as user:
        await user.press("ctrl+p", *"system prompt", "enter", *"Be brief", "enter")
    async with using(fake) as user:
        await user.command("system prompt")
        assert "Be brief" in user.screen and user.own.setup.asking.system == ""


async def test_saving_a_preset_asks_before_it_replaces_one(fake):
    save_preset("mine", Settings(temperature=0.5))
    async with using(fake) as user:
        await user.command("as a preset")
        await user.press(*"mine", "enter")
        assert "There is a preset 'mine'" in user.screen
        await user.press("down", "enter")
    assert presets()["mine"].temperature == 0
