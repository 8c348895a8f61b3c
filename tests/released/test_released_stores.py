"""A data folder that commit 2dfc39c filled opens whole, and its stopped work goes on."""

import json
import shutil
from pathlib import Path

import pytest
from app_conditions import without_a_model
from driving import using
from msgspec import structs
from support import DISTIL

import lmtui
from lmtui.eval.experiment import Experiment
from lmtui.interpret.steering.library import vectors_of
from lmtui.sessions.journal import read_session
from lmtui.sessions.store import find_session
from lmtui.training import kept_preferences
from lmtui.ui.state import StateStore
from lmtui.ui.unfinished import unfinished_experiment
from lmtui.util import paths, upgrades

STORED = Path(__file__).with_name("stored")
RECIPE = {"layers": 1, "heads": 1, "width": 8, "context": 64, "steps": 8}


@pytest.fixture(autouse=True)
def stored(home, tmp_path, monkeypatch):
    """The user's own files are where they were. The package that the files name is gone."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for file in tmp_path.rglob("*.json*"):
        if "base" not in file.parts:
            file.write_bytes(file.read_bytes().replace(b"/tmp/release/home", bytes(tmp_path)))
    monkeypatch.chdir(tmp_path / "work")


def logged(task):
    files = paths.experiments_dir().glob("*.jsonl")
    parts = (json.loads(file.read_text().split("\n")[1]) for file in files)
    return next(part for part in parts if part["template"]["name"] == task)


def test_the_session_keeps_its_vector_and_its_deleted_branch(cli):
    session = read_session(find_session())
    (vector,) = session.last_intervention().steering
    assert session.deleted == [1] and session.nodes[1].text == "My secret is"
    assert vectors_of(DISTIL) == {"mood": Path(vector.path)}
    assert type(vector).of(vector.path).digest == vector.digest
    assert "secret" not in cli("export", "--json").out


def test_preferences_are_kept_when_one_is_added():
    chat, text = kept_preferences.read(folder := paths.preferences_dir())
    assert (chat.question, chat.chosen, text.rejected) == ("A café?", "Yes.", " ran") and text.raw
    kept_preferences.add(folder, new := structs.replace(text, prompt="A dog"))
    assert kept_preferences.read(folder) == [chat, text, new]


def test_a_deleted_session_leaves_the_history(cli):
    assert cli("sessions", "--delete", "last").status == 0
    left = "".join(file.read_text() for file in paths.state_dir().rglob("*.json"))
    assert "secret" not in left and "/steer mood.gguf" in left


def test_kept_experiments_open_with_the_rows_that_their_limit_meant():
    opened = [lmtui.open_results(entry.id) for entry in lmtui.list_results()]
    limits = sorted((each.design.first or 0, each.design.limit) for each in opened)
    assert limits == [(0, None), (2, None), (3, None)]
    assert opened[0].design.task.test == lmtui.load_task("sentiment").test


@pytest.mark.slow
def test_a_saved_pytorch_experiment_reruns_on_the_same_rows():
    (old,) = json.loads(Path("saved.json").read_text())["runs"]
    (new,) = lmtui.rerun("saved.json").runs
    assert [item.row for item in new.items] == [item["row"] for item in old["items"]]
    for item, was in zip(new.items, old["items"], strict=True):
        assert item.logprobs == pytest.approx(was["logprobs"], abs=1e-3)


@pytest.mark.parametrize("name", ["pets", "free"])
def test_a_stopped_experiment_goes_on(name):
    task = structs.replace(lmtui.load_task(f"{name}.toml"), test="pets.csv")
    model = lmtui.load(DISTIL, backend="llama", quant="F16")
    part = logged(name)
    first, second = model.evaluate(task, shots=(1, 2), first=3, max_tokens=2).runs
    assert first.seconds == part["seconds"] and second.done == 3


async def test_every_screen_has_its_work(monkeypatch):
    without_a_model(monkeypatch)
    async with using(DISTIL) as user:
        await user.until(lambda: user.app.base.field.text == "a draft")
        await user.press("up")
        assert user.app.base.field.text == "The cat sat on the"
        lab = await user.app.go_to("fewshot")
        await user.until("was interrupted")
        await user.press("escape")
        assert lab.document.off and lab.document.draft.source == str(
            paths.built_in_dir() / "sentiment.toml"
        )
        assert (
            lab.document.rows
            and len(lab.results.runs[0].items) == 2
            and lab.results.form["shots"] == "0 2"
        )
        assert lab.search.last.found.task.test == lab.document.task.test
        compare = await user.app.go_to("compare")
        await user.settle()
        assert compare.measured.text == "The cat sat down." and compare.measured.score.tokens
        train = await user.app.go_to("train")
        await user.settle()
        assert train.pretraining.last.validation and train.tuning.last.steps
        assert not list(paths.state_dir().rglob("*.unreadable"))


def test_the_apps_stopped_experiment_goes_on(monkeypatch):
    monkeypatch.setattr(upgrades, "__file__", "/tmp/release/lmtui/upgrades.py")  # as if in place
    stopped = unfinished_experiment(StateStore(paths.state_dir(), pytest.fail)).value
    model = lmtui.load(**structs.asdict(stopped.models[0]))
    part = next(Experiment(stopped.design).run(model.runner))
    assert part.seconds == logged("sentiment")["seconds"]


@pytest.mark.slow
def test_stopped_training_goes_on(monkeypatch):
    story, steps = Path("story.txt").read_text(), []

    def report(progress):
        if progress.unit == "steps":
            steps.append(progress.done)

    lmtui.pretrain(story, "pretraining", report=report, **RECIPE)
    revision = json.loads(Path("tuning/tuning.json").read_text())["revision"]
    # A folder's revision follows its files' paths and times, which a checkout does not keep.
    monkeypatch.setattr("lmtui.models.source.fingerprint", lambda files: revision)
    lmtui.tune("./base", lmtui.Plan(output="tuning", text=story, steps=4, batch=1), report=report)
    assert steps == [5, 6, 7, 3]
    assert not list(Path().glob("*/resume.state"))
