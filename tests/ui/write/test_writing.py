"""From a message to its answer, through pauses, changes of model and failures."""

import os
import signal

import psutil
import pytest
from driving import using
from fake_model import ANSWER, CONTEXT, CONTINUATION, END_ID, START_ID
from msgspec import structs
from support import CAT, SMOL

from lmtui import ModelOptions, Settings
from lmtui.util.errors import OutOfMemoryError


async def test_a_message_is_answered_with_its_bars(fake):
    async with using(fake, size=(100, 24)) as user:
        await user.ask("Hello")
        assert user.answer == ANSWER and "ended its answer" in user.message
        assert "closest call" in user.screen and "▸1 ·mat" in user.screen


async def test_a_paused_answer_steps_and_resumes(fake_raw):
    async with using(fake_raw, size=(100, 24)) as user:
        user.own.composer.ask(CAT, 0, limit=2)
        await user.rest()
        await user.press("ctrl+n")
        await user.rest()
        assert user.answer == " mat, and" and "Next token" in user.screen
        await user.press("ctrl+s")
        await user.rest()
        assert user.answer == CONTINUATION


async def test_enter_goes_on_after_max_tokens(fake_raw):
    async with using(fake_raw, settings=Settings(temperature=0.0, max_tokens=2)) as user:
        await user.ask(CAT)
        await user.ask("")
        assert user.answer == " mat, and then"


async def test_no_key_writes_past_the_end_of_the_turn(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        for key in ("enter", "ctrl+n", "ctrl+s"):
            await user.press(key)
            await user.rest()
            assert user.branch.ids()[-1] == END_ID and "take another token" in user.message
        assert START_ID not in [each.token for each in user.branch.answer.tokens]


async def test_another_model_is_asked_afresh_and_given_the_answer_so_far(fake, fake_raw):
    async with using(fake, settings=Settings(temperature=0.0, max_tokens=5)) as user:
        await user.ask("Hello")
        await user.app.models.switch(ModelOptions(model=str(fake_raw), backend="llama"))
        await user.press("ctrl+n")
        await user.rest()
        assert (user.answer, user.branch.model.name) == (f"{CAT} mat", str(fake_raw))
        assert len(user.leaves) == 2


@pytest.mark.slow
async def test_a_switch_of_backend_in_mid_answer_keeps_the_text(fake):
    async with using(fake) as user:
        await user.press("alt+s", "alt+s", *"Hello", "enter")
        await user.until("The cat")
        old = user.app.context.engine.process.pid
        await user.press("ctrl+l", "alt+s", "alt+s")
        await user.rest()
        backends = [user.own.session.models[t.model].backend for t in user.branch.answer.tokens]
        assert user.answer == ANSWER and (backends[0], backends[-1]) == ("llama", "torch")
        assert not psutil.pid_exists(old)


async def test_a_message_too_long_for_the_context_is_refused_and_kept(fake):
    async with using(fake) as user:
        await user.paste(line := "kite9" * 10_000)
        await user.press("enter")
        await user.rest()
        assert f"context holds {CONTEXT:,}" in user.message and user.app.base.field.text == line


async def test_a_dead_model_process_is_named_and_can_be_loaded_again(fake):
    async with using(fake) as user:
        await user.rest()
        os.kill(user.app.context.engine.process.pid, signal.SIGKILL)
        await user.until("SIGKILL")
        await user.command("free")
        await user.until("llama.cpp Q8_0")


async def test_running_out_of_memory_offers_a_shorter_context(fake, monkeypatch):
    async def full(*given):
        raise OutOfMemoryError("cuda:0 ran out of memory.")

    async with using(fake) as user:
        monkeypatch.setattr(user.own.writer, "generate", full)
        await user.send("Hello")
        await user.until("Try a context of 2,048")
        await user.press("enter")
        await user.until("/2,048")
        assert user.branch.question.text == "Hello"


async def test_an_idle_gpu_is_freed_and_the_next_request_reloads(fake):
    async with using(fake) as user:
        engine = user.app.context.engine
        engine.info = structs.replace(await engine.ready(), device="cuda:0")
        user.app.models.free_if_idle(1e-9)
        await user.until("was freed")
        assert engine.state == "unloaded"
        await user.ask("Hello")
        assert user.answer == ANSWER


@pytest.mark.slow
async def test_a_real_chat_remembers_its_earlier_turns():
    async with using(SMOL) as user:
        await user.ask("My name is Quill.")
        await user.ask("What is my name?")
        assert "Quill" in user.answer and not user.own.document.transcript.out_of_view
