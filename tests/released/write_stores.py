"""Has commit 2dfc39c write the files in `stored/`: a user's data folder, and their own files.

They never change. The paths in them lie under /tmp/release, which must be a copy of that commit:

    PYTHONPATH=/tmp/release:/tmp/release/tests python -P tests/released/write_stores.py
"""

import asyncio  # noqa: I001 (these are the release's modules)
import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import driving
from click.testing import CliRunner
from driving import using
from msgspec import structs
from support import DISTIL

import lmtui
from lmtui import paths
from lmtui.cli.main import lmtui as root
from lmtui.fewshot.sweep import Sweep
from lmtui.tuning import kept_preferences
from lmtui.tuning.plan import Outcome, Step
from lmtui.tuning.preferences import Preference

F16 = driving.ModelOptions = partial(lmtui.ModelOptions, quant="F16")
HOME = Path("/tmp/release/home")
STORED = Path(__file__).resolve().with_name("stored")
STORY = "the cat sat. a dog ran. my café is open.\nwe sing. " * 60
RECIPE = {"layers": 1, "heads": 1, "width": 8, "context": 64, "steps": 4}
TASK = 'example = "{sound}: {pet}"\nanswer = "pet"\ntest = "pets.csv"\n'
LABELS = '[labels]\ncat = "cat"\ndog = "dog"\n'
ROWS = "sound,pet\npurr,cat\nhiss,cat\nmew,cat\nwoof,dog\nbark,dog\ngrowl,dog\n"


def run(*arguments):
    result = CliRunner().invoke(root, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def stop_at(unit, done):
    def report(progress):
        if progress.unit == unit and progress.done >= done:
            raise KeyboardInterrupt

    return report


def write_experiments():
    Path("pets.toml").write_text(TASK + LABELS)
    Path("free.toml").write_text(TASK)
    Path("pets.csv").write_text(ROWS)
    run("eval", "pets.toml", "-m", DISTIL, "-btorch", "--shots=1", "--limit=3", "-o", "saved.json")
    run("results", "table", "-o", "table.md")
    options = [lmtui.ModelOptions(model=DISTIL, backend="llama", quant="F16")]
    rows = [{"sound": "purr", "pet": "cat"}, {"sound": "woof", "pet": "dog"}]
    lmtui.evaluate(structs.replace(lmtui.load_task("pets.toml"), test=rows), options, shots=0)
    for name in ("pets.toml", "free.toml"):
        task = structs.replace(lmtui.load_task(name), test="pets.csv")
        with suppress(KeyboardInterrupt):
            sweep = {"shots": (1, 2), "limit": 3, "max_tokens": 2}
            lmtui.evaluate(task, options, report=stop_at("items", 1), **sweep)


async def write_in_the_app():
    pairs = [("I love it", "I hate it"), ("Good", "Bad")]
    lmtui.vector(pairs, "mood.gguf", F16(model=DISTIL, backend="llama"), layers=[3])
    settings = lmtui.Settings(temperature=0.8, seed=1, max_tokens=2)
    async with using(DISTIL, settings=settings) as user:
        await user.ask("My secret is")
        user.own.session.delete(user.own.session.nodes[1].id)
        await user.ask("/steer mood.gguf")
        await user.ask("The cat sat on the")
        await user.press("tab", "2")
        await user.rest()
        await user.press("escape", *"a draft", "f3")
        await user.rest()
        await user.press("tab", "down", "down", "down", "space")
        await user.rest()
        user.own.form.update({"shots": "1", "seeds": "1", "limit": "2"})
        user.app.shared.applied.set(type(user.app.shared.applied.intervention)())
        user.own.view = type(user.own.view)("Results")
        await user.press("ctrl+r")
        await user.rest()

        def add_once(sweep, part, add=Sweep.add):
            add(sweep, part)
            raise lmtui.LmtuiError("Stopped.")

        user.own.form.update({"shots": "0 2"})
        with patch.object(Sweep, "add", add_once):
            await user.press("ctrl+r")
            await user.rest()
        print(user.screen)
    run("export", "-o", "export.md")


async def write_on_the_other_screens():
    async def tune(job):
        for event in (Outcome("zero-shot", 0.5), Step(1, 2.0)):
            yield event
        raise lmtui.LmtuiError("Stopped.")

    async with using(DISTIL, launch={"screen": "fewshot"}) as user:
        user.own.searcher.form.update({"budget": "40", "limit": "8", "shots": "1"})
        await user.own.searcher.optimize()
        await user.rest()
        print(user.screen)
        compare = await user.app.go_to("compare")
        compare._chosen = [F16(model=DISTIL, backend="llama")] * 2
        for view in ("Score", "A/B score"):
            compare.view = type(compare.view)(view)
            await user.send("The cat sat down.")
            await user.rest()
        print(user.screen)
        train = await user.app.go_to("train")
        train.pretrainer.form.update({key: str(value) for key, value in RECIPE.items()})
        await user.press("ctrl+r")
        await user.send("small")
        await user.rest()
        print(user.screen)
        user.app.shared.run_standalone = tune
        await user.press("f8", "ctrl+r", "enter", "enter", "enter")
        await user.rest()
        print(user.screen)
    shutil.rmtree("small")


def write_preferences():
    chat = (lmtui.Message("system", "Be brief."), lmtui.Message("user", "A café?"))
    for pair in (Preference(chat, "Yes.", "No."), Preference("The cat", " sat", " ran", raw=True)):
        kept_preferences.add(paths.preferences_dir(), pair)


def write_pretraining():
    with suppress(KeyboardInterrupt):
        lmtui.pretrain(STORY, "pretraining", report=stop_at("steps", 6), **RECIPE | {"steps": 8})


def write_training():
    lmtui.pretrain(STORY, "base", **RECIPE)
    shutil.rmtree("base/checkpoints")
    write_pretraining()
    with suppress(KeyboardInterrupt):
        plan = lmtui.Plan(output="tuning", text=STORY, steps=4, batch=1)
        lmtui.tune("./base", plan, report=stop_at("steps", 3))
    Path("story.txt").write_text(STORY)


if __name__ == "__main__":
    shutil.rmtree(HOME, ignore_errors=True)
    (HOME / "work").mkdir(parents=True)
    os.chdir(HOME / "work")
    for kind in ("CONFIG", "DATA", "STATE"):
        os.environ[f"XDG_{kind}_HOME"] = str(HOME / kind.lower())
    write_preferences()
    write_training()
    write_experiments()
    asyncio.run(write_on_the_other_screens())
    asyncio.run(write_in_the_app())
    for name in ("data", "work"):
        shutil.copytree(HOME / name, STORED / name)
