"""What is done with results on the Few-shot screen: the search, the history and reopening."""

import math
import re
from pathlib import Path

import pytest
from driving import using
from experiments import reviews, run_of
from msgspec import structs

import lmtui
from lmtui.tasks.building import preamble
from lmtui.ui.fewshot.runs import WorkbenchPrompt, _for_write
from lmtui.ui.views import FewShotView


@pytest.fixture
def lab(fake):
    return lambda: using(fake, launch={"screen": "fewshot"})


async def run(user, **form):
    user.own.results.form.update({"limit": "4"} | form)
    await user.press("ctrl+r")
    await user.rest()


async def test_the_curated_shots_are_run_and_a_sweeps_run_becomes_them(lab):
    async with lab() as user:
        own = user.own.document.task
        await run(user)
        (curated,) = user.own.results.runs
        assert curated.task_for(curated.items[0]).examples == own.examples
        await run(user, shots="0 2", seeds="1")
        await user.until("score the same")
        drawn = user.own.results.runs[1]
        await user.press("w", "down", "enter")
        assert user.own.view is FewShotView.WORKBENCH and user.own.results.form["shots"] == ""
        assert user.own.document.task.examples == [
            drawn.examples[place] for place in drawn.shot_rows
        ]
        await user.command("undo")
        assert user.own.document.task == own


async def test_one_key_searches_and_the_winner_opens(lab):
    async with lab() as user:
        user.own.search.form.update({"budget": "32", "shots": "1"})
        await user.press("alt+i")
        await user.rest()
        assert "unseen rows" in user.screen
        await user.press("enter")
        assert user.own.view is FewShotView.WORKBENCH
        assert user.own.document.task == user.own.search.last.found.task


async def test_history_reopens_compares_reruns_and_deletes(lab):
    async with lab() as user:
        await run(user)
        await run(user, limit="2")
        newer, older = (entry.id for entry in lmtui.list_results())
        assert "History: 2 experiments" in user.screen and "sentiment, with" in user.screen
        await user.press("tab", "down", "c", "enter")
        await user.until(f"{newer} and {older} score the same on 2 rows")
        await user.press("escape", "enter")
        await user.until(lambda: user.app.focused.id == "results")
        assert user.own.results.experiment.id == older
        await user.press("t", "enter")
        await user.rest()
        assert "toprule" in Path("sentiment-table.tex").read_text()
        await user.press("tab", "r")
        await user.rest()
        assert [entry.rows for entry in lmtui.list_results()] == [4, 2, 4]
        await user.press("tab", "d", "down", "enter")
        assert older not in user.screen and len(lmtui.list_results()) == 2


async def test_controlled_shots_are_run_and_arranged(lab):
    async with lab() as user:
        await run(user, limit="2", seeds="1", corrupt="50%", shot_rows="0 1; 2 3")
        assert {run.selection for run in user.own.results.runs} == {"rows 0 1", "rows 2 3"}
        user.own.results.layout_form.update({"columns": "variant", "metric": "ece"})
        await user.press("a", "ctrl+r")
        await user.until("Cells: ECE")
        await user.press("t", "enter")
        await user.rest()
        assert "selection & gold & 50\\% wrong" in Path("sentiment-table.tex").read_text()


async def test_enter_runs_an_empty_view_and_the_old_command_opens_the_history(lab):
    async with lab() as user:
        user.own.results.form.update({"limit": "2"})
        await user.press("f8", "enter")
        await user.rest()
        assert user.own.results.runs[0].done == 2
        await user.press("f2")
        await user.send("/fewshot-history")
        await user.until(lambda: getattr(user.app.focused, "id", "") == "history-table")


async def test_a_wrong_answer_gets_no_tick_and_all_bars_share_a_scale(lab):
    async with lab() as user:
        await user.rest()
        analysis, halves = user.own.workbench.analysis, [math.log(0.8), math.log(0.2)]
        best = structs.replace(analysis.top.candidates[0], p=0.8)
        top = structs.replace(analysis.top, candidates=[best])
        user.own.workbench.analysis = structs.replace(
            analysis, gold=1, logprobs=halves, calibrated=[0.8, 0.2], top=top
        )
        await user.resize(120, 40)
        assert "✗ negative" in user.screen and "✓" not in user.screen
        lengths = [len(each) for each in re.findall(r"80\.0% (█+)", user.screen)]
        assert len(lengths) == 3 and len(set(lengths)) == 1


async def test_results_show_their_cautions_and_the_engine_of_the_header(lab):
    async with lab() as user:
        rows = [{"text": "very bad", "label": "0"}, {"text": "very good", "label": "1"}]
        user.own.adopt(WorkbenchPrompt(reviews(rows), None, None, "A task"))
        await run(user)
        await user.until("In 2 of 2 test rows the gold answer is in the query")
        assert user.own.results.runs[0].model.engine == "llama.cpp Q8_0"
        assert "Q8_0" in user.screen.splitlines()[0]


def test_fields_of_several_lines_reach_write_as_the_same_prompt():
    task = lmtui.Task(example="A: {a}\nB: {b}\nC: {c}.", answer="c")
    row = {"a": "one", "b": "two\n{lines}", "c": "yes"}
    run = run_of([0], template=task)
    run.shot_rows, run.examples = [0], {0: row}
    template, text = _for_write(run, structs.replace(run.items[0], row=row))
    asked = preamble(template, template.examples) + template.query(template.row_from(text))
    assert asked == preamble(task, [row]) + task.query(row)
