"""The other screens, and the look of all four. UPDATE_SNAPSHOTS=1 takes the snapshots anew."""

import os
import random
import re
from pathlib import Path

import pytest
from driving import using
from support import CAT

from lmtui import load_task
from lmtui.analysis.results import sample_text
from lmtui.ui.keymap import SCREENS, actions_of
from lmtui.ui.tour import STOPS


def assert_looks_the_same(user, name):
    """Other tests check the figures, whose last digits differ between processors."""
    lines = re.sub(r"\d", "9", user.screen).splitlines()
    picture = "\n".join([*lines[:-2], "(status)", lines[-1], ""])
    path = Path(__file__).with_name("snapshots") / "{}-{}x{}.txt".format(name, *user.app.size)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(picture)
    assert picture == path.read_text()


async def test_snapshots():
    async with using(backend="torch") as user:
        await user.send(CAT)
        await user.rest()
        for key, screen in enumerate(SCREENS, 2):
            await user.press(f"f{key}")
            for view in user.own.VIEWS if screen == "inspect" else [""]:
                if view:
                    user.own.open_view(view)
                await user.rest()
                for size in ((120, 40), (80, 24)):
                    await user.pilot.resize_terminal(*size)
                    await user.rest()
                    assert_looks_the_same(user, view.lower() or screen)


async def test_the_workbench_and_an_experiment():
    async with using() as user:
        await user.press("f3")
        await user.until("calibrated")
        lab, before = user.own, user.own.reading.logprobs
        await user.press("tab", "down", "down", "down", "space", "down", "l", "]")
        await user.until(lambda: lab.reading.logprobs != before)
        assert len(lab.task.examples) == 7 and lab.whole.examples[2]["label"] == "0"
        await user.press("ctrl+e")
        await user.send("mine.toml")
        assert load_task("mine.toml").examples == lab.task.examples
        lab.sweep |= {"shots": "0 2", "seeds": "1", "limit": "8"}
        await user.press("ctrl+r")
        await user.rest()
        assert "majority" in user.screen and "by prompt" in user.screen
        await user.press("m", "ctrl+e")
        await user.send("results.csv")
        assert len(Path("results.csv").read_text().split("gpt2")) == 17
        await user.press("m", "m", "enter")
        await user.press("enter")
        await user.until("Mistakes")
        await user.press("enter")
        await user.until("Next token")
        assert "Sentiment:" in user.screen


async def test_a_screen_that_is_left_gives_up_the_model():
    async with using(launch={"screen": "fewshot"}) as user:
        lab = user.own
        await user.until("calibrated")
        await user.press("f2")
        assert not lab.probing.is_running and len(lab.reading.orders) < 8


async def test_an_interrupted_experiment_is_offered_again():
    async with using(launch={"screen": "fewshot"}) as user:
        user.own.sweep |= {"shots": "0 1", "seeds": "2"}
        await user.press("ctrl+r")
        await user.until(lambda: user.own.done)
    async with using(launch={"screen": "fewshot"}) as user:
        await user.until("was interrupted")
        await user.press("enter")
        await user.until(lambda: user.own.done == 160)


async def test_compare_views_and_tuning(tiny):
    async with using(tiny, launch={"screen": "compare"}) as user:
        await user.send(
            "The ferry leaves the island at six, and anyone who misses it waits until noon."
        )
        await user.until("perplexity")
        for wanted in ("repeated 4-grams", "mean KL", "B: tiny", "Q4_0"):
            await user.press("f8", "ctrl+r")
            await user.rest()
            assert wanted in user.screen
        await user.press("tab", "end", "enter")
        await user.until("Now on")
        assert user.app.shared.engine.info.precision == "Q4_0"
        await user.press("f3", "f7", "ctrl+r", "enter")
        await user.send("2")
        await user.send("tuned")
        await user.until("fine-tuned  ")
        await user.rest()
        Path("story.txt").write_text(sample_text())
        await user.press("ctrl+r", "down", "down", "enter")
        for answer in ("story.txt", "1", "tuned-on-text"):
            await user.send(answer)
        await user.until("perplexity")


async def test_the_tour_and_attention_from_write():
    async with using() as user:
        await user.press("f5", "f8")
        await user.until("only PyTorch")
        for number in range(1, len(STOPS) + 1):
            await user.press("f10")
            await user.until(f"Tour {number}/")
            if number < len(STOPS):
                await user.rest()
            assert user.app.shared.message[1] != "bad"
        await user.press("escape", "f2", "up", "left", "a")
        await user.until("looks left")
        assert user.own.found[0].tokens[:2] == ["The", " cat"]


@pytest.mark.parametrize("screen", SCREENS)
async def test_random_keys(tiny, screen):
    never = ("quit", "free", "tour", "switch_backend", "choose_model", *SCREENS)
    keys = [
        key for a in actions_of(screen, {}) if a.name not in never for key in a.keys.split()[:2]
    ]
    keys = [key for key in keys if key != "ctrl+p"] + [
        "tab",
        "enter",
        "escape",
        "up",
        "down",
        "left",
        "end",
        "é",
    ] * 3
    async with using(tiny, size=(60, 20), launch={"screen": screen}) as user:
        await user.send("Hello there")
        for key in random.Random(screen).choices(keys, k=120):
            await user.pilot.press(key)
        assert user.app.is_running
