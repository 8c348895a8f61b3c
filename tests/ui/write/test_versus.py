"""One message, answered two ways."""

import numpy as np
import pytest
from driving import using
from fake_model import ANSWER
from support import CAT, SMOL
from vectors import foreign_vector

import lmtui
from lmtui import Settings
from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.sessions.branch import Branch


def answers(user):
    document = user.own.document
    return [Branch(document.session, side.tip).answer.text for side in document.pair]


async def test_the_last_answer_gets_a_rival_and_either_can_be_kept(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        mat = user.branch.answer.tokens[5].token
        await user.ask(f"/versus ban {mat}")
        assert answers(user) == [ANSWER, f"{CAT} bed."] and f"2 · ban {mat}" in user.screen
        await user.press("tab", "enter", *"next")
        assert user.answer == f"{CAT} bed." and len(user.leaves) == 2
        assert user.app.base.field.text == "next" and not user.own.setup.chosen.ban


async def test_a_typed_message_is_answered_twice_with_one_seed(fake):
    async with using(fake, settings=Settings(max_tokens=30)) as user:
        await user.press(*"Hello", "alt+v", *"one setting", "enter", *"max tokens", "enter")
        await user.ask("20")
        first, second = answers(user)
        assert first.startswith(second) and second and not user.app.base.field.text
        await user.press("escape")
        assert user.answer == first and user.own.document.pair is None


async def test_a_second_model_gets_the_same_prompt_and_is_freed(fake):
    async with using(fake) as user:
        await user.send("/system Be brief")
        await user.ask("Hello")
        await user.send("/system Ramble")
        await user.ask("/versus F16")
        first, second = (Branch(user.own.session, s.tip) for s in user.own.document.pair)
        assert first.ids() == second.ids() and second.model.precision == "F16"
        assert "1 · llama.cpp Q8_0" in user.screen and "2 · llama.cpp F16" in user.screen
        assert user.app.context.engine.info.precision == "Q8_0" and not user.own.progress


async def test_both_sides_are_steered_alike_unless_their_titles_say_otherwise(fake, fake_raw):
    steered = Intervention.of(foreign_vector("mood.gguf", {1: np.full(32, 0.01)}))

    def applied():
        session = user.own.session
        return [session.intervention_of(session.nodes[s.tip]) for s in user.own.document.pair]

    async with using(fake) as user:
        await user.ask("Hello")
        user.app.context.applied.set(steered)
        await user.rest()
        await user.ask("/versus top-k 3")
        assert applied() == [UNCHANGED, UNCHANGED] and "no steering" in user.message
        await user.press("escape", *"Again", "alt+v", *"one setting", "enter", *"top-k", "enter")
        await user.ask("3")
        assert applied() == [steered, steered] and "mood" not in user.own.document.pair[0].title
        await user.press("escape")
        await user.ask(f"/versus {fake_raw}")
        first, second = user.own.document.pair
        assert applied() == [steered, UNCHANGED]
        assert "mood" in first.title and "unsteered" in second.title


async def test_a_second_model_that_cannot_load_leaves_the_first_answer(fake, tmp_path):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.ask(f"/versus {tmp_path}/none.gguf")
        assert "none.gguf" in user.message and user.answer == ANSWER


@pytest.mark.slow
async def test_each_side_of_a_real_model_is_what_its_settings_write_alone():
    async with using(SMOL, settings=Settings(temperature=0.0, max_tokens=6, seed=4)) as user:
        await user.ask("Name a pet.")
        await user.ask("/versus temperature 1.5")
        written = answers(user)
    with lmtui.load(SMOL, backend="llama") as model:
        runs = (
            model.generate("Name a pet.", temperature=t, max_tokens=6, seed=4) for t in (0, 1.5)
        )
        assert written == [list(run)[-1].text for run in runs]
