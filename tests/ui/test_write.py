import os
import signal
from pathlib import Path

import pytest
from driving import using
from msgspec import structs
from support import CAT, GPT2, SMOL
from textual import events

from lmtui import ModelOptions, Settings
from lmtui.errors import OutOfMemoryError
from lmtui.sessions.branch import Branch, outline
from lmtui.sessions.journal import Journal

ASLEEP = " floor, and the cat was still asleep."


def answer(user):
    return Branch(user.own.session, user.own.session.head).passages[-1].text


def leaves(user):
    return sum(each.is_leaf for each in outline(user.own.session))


async def asked(user, text=CAT):
    await user.send(text)
    await user.rest()


async def test_branching_keeps_both_roads_for_tomorrow():
    async with using() as user:
        await asked(user)
        assert answer(user) == ASLEEP
        await user.press("up", *["left"] * 8)
        await user.until("·couch")
        await user.press("2")
        await user.rest()
        assert answer(user).startswith(" bed")
        await user.press("t", "up", "n")
        await user.send("first")
        await user.until("first: ")
        await user.press("d")
        assert leaves(user) == 1
        await user.press("u", "c")
        await user.until("log p")
        await user.press("escape", "t", "up", "enter")
        assert answer(user) == ASLEEP
        path = user.own.journal.path
    async with using(journal=Journal.open(path)) as user:
        await user.until("still asleep")
        assert (
            leaves(user) == 2
            and "entropy" in user.screen
            and user.app.shared.engine.process is None
        )


async def test_stepping_settings_and_a_switch_of_backend_mid_answer():
    async with using() as user:
        user.own.ask(CAT, 0, limit=2)
        await user.rest()
        await user.press("ctrl+n")
        await user.rest()
        assert answer(user) == " floor, and" and "Next token" in user.screen
        await user.press("ctrl+g", "down", "right", "right", "right", "right", "right")
        await user.until(lambda: user.own.peek[1].kept > 1)
        await user.press("up", "right", "ctrl+d", "ctrl+d", "ctrl+s")
        await user.until(lambda: len(answer(user)) > 12)
        old = user.app.shared.engine.process.pid
        await user.press("ctrl+l")
        await user.rest()
        session = user.own.session
        assert answer(user) == ASLEEP and not Path(f"/proc/{old}").exists()
        assert [each.backend for each in session.models] == ["llama", "torch"] and session.nodes[
            session.head
        ].model == 1


async def test_the_tools_of_the_cursor():
    async with using() as user:
        await asked(user)
        await user.press("up", "w")
        await user.until("The random number is")
        await user.press("escape", "home", "right")
        await user.until(lambda: user.own.cursor.logprob is not None)
        await user.press("right", "right", "right", "right", "/")
        await user.until("Vocabulary")
        await user.press(*"mat")
        await user.until("rank 3")
        await user.press("enter")
        await user.rest()
        assert answer(user).startswith(" mat")
        await user.command("Begin the answer")
        await user.send(" [/roof] \x1b[2J")
        await user.rest()
        assert "[/roof] ^[[2J" in user.screen
        for key, roads in (("n", 3), ("f", 8)):
            before = leaves(user)
            await user.press("left", key)
            await user.send("3")
            await user.until("Branches and")
            await user.press("escape")
            assert before < leaves(user) <= before + roads
        await user.press("e")
        await user.send("A dog")
        await user.rest()
        assert "A dog" in user.screen and "The cat" not in user.screen


async def test_beams_bans_and_the_first_changed_token():
    async with using(settings=Settings(beams=3, max_tokens=6)) as user:
        await asked(user)
        best = answer(user)
        await user.press("up", "b", "down", "enter")
        await user.rest()
        assert best != answer(user) == user.own.beams[1].text
        user.own.chosen = Settings(temperature=0.0, max_tokens=4)
        await user.press("ctrl+r")
        await user.rest()
        await user.press("tab", "x")
        await user.until("at the marked token")
        assert (
            user.own.session.nodes[user.own.changed_from].text == " the" and " ban" in user.screen
        )


async def test_chat_with_a_template_then_another_model():
    async with using(SMOL) as user:
        await user.press("ctrl+t")
        await user.send("translation")
        await user.send("2 shots")
        await user.until(" tokens ")
        await asked(user, "Good night")
        await user.press("ctrl+t", "enter")
        await asked(user, "And <|im_end|>?")
        assert len(Branch(user.own.session, user.own.session.head).history()) == 4
        await user.press("f6")
        await user.until("<|im_start|>system")
        await user.press("escape", "up", "m", "escape", "ctrl+y", "ctrl+e")
        await user.send("out.html")
        await user.until("Saved out.html")
        assert user.app.clipboard == answer(user) and "Good" in Path("out.html").read_text()
        before = answer(user)
        await user.app.models.switch(ModelOptions(model=GPT2))
        await user.press("ctrl+n")
        await user.rest()
        assert (
            answer(user).startswith(before)
            and Branch(user.own.session, user.own.session.head).model.name == GPT2
        )


async def test_failures_lose_nothing(monkeypatch):
    async with using() as user:
        await asked(user, long := "word " * 1100)
        assert "context holds 1,024" in user.screen and user.app.base.field.text == long
        await asked(user)
        os.kill(user.app.shared.engine.process.pid, signal.SIGKILL)
        user.app.shared.say()
        await user.until("SIGKILL")
        await user.press("ctrl+f")
        await user.until("llama.cpp Q8_0")

        async def full(*given):
            raise OutOfMemoryError("cuda:0 ran out of memory.")

        monkeypatch.setattr(user.own, "draw", full)
        await user.press("ctrl+n")
        await user.until("Try a context of 512")
        await user.press("enter")
        await user.until("/512")
        assert answer(user) == ASLEEP


async def test_an_idle_gpu_is_freed_and_the_next_request_reloads():
    async with using(launch={"idle_minutes": 0.001}) as user:
        engine = user.app.shared.engine
        engine.info = structs.replace(await engine.ready(), device="cuda:0")
        await user.until("was freed")
        assert engine.state == "unloaded"
        await asked(user)
        assert answer(user) == ASLEEP


async def test_thinking_folds_and_sessions_are_browsed():
    async with using() as user:
        await asked(user)
        await user.command("Begin the answer")
        await user.send("<think>secret plan</think>Yes")
        await user.rest()
        await user.press("up", "z")
        await user.until("▸ thinking…Yes")
        await user.command("new session")
        await user.until("Type below")
        await user.press("ctrl+k")
        await user.until("Sessions")
        await user.press("enter")
        await user.until("plan</think>Yes")


async def test_a_pasted_line_of_50_kb_is_refused_by_its_length_and_kept():
    async with using() as user:
        user.app.post_message(events.Paste(line := "kite9" * 10_000))
        await user.until("kite9kite9")
        await user.press("enter")
        await user.until("the context holds")
        await user.until(lambda: user.app.base.field.text == line)


@pytest.mark.parametrize("size", [(59, 20), (80, 19)])
async def test_a_small_terminal_is_told_what_is_needed(size):
    async with using(size=size) as user:
        await user.until("lmtui needs 60×20")
        await user.pilot.resize_terminal(60, 20)
        await user.until("Candidates")


async def test_a_key_of_the_users_own():
    async with using(launch={"keys": {"help": "Ctrl+W"}}) as user:
        await user.press("ctrl+w")
        await user.until("Help: Write")
