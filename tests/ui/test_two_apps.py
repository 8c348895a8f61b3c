"""Several apps on one data folder lose nothing of each other's."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

from app_conditions import without_a_model
from driving import using
from msgspec import structs

from lmtui.eval.sweep import Sweep
from lmtui.ui.fewshot.document import read_source
from lmtui.util import paths

FEWSHOT = {"screen": "fewshot"}


@asynccontextmanager
async def beside(model, act, **named):
    """Another app, which does `act` and then stays open. Textual needs a task for each app."""
    acted, over = asyncio.Event(), asyncio.Event()

    async def other():
        try:
            async with using(model, **named) as user:
                await act(user)
                await user.until_saved()
                acted.set()
                await over.wait()
        finally:
            acted.set()

    task = asyncio.create_task(other())
    await acted.wait()
    try:
        yield
    finally:
        over.set()
        await task


def instructing(text, task="sentiment"):
    async def act(user):
        user.own.document.open(read_source(task))
        user.own.document.edit(structs.replace(user.own.document.whole, instruction=text))

    return act


async def test_edits_of_two_tasks_both_come_back(fake, monkeypatch):
    without_a_model(monkeypatch)
    async with (
        beside(fake, instructing("First."), launch=FEWSHOT),
        using(fake, launch=FEWSHOT) as user,
    ):
        await instructing("Second.", "topic")(user)
    async with using(fake, launch=FEWSHOT) as user:
        for task, text in (("sentiment", "First."), ("topic", "Second.")):
            user.own.document.open(read_source(task))
            await user.until(text)
    (file,) = paths.state_dir().glob("workbench/*")
    assert str(paths.built_in_dir()) not in file.read_text()


async def test_edits_of_one_task_are_an_undo_apart(fake, monkeypatch):
    without_a_model(monkeypatch)
    async with (
        beside(fake, instructing("First."), launch=FEWSHOT),
        using(fake, launch=FEWSHOT) as user,
    ):
        await instructing("Second.")(user)
    async with using(fake, launch=FEWSHOT) as user:
        await user.until("Two apps edited")
        seen = {user.own.document.whole.instruction}
        user.own.document.undo()
        assert seen | {user.own.document.whole.instruction} == {"First.", "Second."}


async def test_an_app_that_only_looked_does_not_hide_the_others_edits(fake, monkeypatch):
    without_a_model(monkeypatch)
    async with using(fake, launch=FEWSHOT) as user:
        async with beside(fake, instructing("First."), launch=FEWSHOT):
            pass
        user.own.step(1)
    async with using(fake, launch=FEWSHOT) as user:
        assert user.own.document.whole.instruction == "First."


async def test_both_unsent_messages_come_back(fake, monkeypatch):
    without_a_model(monkeypatch)
    async with beside(fake, lambda other: other.press(*"one")), using(fake) as user:
        await user.press(*"two")
    async with using(fake) as user:
        await user.until(lambda: sorted(user.app.base.field.text.split()) == ["one", "two"])


async def test_the_history_is_shared_and_a_deleted_session_leaves_it_for_good(fake):
    def stored():
        files = (each for each in paths.state_dir().parent.rglob("*") if each.is_file())
        return b"".join(each.read_bytes() for each in files)

    async def tell(other):
        await other.ask("My secret")
        await other.command("new session")

    async with using(fake) as user:
        async with beside(fake, tell):
            await user.press("up")
            assert user.app.base.field.text == "My secret"
            await user.press("down")
        delete = [sys.executable, "-m", "lmtui", "sessions", "--delete", "last"]
        subprocess.run(delete, check=True, capture_output=True)
        await user.ask("Hello")
        await user.press("up", "up")
        assert user.app.base.field.text == "Hello"
    assert b"Hello" in stored() and b"secret" not in stored()


async def test_a_running_experiment_is_not_called_interrupted(fake, monkeypatch):
    async def begin(user):
        async def stalling(job, run=user.own.engine.run):
            async for event in run(job):
                yield event
                await asyncio.Event().wait()

        await user.rest()
        user.own.engine.run = stalling
        user.own.results.form.update({"shots": "0 2", "seeds": "1", "limit": "4"})
        await user.press("ctrl+r")
        await user.until(lambda: isinstance(user.own.results._sweep, Sweep))

    async with beside(fake, begin, launch=FEWSHOT):
        without_a_model(monkeypatch)
        async with using(fake) as user:
            await user.rest()
            assert "interrupted" not in user.screen
            await user.press("f3")
            await user.settle()
            assert "interrupted" not in user.screen
    assert list(paths.experiments_dir().glob("*.jsonl"))
    async with using(fake, launch=FEWSHOT) as user:
        await user.until("was interrupted")
        await user.press("down", "enter")
        assert not list(paths.experiments_dir().glob("*.jsonl"))
