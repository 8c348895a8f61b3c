"""The app's one way to run work, to ask, and to reach another screen."""

import asyncio
import subprocess
import sys

from driving import using

from lmtui import LmtuiError
from lmtui.ui.dialogs import Dialog
from lmtui.ui.messages import CurrentTask
from lmtui.ui.workers import WorkerGroup

IMPORT_EVERY_MODULE = """
import importlib, pkgutil, sys, lmtui.ui
for module in pkgutil.walk_packages(lmtui.ui.__path__, "lmtui.ui."):
    importlib.import_module(module.name)
assert "lmtui.ui.train.screen" in sys.modules
print(*{"numpy", "torch", "transformers", "llama_cpp"} & set(sys.modules))
"""


def test_no_module_of_the_app_loads_an_engine():
    command = [sys.executable, "-c", IMPORT_EVERY_MODULE]
    assert subprocess.check_output(command, text=True).split() == []


async def test_new_work_replaces_its_own_group_only_and_errors_are_shown(fake):
    async def fail():
        raise LmtuiError("No room.")

    async with using(fake) as user:
        group, other = WorkerGroup(user.app.context), WorkerGroup(user.app.context)
        group.start(asyncio.Event().wait, label="first")
        other.start(asyncio.Event().wait)
        first = group.worker
        assert group.label == "first"
        group.start(fail)
        await group.wait()
        await user.until("No room.")
        assert first.is_cancelled and group.label is None and other.is_running


async def test_running_work_is_replaced_only_if_the_user_agrees(fake):
    async with using(fake) as user:
        group = WorkerGroup(user.app.context, "It is busy")
        group.start(asyncio.Event().wait, label="old")

        async def replace():
            await group.make_way("Stop it")
            group.start(asyncio.Event().wait, label="new")

        for keys, label in ((["enter"], "old"), (["escape"], "old"), (["down", "enter"], "new")):
            user.app.act(replace)
            await user.until("It is busy")
            await user.press(*keys)
            assert group.label == label


async def test_a_question_comes_back_with_the_cause_until_its_answer_is_valid(fake):
    async with using(fake) as user:
        answers = []

        async def ask():
            answers.append(await user.app.context.ask_number("How many?", 5, 60))

        user.app.act(ask)
        await user.press(*"00", "enter")
        assert "from 1 to 60, not '500'" in user.screen
        await user.press("backspace", "enter")
        assert answers == [50] and not isinstance(user.app.screen, Dialog)


async def test_a_query_reaches_a_screen_without_showing_it(fake):
    async with using(fake) as user:
        assert user.app.reply_to(CurrentTask()).labels
        assert user.app.base.NAME == "write"
