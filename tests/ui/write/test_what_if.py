"""An answer under a change, with the same noise, and the branch that the change would write."""

import json
from pathlib import Path

import pytest
from driving import using
from fake_model import ANSWER, fake_adapter, fake_vector
from support import CAT, SMOL

import lmtui
from lmtui import ModelOptions, Settings
from lmtui.result import sha256
from lmtui.sessions.branch import Branch
from lmtui.ui.messages import OpenVersus


def marks(user):
    tokens = user.own.document.replayed.found.tokens
    return [(each.text, each.replacement.text) for each in tokens if each.replacement]


def told(user):
    return " ".join(user.screen.split())


def rival(user):
    return Branch(user.own.session, user.own.document.pair[1].tip)


def prompt_of(branch):
    return [each.content for each in branch.as_conversation().messages[:-1]]


async def follow(user):
    await user.press("enter")
    await user.rest()


async def test_one_key_marks_what_a_change_would_alter_and_enter_follows_it(fake):
    async with using(fake) as user:
        await user.ask("/what-if top-k 3")
        assert "no answer to replay" in user.message
        await user.ask("Hello")
        await user.press("alt+g", *"heads", "enter", *"2.2", "enter")
        await user.rest()
        assert marks(user) == [(" mat", " bed")] and user.own.document.cursor.text == " mat"
        assert "What if: head 2.2 off · 1 of 14 tokens changes · first at token 6" in told(user)
        assert "before" in user.screen and "after" in user.screen and "noise" not in user.screen
        await user.press("tab", "left", "enter")
        assert "would stay" in user.message
        await user.press("]")
        await follow(user)
        last = user.branch.answer.tokens[-1]
        assert user.answer == f"{CAT} bed." and len(user.leaves) == 2
        assert user.own.session.intervention_of(last).summary == "head 2.2 off"
        assert not user.app.context.applied.intervention.ablated and "What if:" not in user.screen
        await user.ask("/what-if ablate none")
        assert marks(user) == [(" bed", " mat")] and "noise" not in user.screen
        await user.press("tab", "3")
        await user.rest()
        last = user.branch.answer.tokens[-1]
        assert user.answer == f"{CAT} floor." and not user.own.session.intervention_of(last).ablated
        await user.ask("/what-if top-k 2")
        await user.press("escape")
        assert user.own.document.replayed is None
        for typed, error in {
            "sistem Be rude.": "system",
            "temperature 900": "from 0 to 100",
            "ablate 9.9": "cannot be switched off",
            "shot 1": "No few-shot template",
            "adapter none": "no adapter",
        }.items():
            await user.ask(f"/what-if {typed}")
            assert error in user.message and user.own.document.replayed is None
            await user.press("escape")


async def test_the_marks_follow_sliders_on_top_of_a_named_change(fake):
    vector = fake_vector("bed.gguf")
    async with using(fake, size=(120, 40), settings=Settings(temperature=0.0, seed=3)) as user:
        await user.ask("Hello")
        await user.ask(f"/steer {vector} 1")
        assert marks(user) == [(" mat", " bed")] and "Before and after" in user.screen
        await user.ask("/steer bed 0.01")
        assert marks(user) == [] and "What if: bed +0.01 · No token changes" in told(user)
        await user.ask("/steer off")
        assert user.own.document.replayed is None
        await user.ask("/what-if system Be rude.")
        await user.press("ctrl+g", "down", *["right"] * 40)
        await user.rest()
        shown, hot = user.own.document.replayed, user.own.setup.chosen.temperature
        assert shown.title == f"system “Be rude.” · temperature {hot:g}" and shown.found.changed
        user.app.focus_pane("text")
        user.own.explorer.move_to(user.own.document.transcript.places[shown.first.id])
        await follow(user)
        followed = user.branch
        assert followed.question.system == "Be rude." and not user.own.setup.asking.system
    with lmtui.load(fake, backend="llama") as model:
        rerun = list(model.generate("Hello", system="Be rude.", temperature=hot, seed=3))
    assert followed.answer.text == rerun[-1].text


async def test_another_quantization_keeps_the_steering_and_writes_the_branch(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.ask(f"/versus steer {fake_vector('bed.gguf')} 1")
        assert rival(user).answer.text == f"{CAT} bed." and "2 · bed +1" in user.screen
        await user.press("tab", "enter")
        await user.ask("/what-if F16")
        assert marks(user) == [] and "What if: F16" in user.screen
        await user.ask("/temperature 0")
        await user.press("tab")
        assert marks(user) == [(" bed", " mat")] and "F16 · no steering" in user.screen
        await follow(user)
        assert user.answer == ANSWER and user.branch.model.precision == "F16"
        assert user.app.context.engine.info.precision == "Q8_0"


async def test_each_part_of_a_conversation_can_change_in_both_commands(fake):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "Rain in Oslo?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "It is dry"},
    ]
    Path("chat.json").write_text(json.dumps(messages))
    async with using(fake, size=(120, 40)) as user:
        await user.ask("/messages chat.json")
        before = prompt_of(user.branch)
        for typed, title, place, text in (
            ("system Be rude.", "system “Be rude.”", 0, ["Be rude."]),
            ("system none", "no system prompt", 0, []),
            ("question Rain in Rome?", "question “Oslo?” → “Rome?”", 1, ["Rain in Rome?"]),
            ("result It is wet", "result “dry” → “wet”", 3, ["It is wet"]),
        ):
            await user.ask(f"/what-if {typed}")
            replayed = user.own.document.replayed
            assert replayed.title == title
            await user.press("escape")
            await user.ask(f"/versus {typed}")
            other = rival(user)
            assert prompt_of(other) == [*before[:place], *text, *before[place + 1 :]]
            ids = Branch(other.session, other.answer.turn.id).ids()
            assert replayed.found.provenance.data_sha256["prompt_vs"] == sha256([ids])
            assert f"2 · {title}" in user.screen and other.answer.text == ANSWER
            await user.press("escape")


async def test_a_shot_can_change_and_a_given_answer_says_that_its_noise_is_inferred(fake):
    async with using(fake) as user:
        await user.press("ctrl+t", *"translation", "enter", *"2 shots", "enter")
        await user.ask("Good night")
        await user.ask("/what-if shots 1")
        assert "What if: 1 shot" in user.screen
        await user.press("escape", "alt+v", *"a shot of", "enter", "enter", *" zzz", "enter")
        await user.rest()
        assert len(rival(user).ids()) == len(user.branch.ids()) + 4
        await user.press("escape", "tab")
        user.own.explorer.move_to(
            user.own.document.transcript.places[user.branch.answer.tokens[5].id]
        )
        await user.press("2")
        await user.rest()
        await user.ask("/what-if top-k 3")
        assert "For 1 token only the probabilities are compared" in told(user)
        Path("chat.json").write_text(
            json.dumps(
                [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ANSWER}]
            )
        )
        await user.press("escape")
        await user.ask("/messages chat.json")
        await user.ask("/what-if temperature 2")
        assert "No noise is recorded for this answer" in told(user)


async def test_another_screen_sets_a_tuned_model_beside_its_base(fake, tmp_path):
    tuned = ModelOptions(
        model=str(fake), backend="llama", adapter=str(fake_adapter(tmp_path / "lora", fake))
    )
    async with using(fake) as user:
        await user.app.send(OpenVersus(tuned, "Hello"))
        await user.rest()
        assert "+lora" in user.own.document.pair[1].title and rival(user).answer.text == ANSWER


@pytest.mark.slow
async def test_the_branch_that_a_real_model_follows_is_a_rerun_under_the_change():
    settings = Settings(temperature=0.8, max_tokens=8, seed=4)
    async with using(SMOL, settings=settings) as user:
        await user.ask("Name a pet.")
        before = user.answer
        await user.ask("/what-if question Say hello.")
        await follow(user)
        assert user.branch.question.text == "Say hello." and user.answer != before
        assert all(map(user.own.session.can_redraw, user.branch.answer.tokens))
        followed = user.answer
        user.own.session.move_to(user.branch.answer.turn.id)
        await user.ask("")
        assert user.answer == followed
