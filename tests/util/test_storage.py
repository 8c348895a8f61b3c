"""Storing files whole and privately, deleting them, and what a file for sharing holds."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from driving import using
from msgspec import structs

import lmtui
from lmtui.eval.experiment import Experiment
from lmtui.interpret.steering import library
from lmtui.tasks import memory_rows
from lmtui.training import kept_preferences
from lmtui.training.preferences import Preference, read_preferences
from lmtui.util import paths, storage
from lmtui.util.config import read_config, save_to_config

SESSION = (Path(__file__).parents[1] / "released") / "written" / "session.jsonl"
TASK = 'example = "{sound}: {pet}"\nanswer = "pet"\ntest = "pets.csv"\n'
LABELS = '[labels]\ncat = "cat"\ndog = "dog"\n'
ROWS = [{"sound": "a private purr", "pet": "cat"}, {"sound": "woof", "pet": "dog"}]


@pytest.fixture
def model(loaded, fake_raw):
    return loaded(str(fake_raw), "llama")


def stored():
    files = (each for each in paths.state_dir().parent.rglob("*") if each.is_file())
    return b"".join(each.read_bytes() for each in files)


def pets(folder):
    folder.mkdir(exist_ok=True)
    (folder / "pets.toml").write_text(TASK + LABELS)
    (folder / "pets.csv").write_text("sound,pet\npurr,cat\nwoof,dog\n")
    return folder / "pets.toml"


@contextmanager
def files_of_at_most(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) is signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("name", ["thesis.md", "notes.txt", "page.html"])
def test_an_export_replaces_only_an_export_that_nobody_edited(cli, name):
    Path(name).write_text("# My thesis\n")
    refused = cli("export", SESSION, "-o", name)
    assert refused.status == 2 and Path(name).read_text() == "# My thesis\n"
    Path(name).unlink()
    assert [cli("export", SESSION, "-o", name).status for _ in range(2)] == [0, 0]
    Path(name).write_text(edited := Path(name).read_text() + "My remarks.\n")
    assert cli("export", SESSION, "-o", name).status == 2 and Path(name).read_text() == edited


def test_a_failed_write_leaves_the_earlier_figure(model, cli):
    model.evaluate("sentiment", shots=1, limit=2)
    assert cli("results", "figure", "-o", "curve.svg").status == 0
    earlier = Path("curve.svg").read_bytes()
    with files_of_at_most(2_000):
        failed = cli("results", "figure", "-o", "curve.svg")
    assert failed.status == 2 and "curve.svg" in failed.err
    assert Path("curve.svg").read_bytes() == earlier and not list(Path().glob(".*partial"))


async def test_all_that_is_stored_is_private_under_any_umask(fake):
    usual = os.umask(0)
    try:
        async with using(fake) as user:
            await user.ask("Hello")
        kept_preferences.add(paths.preferences_dir(), Preference("a", "b", "c"))
        library.store("model", "mood", b"GGUF")
        save_to_config("theme", "light")
    finally:
        os.umask(usual)
    made = [each for name in ("data", "config") for each in Path(name).rglob("*")]
    assert len(made) > 10 and [each for each in made if each.stat().st_mode & 0o077] == []


def test_a_command_closes_a_data_folder_that_was_open(cli):
    (folder := paths.state_dir().parent).mkdir(parents=True)
    folder.chmod(0o755)
    assert cli("sessions").status == 0 and folder.stat().st_mode & 0o777 == 0o700


def test_preferences_and_settings_that_are_saved_at_once_are_all_kept():
    def save(number):
        kept_preferences.add(paths.preferences_dir(), Preference(f"{number}", "yes", "no"))
        save_to_config(f"p{number}", {"top_k": number}, "presets")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(16)))
    assert len(kept_preferences.read(paths.preferences_dir())) == 16
    assert len(read_config().presets) == 16


async def test_a_torn_preference_blocks_no_other(fake_raw):
    kept_preferences.add(folder := paths.preferences_dir(), Preference("a", "b", "c"))
    with (folder / "text.jsonl").open("ab") as file:
        file.write(torn := '{"prompt":"café'.encode()[:-1])
    async with using(fake_raw) as user:
        await user.ask("The cat sat on the")
        await user.ask(f"/versus ban {user.branch.answer.tokens[0].token}")
        await user.press("tab", "p")
        assert "Preferred" in user.message
    assert [each.prompt for each in read_preferences(folder / "text.jsonl")] == [
        "a",
        "The cat sat on the",
    ]
    assert (folder / "text.unreadable").read_bytes() == torn + b"\n"


async def test_no_export_holds_a_deleted_branch_or_the_models_path(fake, cli):
    async with using(fake) as user:
        user.own.setup.chosen = user.own.setup.chosen.replace(stop=("zebra",))
        await user.ask("zebra")
        user.own.session.delete(1)
        user.own.setup.chosen = user.own.setup.chosen.replace(stop=())
        await user.ask("Hello")
    for kind in ("json", "html", "markdown", "csv", "text"):
        text = cli("export", "-f", kind).out
        assert "asleep" in text or kind in ("html", "csv")
        assert "zebra" not in text and str(fake.parent) not in text
    export = json.loads(cli("export", "-f", "json").out)
    assert export["title"] == "Hello" and export["nodes"][0]["text"] == "Hello"
    assert {node.get("settings") for node in export["nodes"]} == {None, 0}


@pytest.mark.slow
def test_saved_results_hold_no_whole_path_and_rerun_where_they_are_moved(cli, fake_raw, tmp_path):
    task = pets(Path("here"))
    shutil.copytree(fake_raw, "here/model")
    model = ("-m", tmp_path / "here/model", "-b", "torch")
    for name in ("saved.csv", "saved.json"):
        was = cli("eval", task.absolute(), *model, "-o", f"here/{name}", "--json").json
        assert str(tmp_path) not in Path("here", name).read_text()
    Path("here").rename("there")
    again = cli("results", "rerun", "there/saved.json", "--json").json
    assert again["runs"][0]["items"] == was["runs"][0]["items"]


def test_results_of_a_built_in_task_do_not_name_the_package(cli, fake_raw):
    model = ("-m", fake_raw, "-b", "llama")
    assert cli("eval", "sentiment", *model, "--limit=2", "-o", "saved.json").status == 0
    package = str(Path(lmtui.__file__).parent)
    assert package not in Path("saved.json").read_text() and package.encode() not in stored()
    assert lmtui.open_results("saved.json").design.task == lmtui.load_task("sentiment")


def test_results_of_a_newer_format_are_refused(cli, model):
    model.evaluate("sentiment", limit=2).save("saved.json")
    document = json.loads(Path("saved.json").read_text())
    document["lmtui"]["version"] += 1
    Path("saved.json").write_text(json.dumps(document))
    assert "Update lmtui" in cli("results", "show", "saved.json").err


def test_a_deleted_experiment_takes_its_rows_along(model):
    task = structs.replace(lmtui.load_task(pets(Path())), test=ROWS)
    first, second = (model.evaluate(task, shots=0).id for _ in range(2))
    lmtui.delete_results(first)
    assert len(lmtui.rerun(second).runs[0].items) == 2
    lmtui.delete_results("last")
    assert Path(task.test) in memory_rows.IN_USE
    command = [sys.executable, "-m", "lmtui", "results", "delete", second]
    subprocess.run(command, check=True, capture_output=True)
    assert b"private" not in stored()


async def test_a_deleted_experiment_leaves_the_apps_state(fake, cli):
    async with using(fake, launch={"screen": "fewshot"}) as user:
        user.own.results.form.update({"shots": "0", "seeds": "1", "limit": "2"})
        await user.press("ctrl+r")
        await user.rest()
    assert b"logprobs" in stored()
    assert cli("results", "delete", "last").status == 0
    assert b"logprobs" not in stored()


def test_finishing_keeps_the_progress_of_another_run(model, loaded, fake):
    design = lmtui.Design(task="sentiment", shots=(0, 1), limit=2)

    def progress():
        return len(list(paths.experiments_dir().glob("*.jsonl")))

    running = Experiment(design).run(model.runner)
    next(running)
    model.evaluate("sentiment", shots=(0, 1), limit=2)
    assert progress() == 1
    running.close()
    loaded(str(fake), "llama").evaluate("sentiment", shots=(0, 1), limit=2)
    assert progress() == 1
    model.evaluate("sentiment", shots=(0, 1), limit=2)
    assert list(paths.experiments_dir().iterdir()) == []


def test_a_folder_that_fails_to_be_written_does_not_appear():
    with suppress(KeyboardInterrupt), storage.replacing_folder(Path("out")) as partial:
        (partial / "half").touch()
        raise KeyboardInterrupt
    assert list(Path().iterdir()) == []
