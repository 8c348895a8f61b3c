"""Has release 0.1.0 (commit 4204046) write the files in `written/`. They never change.

With RELEASE as a checkout of that commit, in an empty folder:

    PYTHONPATH=RELEASE:RELEASE/tests python tests/released/write.py
"""

import asyncio
import os
import shutil
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from click.testing import CliRunner
from msgspec import structs
from support import CAT, GPT2

import lmtui
from lmtui import paths
from lmtui.cli.main import lmtui as root

WRITTEN = Path(__file__).with_name("written")


def write_task():
    task = lmtui.load_task("sentiment")
    shutil.copy(task.test, "reviews.csv")
    task = structs.replace(task, test="reviews.csv", train="reviews.csv", separator="\n---\n")
    save_task = import_module("lmtui.fewshot.task_file").save_task
    save_task(task.with_examples(task.examples[:2]), Path("task.toml"))
    keep("task.toml", "reviews.csv")


def write_config():
    save = import_module("lmtui.config").save_to_config
    keymap = import_module("lmtui.ui.keymap")
    values = {"model": GPT2, "backend": "llama", "quant": "F16", "device": "cpu"}
    values |= {"dtype": "float32", "threads": 2, "context": 512, "url": "http://localhost:8080"}
    values |= {"preset": "steady", "theme": "mine", "link": "ssh", "ascii": True}
    for key, value in (values | {"idle_minutes": 2.5}).items():
        save(key, value)
    steady = lmtui.Settings(temperature=0.5, min_p=0.1, dry_multiplier=0.8, order="llama.cpp")
    import_module("lmtui.decoding.presets").save_preset("steady", steady)
    actions = {each.name for name in keymap.SCREENS for each in keymap.actions_of(name, {})}
    for number, name in enumerate(sorted(actions)):
        save(name, chr(ord("ぁ") + number), table="keys")  # there are more actions than F keys
    keymap.check_keymap(import_module("lmtui.config").read_config().keys)
    shutil.move(paths.config_file(), WRITTEN / "config.toml")
    shutil.copy(Path(lmtui.__file__).parents[1] / "themes/lantern.toml", WRITTEN / "theme.toml")


async def write_session():
    records = import_module("lmtui.sessions.records")
    settings = lmtui.Settings(temperature=0.0, max_tokens=3, top_k=5, stop=("END",), bias={13: -2})
    asking = import_module("lmtui.fewshot.prompts").Question(text="", system="A story.")
    async with import_module("driving").using(settings=settings, asking=asking) as user:
        session = user.own.session
        await user.send(CAT)
        await user.rest()
        first = session.head
        for candidate in "23":
            await user.press("up", "left", candidate)
            await user.rest()
            await user.press("escape")
            session.record(records.Name(session.head, f"café {candidate}"))
        session.delete(session.head)
        session.move_to(first)
        await user.press("up", *["left"] * 4)
        await user.rest()
        session.record(records.Title("Where the cat sat"))
    shutil.copy(user.own.journal.path, WRITTEN / "session.jsonl")
    for name in ("json", "csv", "txt"):
        run("export", "-o", WRITTEN / f"export.{name}")


def write_experiments():
    """Two runs, of which only the first is finished."""
    pending = import_module("lmtui.fewshot.pending")
    task = structs.replace(lmtui.load_task("task.toml"), train="reviews.csv", test="reviews.csv")
    sweep = {"shots": (1, 2), "limit": 3}

    def interrupt(progress):
        if progress.unit == "items":
            raise KeyboardInterrupt

    for backend in ("torch", "llama"):
        options = lmtui.ModelOptions(model=GPT2, backend=backend, quant="F16", context=1024)
        with suppress(KeyboardInterrupt):
            lmtui.evaluate(task, [options], report=interrupt, **sweep)
    design = lmtui.Design(task=task, **sweep)
    pending.note(pending.Pending(design, [options]))
    shutil.copytree(paths.experiments_dir(), WRITTEN / "experiments", dirs_exist_ok=True)
    results = lmtui.evaluate(task, [options], **sweep)
    save_results = import_module("lmtui.fewshot.export").save_results
    for name in ("results.json", "results.csv"):
        save_results(design, results, WRITTEN / name)


def write_measures():
    Path("short.txt").write_text("Cats sit.")
    for suffix in ("json", "csv"):
        for command in ("score", "compare"):
            run(command, "short.txt", "-m", GPT2, "-qF16", "-o", WRITTEN / f"{command}.{suffix}")


def run(*arguments):
    result = CliRunner().invoke(root, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def keep(*names):
    for name in names:
        shutil.copy(name, WRITTEN)


if __name__ == "__main__":
    for kind in ("CONFIG", "DATA", "STATE"):
        os.environ[f"XDG_{kind}_HOME"] = str(Path.cwd() / kind.lower())
    write_task()
    write_config()
    asyncio.run(write_session())
    write_experiments()
    write_measures()
