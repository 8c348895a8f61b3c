"""Multiple choice and written answers on the workbench."""

from pathlib import Path

import pytest
from app_conditions import without_a_model
from driving import using

from lmtui.ui.fewshot.document import task_to_open

QUIZ = """\
where,x,y,z,key,note
The cat sat on the,bed,mat,,1,[/bold]
The dog sat on the,roof,floor,bed,0,
"""


@pytest.fixture(autouse=True)
def quiz(home):
    Path("quiz.csv").write_text(QUIZ)


async def open_quiz(user):
    await user.press("f3", "alt+o")
    await user.send("quiz.csv")
    assert "[/bold]" in user.screen
    await user.press("down", "o", "down", "o", "down", "o", "down", "a", "down", "x")
    assert "Answer: mat" in user.screen and "options in x, y, z" in user.screen
    await user.press("enter")


async def test_the_bars_are_the_rows_own_options(fake_raw):
    async with using(fake_raw) as user:
        await open_quiz(user)
        await user.press("tab", "down", "enter")
        await user.send("{where} {key}")
        await user.rest()
        assert "✓ B. mat" in user.screen and " 62." in user.screen and "C." not in user.screen
        await user.press("ctrl+n")
        await user.rest()
        assert "✓" not in user.screen and "✗ C. bed" in user.screen
        assert user.own.workbench.analysis.picks["acc"] == 2


async def test_letters_put_the_options_in_the_prompt_and_a_shot_is_asked_for_by_option(
    fake, monkeypatch
):
    without_a_model(monkeypatch)
    async with using(fake) as user:
        await open_quiz(user)
        await user.press("tab", "s", "down", "enter", "a")
        for text in ("Sky?", "red", "blue", ""):
            await user.send(text)
        await user.press("down", "enter")
        task = user.own.document.task
        assert task.shot(task.examples[0]) == "Where: Sky?\nA. red\nB. blue\nAnswer: B"
        await user.press("end", "l")
        assert user.own.document.task.word(user.own.document.task.examples[0]) == "A"
        await user.press("c", "down", "down", "down", "x", "enter")
        assert user.own.document.task.choices == ("{x}", "{y}")
        await user.press("u")
        assert len(user.own.document.task.examples) == 1


async def test_a_written_answer_is_judged_by_the_metric_that_is_set(fake_raw):
    Path("open.csv").write_text("start,end\nThe cat sat on the,fell asleep\n")
    Path("open.toml").write_text('example = "{start} {end}"\nanswer = "end"\ntest = "open.csv"')
    async with using(fake_raw) as user:
        user.app.launch.opening["fewshot"] = {"task": task_to_open("open.toml")}
        await user.press("f3")
        await user.until("✗ wrong by exact")
        await user.press("tab", "s", "enter")
        await user.send("contain")
        assert "'contain'. Did you mean" in user.screen
        await user.send("contains")
        await user.until("✓ right by contains")
