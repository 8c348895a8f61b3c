"""Files that release 0.1.0 wrote open whole."""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest
from msgspec import structs
from support import GPT2

import lmtui
from lmtui.comparison.export import save_analysis
from lmtui.decoding.presets import presets
from lmtui.eval.export import save_results
from lmtui.sessions.journal import read_session
from lmtui.ui.keymap import actions_of, check_keymap
from lmtui.ui.state import StateStore
from lmtui.ui.themes import load_theme
from lmtui.ui.unfinished import unfinished_experiment
from lmtui.ui.views import SCREENS
from lmtui.util import paths
from lmtui.util.config import read_config

WRITTEN = Path(__file__).with_name("written")


def released(name):
    return json.loads((WRITTEN / name).read_text("utf-8"))


def install(name, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(WRITTEN / name, path)


def like(new, old):
    """`new` without the fields that were added since `old`, at any depth."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: like(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(like, new, old))
    return new


def assert_has_all_of(name, path):
    """A new file has each of the old one's fields or columns, in any order."""
    if name.endswith(".json"):
        old, new = released(name), json.loads(Path(path).read_text("utf-8"))
        for points in old["summary"].values() if name == "results.json" else ():
            for point in points:  # rows that all agreed were given no error
                point["item_error"] = point["item_error"] or 1 / (point["items"] + 1)
        old.pop("warnings", None)  # sentences for people
        if name == "results.json":
            old["design"]["limit"] = None  # it is now called first
        if name == "export.json":
            old = without_the_deleted_branch(old)
        assert like(new, old) == old
        return
    old, new = (
        list(csv.DictReader(file.read_text("utf-8-sig").splitlines(keepends=True)))
        for file in (WRITTEN / name, Path(path))
    )
    assert like(new, old) == old


def without_the_deleted_branch(export):
    nodes = [node for node in export["nodes"] if node["id"] < 14]
    return export | {"deleted": [], "names": {"12": "café 2"}, "nodes": nodes}


def released_design():
    return lmtui.open_results(WRITTEN / "results.json").design


def test_a_session_keeps_its_branches_names_and_settings():
    session = read_session(WRITTEN / "session.jsonl")
    assert (session.title, session.head, session.deleted) == ("Where the cat sat", 10, [14])
    assert [session.nodes[each].text for each in session.children(8)] == [",", " of", " and"]
    assert session.names == {12: "café 2", 14: "café 3"}
    assert session.nodes[1].system == "A story."
    assert session.nodes[3].prediction.vocabulary == 50257
    assert session.last_settings() == lmtui.Settings(
        temperature=0.0, top_k=5, seed=67609, max_tokens=3, stop=("END",), bias={13: -2}
    )


@pytest.mark.parametrize("name", ["export.json", "export.csv"])
def test_a_session_exports_as_it_did(cli, name):
    assert cli("export", WRITTEN / "session.jsonl", "-o", name).status == 0
    assert_has_all_of(name, name)


def test_a_session_is_listed_and_added_to(cli):
    path = install("session.jsonl", paths.sessions_dir() / "old.jsonl")
    (listed,) = cli("sessions", "--rename", "old", "Renamed", "--json").json["sessions"]
    assert (listed["title"], listed["model"], listed["problem"]) == ("Renamed", "gpt2", None)
    assert path.read_bytes().startswith((WRITTEN / "session.jsonl").read_bytes())


def test_a_task_keeps_every_key():
    task, design = lmtui.load_task(WRITTEN / "task.toml"), released_design()
    data = str((WRITTEN / "reviews.csv").resolve())
    assert task == structs.replace(design.task, train=data, test=data)
    assert (task.separator, len(task.examples)) == ("\n---\n", 2)


def test_a_config_keeps_every_value_and_preset():
    table = tomllib.loads(install("config.toml", paths.config_file()).read_text("utf-8"))
    assert like(structs.asdict(read_config()), table) == table
    assert presets()["steady"] == lmtui.Settings(**table["presets"]["steady"])


def test_every_action_name_still_takes_its_key():
    install("config.toml", paths.config_file())
    chosen = read_config().keys
    check_keymap(chosen)
    bound = {key for name in SCREENS for a in actions_of(name, chosen) for key in a.keys.split()}
    assert {name for name, key in chosen.items() if key not in bound} == set()


def test_a_theme_keeps_every_colour():
    table = tomllib.loads(install("theme.toml", paths.themes_dir() / "mine.toml").read_text())
    assert like(json.loads(msgspec.json.encode(load_theme("mine"))), table) == table


@pytest.mark.parametrize("name", ["results.json", "results.csv"])
def test_results_decode_and_are_saved_with_all_their_fields(name):
    results = msgspec.json.decode((WRITTEN / "results.json").read_bytes(), type=lmtui.Results)
    save_results(released_design(), results, Path(name))
    assert_has_all_of(name, name)


@pytest.mark.parametrize("suffix", ["json", "csv"])
@pytest.mark.parametrize(("name", "kind"), [("score", "Score"), ("compare", "Comparison")])
def test_measures_decode_and_are_saved_with_all_their_fields(name, kind, suffix):
    data = (WRITTEN / f"{name}.json").read_bytes()
    save_analysis(msgspec.json.decode(data, type=getattr(lmtui, kind)), Path(f"new.{suffix}"))
    assert_has_all_of(f"{name}.{suffix}", f"new.{suffix}")


def test_the_apps_interrupted_experiment_is_found():
    shutil.copytree(WRITTEN / "experiments", paths.experiments_dir())
    interrupted = unfinished_experiment(StateStore(paths.state_dir(), pytest.fail)).value
    assert interrupted.design == released_design()
    assert (interrupted.design.first, interrupted.design.limit) == (3, None)
    options = lmtui.ModelOptions(model=GPT2, backend="llama", quant="F16", context=1024)
    assert interrupted.models == [options]


@pytest.mark.slow
def test_an_unfinished_experiment_resumes_without_scoring_its_first_run_again(gpt2):
    shutil.copytree(WRITTEN / "experiments", paths.experiments_dir())
    shutil.copy(WRITTEN / "reviews.csv", ".")
    logs = (json.loads(file.read_text()) for file in paths.experiments_dir().glob("*.jsonl"))
    (logged,) = (run for run in logs if run["model"]["backend"] == gpt2.info.backend)
    first, second = gpt2.evaluate(released_design().task, shots=(1, 2), first=3).runs
    assert first.seconds == logged["seconds"]  # a second scoring would take another time
    assert [item.logprobs for item in first.items] == [item["logprobs"] for item in logged["items"]]
    finished = released("results.json")["runs"][1]["items"]
    for item, old in zip(second.items, finished, strict=True):
        assert item.logprobs == pytest.approx(old["logprobs"], abs=0.05)
    (left,) = paths.experiments_dir().glob("*.jsonl")  # the other backend's progress
    assert json.loads(left.read_text())["model"]["backend"] != gpt2.info.backend
