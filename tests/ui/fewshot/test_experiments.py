"""Experiments and tuning on the Few-shot screen."""

import json
from pathlib import Path

import pytest
from app_conditions import kill, without_a_model
from driving import using

from lmtui.eval.sweep import Sweep
from lmtui.util import paths
from lmtui.util.errors import LmtuiError

SMALL = {"shots": "0 2", "seeds": "1", "limit": "4"}


@pytest.fixture
def lab(fake):
    return lambda: using(fake, launch={"screen": "fewshot"})


async def run(user, **form):
    user.own.results.form.update(SMALL | form)
    await user.press("ctrl+r")
    await user.rest()


def checkpoints():
    return list(paths.experiments_dir().glob("*.jsonl"))


def notes():
    return list(paths.state_dir().glob("unfinished-experiment/*.json"))


async def test_a_finished_experiment_is_there_after_a_kill(lab, monkeypatch):
    async with lab() as user:
        await run(user)
        results, screen = user.own.results.experiment.results, user.screen.splitlines()[2:-2]
        assert [run.done for run in results.runs] == [4, 4]
        await kill(user, monkeypatch)
    without_a_model(monkeypatch)
    async with lab() as user:
        await user.press("f8")
        assert (
            user.own.results.experiment.results == results
            and user.screen.splitlines()[2:-2] == screen
        )
        assert not checkpoints() and not notes()


async def test_the_sweep_is_there_after_a_kill(lab, monkeypatch):
    without_a_model(monkeypatch)
    async with lab() as user:
        await user.press("ctrl+g", "enter", "ctrl+u", *"1 5", "enter", "escape")
        await kill(user, monkeypatch)
    async with lab() as user:
        assert user.own.results.form["shots"] == "1 5"


async def test_a_wrong_entry_of_the_sweep_is_asked_for_again(lab, monkeypatch):
    without_a_model(monkeypatch)
    async with lab() as user:
        await user.press("ctrl+g", "down", "enter", *" x", "enter")
        assert "seeds takes whole numbers" in user.screen and user.own.results.form["seeds"] == "3"


async def test_checkpoints_stay_until_the_results_are_on_disk(lab):
    paths.state_dir().mkdir(parents=True)
    (blocker := paths.state_dir() / "experiment").touch()
    async with lab() as user:
        await run(user)
        await user.until("not being saved")
        assert checkpoints() and notes()
        blocker.unlink()
        await user.until(lambda: not checkpoints() and not notes())


async def test_a_run_that_cannot_start_leaves_the_last_results(lab):
    async with lab() as user:
        await run(user)
        results = user.own.results.experiment.results
        await run(user, shots="500")
        assert user.app.context.message[1] == "bad"
        assert user.own.results.experiment.results is results and not notes()


async def test_an_interrupted_experiment_is_marked_and_offered_again(lab, monkeypatch):
    def add_once(sweep, part, add=Sweep.add):
        add(sweep, part)
        raise LmtuiError("The model's process ended.")

    async with lab() as user:
        with monkeypatch.context() as patch:
            patch.setattr(Sweep, "add", add_once)
            await run(user)
        assert "Unfinished: these figures cover 4 of 8 items." in user.screen
    async with lab() as user:
        await user.until("was interrupted")
        await user.press("enter")
        await user.rest()
        assert [run.done for run in user.own.results.runs] == [4, 4]


async def test_results_are_exported_and_the_app_asks_before_replacing_them(lab):
    async with lab() as user:
        await run(user)
        await user.press("alt+x", "enter")
        assert len(json.loads(Path("sentiment-results.json").read_text())["runs"]) == 2
        await user.press("alt+x", "enter")
        assert "Replace it" in user.screen


async def test_runs_of_two_files_with_one_name_are_told_apart(lab):
    for folder, word in (("v1", "Mood"), ("v2", "Verdict")):
        Path(folder).mkdir()
        Path(folder, "task.toml").write_text(
            f'example = "{{text}} {word}: {{label}}"\nanswer = "label"\n[labels]\n0 = "a"\n1 = "b"'
        )
    async with lab() as user:
        await run(user, shots="0", templates="v1/task.toml\nv2/task.toml")
        await user.press("enter")
        assert "v1/task" in user.screen and "v2/task" in user.screen


async def test_a_mistake_opens_in_write(lab):
    async with lab() as user:
        await run(user, shots="2")
        await user.press("enter")
        assert "Mistakes" in user.screen
        await user.press("enter")
        await user.until("Sentiment:")
        assert user.app.current_mode == "write"
