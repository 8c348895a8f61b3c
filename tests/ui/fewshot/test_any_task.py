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


async def test_derived_fields_show_as_they_are_typed(fake_raw, monkeypatch):
    without_a_model(monkeypatch)
    async with using(fake_raw) as user:
        await open_quiz(user)
        await user.press("tab", "=")
        await user.paste("loud = where.split()[1] | upper")
        assert "CAT" in user.screen and "[/bold]" in user.screen
        await user.paste(" ~ note[0]")
        assert "row 3: the field 'loud' failed" in user.screen
        await user.press(*["backspace"] * 10, "enter", "down", "enter")
        await user.send("{loud}: {key}")
        assert [row["loud"] for row in user.own.document.rows] == ["CAT", "DOG"]
        await user.press("down", "down", "enter")
        await user.paste(" ~ 1 / key")
        await user.press("enter")
        assert "division by zero" in user.screen and user.own.document.rows[0]["loud"] == "CAT"


async def test_a_benchmark_is_picked_with_its_subset_and_a_local_file(fake):
    Path("pairs.jsonl").write_text('{"sentence_good": "The cat sat", "sentence_bad": "The sat"}')
    async with using(fake) as user:
        await user.press("f3", "ctrl+t")
        await user.press(*"blimp", "enter", *"wh_island", "enter")
        assert "hf:nyu-mll/blimp:wh_island:train" in user.screen
        await user.press("down", "enter")
        await user.send("pairs.jsonl")
        await user.until("✓ A. The cat sat")
        assert "Task: blimp:wh_island" in user.screen and user.own.document.draft.has_file


async def test_the_channel_is_switched_on_with_its_pattern(fake_raw, monkeypatch):
    without_a_model(monkeypatch)
    async with using(fake_raw) as user:
        await user.press("f3", "tab", "s", "end", "enter", "enter")
        task = user.own.document.task
        assert task.channel and task.example == "Sentiment: {label}\nReview: {text}"
