"""The bars and the settings beside the text."""

import re

import pytest
from driving import mouse_event, using
from support import CAT
from textual import events

from lmtui import Settings


def row_of(user, text):
    return next(line for line in user.screen.splitlines() if text in line)


async def test_the_bars_rest_on_the_closest_call_and_the_cursor_starts_there(fake):
    async with using(fake, size=(100, 24)) as user:
        await user.ask("Hello")
        assert "closest call" in user.screen and f"{CAT} ___" in user.screen
        await user.press("tab")
        assert user.own.document.cursor.text == " mat"


async def test_dragging_a_slider_reshapes_the_samplers_bars_alone(fake_raw):
    async with using(fake_raw, size=(120, 40), settings=Settings(seed=1)) as user:
        user.own.composer.ask(CAT, 0, limit=0)
        await user.rest()
        before = user.own.document.peek[1].candidates
        line = row_of(user, "temperature")
        y, start, knob = user.screen.splitlines().index(line), line.index("━"), line.index("●")
        await user.post(mouse_event(events.MouseDown, knob, y, 1))
        await user.post(mouse_event(events.MouseMove, (start + knob) // 2, y - 3, 1))
        await user.post(mouse_event(events.MouseUp, (start + knob) // 2, y - 3, 1))
        await user.post(mouse_event(events.MouseMove, start, y))
        await user.rest()
        after, temperature = user.own.document.peek[1].candidates, user.own.setup.chosen.temperature
        assert temperature == 0.5 and [c.p for c in after] == [c.p for c in before]
        assert after[0].p_sampled == pytest.approx(0.5**2 / 0.364, abs=0.04)
        assert "Below 1 sharpens" in user.screen


async def test_chances_under_earlier_settings_say_so(fake):
    async with using(fake, size=(100, 24)) as user:
        await user.ask("Hello")
        await user.send("/top-k 2")
        await user.until(lambda: user.own.document.peek)
        assert "as written" not in user.screen
        await user.press("escape", "tab", "left")
        assert "as written" in user.screen


async def test_the_side_panes_fold_to_a_strip_and_away_and_stay_so(fake):
    async with using(fake, size=(100, 24)) as user:
        await user.ask("Hello")
        await user.press("alt+p")
        assert "Settings" not in user.screen and "·bed" in row_of(user, "▸·mat")
        assert "temperature 0" in user.screen
        await user.press("alt+p")
        assert "·bed" not in user.screen
    async with using(fake) as user:
        await user.press("ctrl+g", "down", "right")
        assert "Settings" in user.screen and user.own.setup.chosen.temperature == 0.1
        await user.press("escape")
        assert "Settings" not in user.screen


async def test_guesses_after_a_single_token_carry_a_warning(fake_raw):
    async with using(fake_raw, size=(100, 24)) as user:
        await user.ask("The")
        await user.press("tab", "home", "right")
        assert "After one token" in user.screen
        await user.press("right")
        assert "After one token" not in user.screen


async def test_the_field_names_all_that_shapes_the_answer(fake):
    async with using(fake) as user:
        await user.send("/system " + "Be brief. " * 30)
        await user.press("f12", "alt+s")
        title = row_of(user, "Chat")
        assert all(each in title for each in ("system: Be brief", "thinking on", "10 tokens/s"))


async def test_a_retry_and_a_reopened_session_have_the_system_prompt_that_the_field_names(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.send("/system Be brief")
        await user.press("alt+r")
        await user.rest()
        assert user.branch.question.system == "Be brief" and user.answer
        await user.send("/new")
        await user.send("/system Ramble")
        await user.press("alt+o")
        await user.until("Sessions")
        await user.press("enter")
        await user.until("system: Be brief")


async def test_a_first_visit_in_a_small_terminal(fake):
    async with using(fake) as user:
        assert "Press enter to ask “Why is the sky blue?”" in user.screen
        await user.press("enter")
        await user.rest()
        assert user.branch.question.text == "Why is the sky blue?" and user.answer
        assert user.app.screen.query_one("#text").size.width - 2 >= 70
        assert "2 ·bed" in row_of(user, "▸·mat") and " MB" not in user.screen
        await user.send("/stats")
        await user.press("escape")
        assert " MB" in user.screen
        await user.press("tab")
        assert "2 take 2nd" in user.screen
        await user.press("2")
        await user.rest()
        assert user.answer.endswith("bed.") and user.app.focused.id == "field"
        await user.press("tab", "end", "left", "left")
        assert "1 take 1st" in user.screen


async def test_settings_show_what_is_set_until_they_have_the_focus(fake):
    async with using(fake, size=(120, 40)) as user:
        assert "max tokens" in user.screen and "top-k" not in user.screen
        assert user.app.screen.query_one("#decoding").size.height == 2
        await user.press("ctrl+g")
        assert "off" in row_of(user, "top-k")


async def test_retries_and_edits_are_numbered(fake):
    async with using(fake, settings=Settings(seed=1, max_tokens=24)) as user:
        await user.ask("Hello")
        first = user.branch.answer.tokens
        assert " of " not in user.screen
        while len(user.leaves) < 3:
            await user.press("ctrl+r")
            await user.rest()
        assert "fake · 3 of 3" in user.screen and "Text · 3 of 3" in user.screen
        session, newest = user.own.session, user.own.session.head
        session.move_to(first[-1].id)
        await user.draw()
        assert "· 1 of 3" in user.screen
        await user.press("tab", ".")
        assert re.search("· [23] of 3", user.screen)
        session.move_to(newest)
        session.delete([each for each in first if session.children(each.parent)[1:]][-1].id)
        await user.draw()
        assert re.search("· [12] of 2", user.screen)
        await user.press("end", "e", "!", "enter")
        await user.rest()
        assert "You · 2 of 2" in user.screen and user.app.focused.id == "field"
