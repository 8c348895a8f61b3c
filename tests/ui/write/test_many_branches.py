"""The tree, samples, lookahead and beams."""

import pytest
from driving import using
from fake_model import ANSWER, END_ID
from support import CAT, SMOL

import lmtui
from lmtui import Settings
from lmtui.decoding.jobs import SearchBeams, TeacherForceMany
from lmtui.sessions.journal import Journal

TO_MAT = ("tab", "end", *["left"] * 8)


def answers(user):
    return [each.answer.text for each in user.leaves]


def watch_jobs(user):
    engine, sent = user.app.context.engine, []
    run = engine.run
    engine.run = lambda job: sent.append(job) or run(job)
    return sent


async def forked(user):
    await user.ask("Hello")
    await user.press(*TO_MAT, "2")
    await user.rest()
    await user.press("tab")


async def test_the_tree_names_and_switches_branches(fake):
    async with using(fake) as user:
        await forked(user)
        await user.press("t", "up", "n", *"first", "enter")
        assert "first: mat" in user.screen
        await user.press("enter")
        assert user.answer == ANSWER


async def test_the_tree_deletes_a_branch_and_brings_it_back(fake):
    async with using(fake) as user:
        await forked(user)
        await user.press("t", "d")
        assert answers(user) == [ANSWER]
        await user.press("u")
        assert answers(user) == [ANSWER, f"{CAT} bed."]


async def test_the_tree_sets_two_branches_side_by_side(fake):
    async with using(fake) as user:
        await forked(user)
        await user.press("t", "up", "c")
        await user.draw()
        assert any("bed." in line and "mat," in line for line in user.screen.splitlines())


async def test_a_reopened_session_has_its_branches_and_bars_without_a_model(fake):
    async with using(fake) as user:
        await forked(user)
        path = user.own.document.journal.path
    async with using(fake, journal=Journal.open(path)) as user:
        await user.rest()
        assert len(user.leaves) == 2 and "·floor" in user.screen
        assert user.app.context.engine.process is None


async def test_samples_are_one_job_and_each_is_what_its_seed_writes_alone(fake_raw):
    async with using(fake_raw, settings=Settings(seed=10, max_tokens=12)) as user:
        user.own.composer.ask(CAT, 0, limit=0)
        await user.rest()
        sent = watch_jobs(user)
        user.app.focus_pane("text")
        await user.press("n", "ctrl+u", "6", "enter")
        await user.until("Branches (")
        assert [len(job.requests) for job in sent] == [6]
        written = set(answers(user))
    with lmtui.load(fake_raw, backend="llama") as model:
        alone = {list(model.generate(CAT, seed=n, max_tokens=12))[-1].text for n in range(11, 17)}
    assert written == alone and len(alone) > 2


async def test_lookahead_adds_the_likeliest_continuations_in_one_job(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        sent = watch_jobs(user)
        await user.press(*TO_MAT, "f", "ctrl+u", "2", "enter")
        await user.until("Branches (")
        assert [type(job) for job in sent] == [SearchBeams, TeacherForceMany]
        assert user.answer == f"{CAT} mat,"
        assert {f"{CAT} {end}" for end in ("bed.", "floor.", "mat.", "roof.")} < set(answers(user))


@pytest.mark.parametrize("key", ["f", "n"])
async def test_new_branches_of_a_finished_answer_stay_inside_its_turn(fake, key):
    async with using(fake, settings=Settings(seed=3)) as user:
        await user.ask("Hello")
        user.app.focus_pane("text")  # with no cursor, so at the very end
        await user.press(key, "ctrl+u", *"32", "enter")
        await user.until("Branches (")
        assert len(user.leaves) > 1
        for leaf in user.leaves:
            assert END_ID not in [each.token for each in leaf.answer.tokens[:-1]]


async def test_the_tree_does_not_open_over_a_message_that_is_being_typed(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press(*TO_MAT, "ctrl+p", *"free", "enter", "f", "enter", "shift+tab", *"do")
        await user.rest()
        assert user.app.base.field.text == "do" and "in the tree" in user.message


async def test_another_beam_can_be_made_the_text(fake_raw):
    async with using(fake_raw, settings=Settings(beams=3, max_tokens=2)) as user:
        await user.ask(CAT)
        assert user.answer == " mat,"
        await user.press("tab", "b", "down", "enter")
        await user.rest()
        assert user.answer == " bed."


@pytest.mark.slow
async def test_a_real_models_lookahead_stays_inside_the_turn():
    async with using(SMOL, settings=Settings(temperature=0.0)) as user:
        await user.ask("Say hi.")
        user.app.focus_pane("text")
        await user.press("f", "enter")
        await user.until("Branches (")
        assert len(user.leaves) > 1 and not any("<|im_start|>" in text for text in answers(user))


async def test_the_tree_folds_and_stays_folded(fake):
    async with using(fake, size=(120, 40)) as user:
        await forked(user)
        await user.press("t")
        assert "% mat, and then" in user.screen
        await user.press("left", "left", "escape", "t")
        assert "▸ ● Hello" in user.screen and "% mat, and then" not in user.screen
        await user.press("right", "down", "enter")
        assert user.answer == ANSWER


async def test_two_branches_side_by_side_keep_their_shading(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press(*TO_MAT, "4")
        await user.rest()
        await user.press("tab", "t", "up", "c", "left")
        spans = [span for line in user.app.base.query_one("#first")._visible for span in line]
        assert any("roof" in text and "heat2" in role for text, role in spans)
