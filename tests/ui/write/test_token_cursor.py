"""What can be asked, and changed, at one token."""

import pytest
from driving import using
from fake_model import ANSWER
from support import CAT, GPT2

from lmtui import Settings

TO_MAT = ("tab", "end", *["left"] * 8)


async def test_taking_a_candidate_starts_a_branch_and_keeps_the_old(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press(*TO_MAT)
        assert "·floor" in user.screen
        await user.press("2")
        await user.rest()
        assert [each.answer.text for each in user.leaves] == [ANSWER, f"{CAT} bed."]
        await user.press("tab", "home", *["right"] * 10, ",")
        assert user.answer == ANSWER


async def test_a_cursor_on_a_branch_that_has_left_the_screen_is_dropped(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press(
            "tab", "end", "left", "left", "left", "ctrl+p", *"free", "enter", "2", "left"
        )
        await user.rest()
        assert user.own.document.cursor is None and len(user.leaves) == 2
        await user.press("tab", "]")
        assert "No token that way" in user.message


async def test_the_brackets_jump_to_a_doubtful_token(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press(*TO_MAT, "4")
        await user.rest()
        await user.press("tab", "end", "[")
        assert user.own.document.cursor.text == " roof"


async def test_a_prompts_token_is_scored_when_the_cursor_reaches_it(fake_raw):
    async with using(fake_raw) as user:
        await user.ask(CAT)
        await user.press("tab", "home", "right")
        await user.rest()
        assert user.own.document.cursor.prediction.candidates[0].p == pytest.approx(0.7, abs=0.03)


async def test_the_vocabulary_is_searched_for_a_token_to_take(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press(*TO_MAT, "/", *"roof", "enter")
        await user.rest()
        assert user.answer == f"{CAT} roof."


async def test_typed_text_begins_the_answer_and_stays_text(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.command("Begin the answer")
        await user.ask("[/roof] \x1b[2J")
        assert "[/roof] ^[[2J" in user.screen


async def test_an_edited_message_is_a_new_branch(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press("tab", "e", "ctrl+u", *"Bye", "enter")
        await user.rest()
        assert [each.question.text for each in user.leaves] == ["Hello", "Bye"]


async def test_typing_over_a_token_of_a_chat_message_keeps_the_rest_of_it(fake):
    async with using(fake) as user:
        await user.ask("The cat sat")
        await user.press("tab", "home", "right", "i", "ctrl+u", *" dog", "enter")
        await user.rest()
        assert user.branch.question.text == "The dog sat"


@pytest.mark.slow
async def test_a_real_models_token_is_explained_and_replaced():
    async with using(GPT2, settings=Settings(temperature=0.0, max_tokens=9)) as user:
        await user.ask(CAT)
        assert user.answer == " floor, and the cat was still asleep."
        await user.press(*TO_MAT, "w")
        await user.until("Only ·floor is left")
        await user.press("escape", "2")
        await user.rest()
        assert user.answer.startswith(" bed")
