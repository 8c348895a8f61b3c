"""The app's own costs, measured through a real pseudo-terminal at 120x40.

python benchmarks/interface.py [start|keys|sessions|link|prose]...
"""

import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from common import LMTUI, SMOL, timed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
os.environ["XDG_DATA_HOME"] = tempfile.mkdtemp()

from driving import Terminal

import lmtui
from lmtui.comparison.windows import sample_text
from lmtui.decoding.request import Request
from lmtui.sessions.journal import Journal
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Question

SIZE = (120, 40)
EMPTY = """
from textual.app import App
from textual.widgets import Label
class Empty(App):
    def compose(self): yield Label("Watch a model")
Empty().run()
"""
# The real app, with its last tokens replayed into the session at 500 a second in place of a model.
REPLAY = """
import asyncio, itertools, sys, time
from msgspec import structs
from lmtui.cli.main import main
from lmtui.ui.write.writer import Writer
async def write(self, limit=None):
    session, start = self._document.session, time.monotonic()
    for number, node in enumerate(itertools.cycle(self._document.transcript.nodes[-200:])):
        await asyncio.sleep(start + number / 500 - time.monotonic())
        session.record(structs.replace(node, id=len(session.nodes) + 1, parent=session.head))
        self._app.changed()
Writer.write = write
main()
"""
PROSE = ("-m", SMOL, "--raw", "--top-p", 0.95, "--seed", 1, "--ban", 0, "--ban", 2)


def seconds_until(terminal, text, started):
    seen = len(terminal.received)
    while text.encode() not in terminal.received[seen:]:  # raw, since emulating the screen is slow
        assert terminal.is_readable(60), f"never saw {text}"
        terminal.received += os.read(terminal.fd, 1 << 20)
    return time.perf_counter() - started


def make_session(size):
    """One branch with nine tenths of the tokens, and a fork for each hundred."""
    journal, settings = Journal(Session()), lmtui.Settings()
    with lmtui.load(SMOL) as model:
        prompt, session = model.prompt("Hi", chat=False), journal.session
        ids = model.tokenizer.encode(sample_text())
        request = Request.after(prompt.ids, settings, top=12)
        tokens = list(model.runner.teacher_force(request, ids, "drawn"))
    session.add_question(0, [], Question(text="Hi"), prompt, model.info)
    for at in range(size * 9 // 10):
        if at % 90 == 0:
            fork = session.head
            for step in range(10):
                session.add_token(tokens[(at + 7 + step) % len(tokens)], model.info, settings)
            session.move_to(fork)
        session.add_token(tokens[at % len(tokens)], model.info, settings)
    journal.close()
    return journal.path


def key_delay(terminal, key="§", shown="§", presses=41):
    delays = []
    for _ in range(presses):
        for _ in range(4):
            time.sleep(random.uniform(0.01, 0.05))  # out of step with the frames
            while terminal.is_readable(0):
                os.read(terminal.fd, 1 << 20)
        terminal.type(key)
        delays.append(seconds_until(terminal, shown, time.perf_counter()))
        terminal.type("\x7f")
    return median(delays)


def start():
    times = {"ours": [], "empty": []}
    for _ in range(11):
        for name, program in (("ours", ("-m", "lmtui", "-m", SMOL)), ("empty", ("-c", EMPTY))):
            started = time.perf_counter()
            with Terminal(program=program, size=SIZE) as terminal:
                times[name].append(seconds_until(terminal, "Watch a model", started))
            time.sleep(1.2)
    ours, empty = map(median, times.values())
    print(f"first frame: {ours:.2f} s against {empty:.2f} s, {ours / empty:.2f}x")


def keys():
    with Terminal("--session", make_session(22_222), program=("-c", REPLAY), size=SIZE) as terminal:
        terminal.until("entropy")
        memory, idle = psutil.Process(terminal.process.pid).memory_info().rss, key_delay(terminal)
        terminal.type("\r")
        busy = key_delay(terminal)
    print(f"key press: {1000 * busy:.1f} ms against {1000 * idle:.1f} ms, {busy / idle:.2f}x")
    print(f"UI memory with 20,000 tokens: {memory / 1e6:.0f} MB")


def sessions():
    for size in (10_000, 100_000):
        path, started = make_session(size), time.perf_counter()
        with Terminal("--session", path, size=SIZE) as terminal:
            opened = seconds_until(terminal, "entropy", started)
            terminal.type("\t")
            terminal.until("doubt")
            page = key_delay(terminal, "\x1b[5~", "%", presses=15)
            memory = psutil.Process(terminal.process.pid).memory_info().rss / 1e6
        print(
            f"{size:,} tokens: opens in {opened:.2f} s, "
            f"a page in {1000 * page:.0f} ms, {memory:.0f} MB"
        )


def link():
    path = make_session(2000)
    for name in ("ssh", "slow"):
        with Terminal(
            "--session", path, "--link", name, program=("-c", REPLAY), size=SIZE
        ) as terminal:
            terminal.until("entropy")
            terminal.type("\r")
            started, size = time.perf_counter(), 0
            while time.perf_counter() < started + 15:
                size += len(os.read(terminal.fd, 1 << 20))
        print(
            f"--link {name} at 500 tokens/s: "
            f"{size / (time.perf_counter() - started) / 1000:.1f} KB/s"
        )
    with Terminal(
        "--prompt", "Once", *PROSE, "--max-tokens", 4000, "--link", "ssh", size=SIZE
    ) as terminal:
        terminal.until("entropy")
        for _ in range(100):  # a reader of 1 KB/s
            time.sleep(0.1)
            terminal.read(0, most=100)
        model, started = terminal.family()[1], time.perf_counter()
        terminal.type("\x1b")
        while model.cpu_percent(0.05) > 30:
            pass
        print(f"stop key behind a reader of 1 KB/s: {time.perf_counter() - started - 0.05:.2f} s")


def prose():
    ratios, shares, flags = [], [], (*PROSE, "--max-tokens", 256)
    for _ in range(7):
        output = timed(*LMTUI, "generate", "Once", *flags, "--json")[2]
        alone = json.loads(output.splitlines()[-1])["tokens_per_s"]
        with Terminal("--prompt", "Once", *flags, size=SIZE) as terminal:
            seconds_until(terminal, "entropy", 0)
            own, started = psutil.Process(terminal.process.pid), time.perf_counter()
            own.cpu_percent()
            ratios.append(255 / seconds_until(terminal, "Reached", started) / alone)
            shares.append(own.cpu_percent())
    print(
        f"prose in the app: {median(ratios):.2f}x generate; "
        f"the UI takes {median(shares):.0f}% of a core"
    )


for name in sys.argv[1:] or ("start", "keys", "sessions", "link", "prose"):
    globals()[name]()
