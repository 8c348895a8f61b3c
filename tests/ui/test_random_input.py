"""Random keys, pastes, clicks and resizes on every screen: nothing raises, and nothing is lost.

FUZZ_EVENTS is the number of events for each screen that a run starts on, and FUZZ_SEED picks them.
PyTorch is slow to start, so the app finds it missing unless FUZZ_TORCH is set.
"""

import os
import random
import time
from contextlib import suppress
from pathlib import Path

import pytest
from app_conditions import kill
from driving import click_events, key_event, mouse_event, using
from textual import events

from lmtui.sessions.export import export
from lmtui.sessions.journal import read_session
from lmtui.ui.dialogs import Dialog
from lmtui.ui.views import SCREENS
from lmtui.util import paths

EVENTS = int(os.environ.get("FUZZ_EVENTS", 60))
SEED = os.environ.get("FUZZ_SEED", "0")
ROUND = 500
"""After this many events the work on disk is checked, and a new app goes on from it."""

MOVES = ("up", "down", "left", "right", "home", "end", "pageup", "pagedown", "tab", "shift+tab")
EDITS = (
    *("backspace", "delete", "shift+left", "space", "alt+b", "alt+f", "alt+d"),
    *(f"ctrl+{letter}" for letter in "adefjkuwyz"),
)
CHARACTERS = "aeht0123456789 .,-=#{}[]@\\é鬱"
PASTES = (
    *("The cat sat on the", "3", "0", "9" * 30, "{text}", "{", "out.json", "out.csv", "task.toml"),
    *("\x1b[31merror\x1b[0m\r\n\x1b[2J", "[/bold] [MASK] x[", "<think>a</think>b<|im_end|>"),
    *("🦦\u202e\u0301\0\x0c", "one\ntwo\n\n", " ", "word " * 200, "n" * 300, "rows.csv"),
    *("@rows.csv ", "# Title\n**bold** `x`\n```py\nx = 1\n", "| a | b |\n|-|-|\n| 1 |"),
)
GESTURES = {"key": 160, "paste": 14, "click": 14, "scroll": 3, "drag": 3, "palette": 1, "slash": 4}
DISRUPTIVE = ("free", "switch_backend", "choose_model", "tour", "quit", "help", *SCREENS)
"""Actions that are taken less often, or no other work would ever get far."""
SIZES = ((80, 24), (120, 40), (60, 20), (61, 33), (200, 50), (30, 8), (80, 24))


@pytest.fixture(autouse=True)
def confined(tmp_path, monkeypatch):
    """Nothing can be downloaded, and no model is cached."""
    for name in ("HOME", "HF_HOME", "HF_HUB_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    if not os.environ.get("FUZZ_TORCH"):
        (stubs := tmp_path / "stubs").mkdir()
        for name in ("torch", "transformers", "peft"):
            (stubs / f"{name}.py").write_text("raise ImportError('left out of this test')")
        monkeypatch.setenv("PYTHONPATH", str(stubs), prepend=os.pathsep)
    Path("rows.csv").write_text("text,label\ngood,yes\nbad,no\nfine,yes\npoor,no\n")


class Monkey:
    def __init__(self, user, chance, folder, home):
        self.user, self.app, self.chance, self.home = user, user.app, chance, home
        self.log, self.performed = [], set()
        ask, say, perform = self.app.ask, self.app.context.say, self.app.perform

        def note_and_perform(action, argument=""):
            self.performed.add(f"{self.app.base.NAME}.{action.name}")
            perform(action, argument if is_inside(argument, folder) else "elsewhere")

        async def ask_inside_folder(*question):
            lines = (await ask(*question)).split("\n")
            return "\n".join(each if is_inside(each, folder) else "elsewhere" for each in lines)

        def say_no_fault(text="", role=""):
            if text.startswith("Unexpected"):  # how the model process reports a bug
                user.faults.append(AssertionError(f"{text}\n{paths.log_file().read_text()}"))
            say(text, role)

        self.app.ask, self.app.context.say = ask_inside_folder, say_no_fault
        self.app.perform, self.app.global_actions.leave = note_and_perform, lambda: None

    async def play(self, count):
        while len(self.log) < count:
            if self.chance.random() < 0.03:
                self.log.append(size := self.chance.choice(SIZES))
                await self.user.resize(*size)
                continue
            burst = [self._gesture() for _ in range(self.chance.choice((1, 1, 2, 4, 8)))]
            await self.user.post(*(event for gesture in burst for event in gesture))
            if self.chance.random() < 0.15:
                await self._let_work_run()
                assert "\x1b" not in self.user.screen

    def _gesture(self):
        chance, (width, height) = self.chance, self.app.size
        x, y = chance.randrange(width), chance.randrange(height)
        [kind] = chance.choices(list(GESTURES), list(GESTURES.values()))
        if kind == "slash":
            action = chance.choice(self.app.base.command_line.commands.actions)
            argument = chance.choice(("", "0.5", "1", *PASTES)) if action.argument else ""
            self.log += ["ctrl+u", command := f"/{action.command} {argument}", "enter"]
            return [key_event("ctrl+u"), events.Paste(command), key_event("enter")]
        if kind == "palette":
            title = chance.choice([each.title for each in self.app.base.actions if not each.keys])
            self.log += ["ctrl+p", title, "enter"]
            return [key_event("ctrl+p"), events.Paste(title), key_event("enter")]
        if kind == "key":
            self.log.append(key := self._key())
            return [key_event(key)]
        if kind == "paste":
            self.log.append(text := chance.choice(PASTES))
            return [events.Paste(text)]
        self.log.append((kind, x, y))
        if kind == "click":
            return click_events(x, y)
        if kind == "drag":
            self.log.append(end := (chance.randrange(width), chance.randrange(height)))
            steps = ((events.MouseDown, (x, y)), (events.MouseMove, end), (events.MouseUp, end))
            return [mouse_event(step, *place, 1) for step, place in steps]
        return [mouse_event(chance.choice((events.MouseScrollUp, events.MouseScrollDown)), x, y)]

    def _key(self):
        """Mostly keys that mean something here."""
        chance, in_dialog = self.chance, isinstance(self.app.screen, Dialog)
        if self.home != self.app.base.NAME and chance.random() < 0.1:
            return next(each.keys for each in self.app.base.actions if each.name == self.home)
        if chance.random() < (0.05 if in_dialog else 0.45):
            actions = [each for each in self.app.base.available() if each.keys]
            weights = [1 if each.name in DISRUPTIVE else 8 for each in actions]
            return chance.choice(chance.choices(actions, weights)[0].keys.split()[:2])
        groups = [("enter",), ("escape",), MOVES, EDITS, CHARACTERS]
        return chance.choice(chance.choices(groups, (24, 12 if in_dialog else 2, 44, 8, 20))[0])

    async def _let_work_run(self):
        """Long enough for most jobs on the fake model to end. The others are interrupted."""
        if self.user.workers and not isinstance(self.app.screen, Dialog):
            deadline = time.monotonic() + 1.5
            await self.user.until(lambda: not self.user.workers or time.monotonic() > deadline)
            await self.user.settle()

    async def come_to_rest(self):
        while isinstance(self.app.screen, Dialog):
            await self.user.press("escape")
        for worker in self.user.workers:
            worker.cancel()
        await self.app.global_actions.tour.end()
        await self.user.rest()


def is_inside(text, folder):
    if ":" in text:  # no server is to be contacted
        return False
    with suppress(OSError, ValueError, RuntimeError):
        return Path(text.strip()).expanduser().resolve().is_relative_to(folder)
    return not text.strip().startswith(("/", "~", ".."))


def work_in(app):
    """All that has been typed or computed, but for the session."""
    write, lab, compare, inspect, train = map(app.controller_of, SCREENS)
    typed = app.opened["write"].field.text
    return {
        "message": write.take_offer(typed) or typed,
        "tasks": (
            lab.document.draft,
            lab.document.drafts.others,
            lab.document.drafts.chat,
            lab.document.drafts.thinking,
        ),
        "experiment": (lab.results.form._texts.value, lab.results._finished.value),
        "search": (lab.search.last, lab.task_vectors.last),
        "training": (train.tuning.last, train.pretraining.last, train._prompts.value),
        "comparison": (compare.setup, compare.measured),
        "inspected": inspect.inputs.typed.value,
    }


def assert_session_is_on_disk(own):
    if own.session.nodes:
        saved = read_session(paths.sessions_dir() / own.document.journal.path.name)
        assert export(saved, "json") == export(own.session, "json")


@pytest.mark.parametrize("screen", SCREENS)
async def test_random_input_raises_nothing_and_loses_nothing(fake, screen, tmp_path, monkeypatch):
    chance, left, expected = random.Random(f"{SEED} {screen}"), EVENTS, None
    paths.state_dir().mkdir(parents=True)
    while True:
        async with using(fake) as user:
            await user.settle()
            if expected is not None:
                assert work_in(user.app) == expected
            if left <= 0:
                return
            monkey = Monkey(user, chance, tmp_path.resolve(), screen)
            if screen == "write":
                await user.press(*"Hello", "enter")
                await user.rest()
            lab = user.app.controller_of("fewshot")
            lab.results.form.update({"shots": "0 1", "seeds": "1", "limit": "2"})  # a short sweep
            await user.app.go_to(screen)
            try:
                await monkey.play(min(left, ROUND))
                await monkey.come_to_rest()
            finally:
                print("Actions:", *sorted(monkey.performed))
                print("Last events:", *(repr(each)[:40] for each in monkey.log[-60:]))
            left -= len(monkey.log)
            expected = work_in(user.app)
            await kill(user, monkeypatch)
            assert_session_is_on_disk(user.app.controller_of("write"))
