"""The real program on a real pseudo-terminal."""

import json
import os
import re
import signal
import time

import psutil
import pytest
from driving import PATIENCE, Terminal
from fake_model import END_ID, fake_adapter
from support import CAT, GPT2

from lmtui.sessions.journal import read_session
from lmtui.sessions.store import find_session
from lmtui.ui.terminal import copy_through_tmux
from lmtui.util import paths

pytestmark = pytest.mark.slow  # each starts the program and its model process afresh

CRASHING = """
from lmtui.cli.main import main
from lmtui.ui.terminal_input import InputParser
feed = InputParser.feed
InputParser.feed = lambda self, data: 1 / 0 if data == b"!" else feed(self, data)
main()
"""


@pytest.fixture
def greedy(fake):
    return "-m", fake, "-b", "llama", "--temperature", 0


def eventually(condition):
    """Unlike `Terminal.until`, this does not read the terminal."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def alive(processes):
    return [
        each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE
    ]


def unsent():
    files = (paths.state_dir() / "message").glob("*.json")
    return "".join(json.loads(file.read_bytes())["value"].get("typed", "") for file in files)


def session_text():
    return "".join(file.read_text() for file in paths.sessions_dir().glob("*.jsonl"))


@pytest.mark.parametrize("ending", ["close", "close with no SIGHUP", "SIGTERM", "SIGKILL", "quit"])
def test_every_ending_saves_the_work_and_leaves_no_process(greedy, ending):
    with Terminal(*greedy, controlling=ending != "close with no SIGHUP") as terminal:
        terminal.until("a message")
        terminal.type("\x04Hello\runsent")  # ten tokens a second, so that it ends in mid-answer
        terminal.until("The cat")
        family = terminal.family()
        assert len(family) == 2
        if ending.startswith("close"):
            os.close(terminal.fd)
        elif ending == "quit":
            terminal.type("\x11")
        else:
            if ending == "SIGKILL":
                eventually(lambda: unsent() == "unsent" and '" cat"' in session_text())
            terminal.process.send_signal(getattr(signal, ending))
        eventually(lambda: not alive(family))
    assert unsent() == "unsent" and '" cat"' in session_text()


def test_resuming_brings_back_the_text_its_settings_and_the_unsent_message(greedy):
    with Terminal(*greedy, "--prompt", "Hello", "--max-tokens", 100) as terminal:
        terminal.until("asleep")
        terminal.type("unsent")
        eventually(lambda: unsent() == "unsent" and '"finish"' in session_text())
    with Terminal("--resume") as terminal:
        for text in ("asleep", "·floor", "max tokens 100", "unsent"):
            terminal.until(text)


def test_resuming_brings_back_the_adapter_and_the_thinking_switch(greedy, fake, tmp_path):
    adapter = fake_adapter(tmp_path / "tuned", fake)
    with Terminal(*greedy, "--adapter", adapter, "--thinking", "--prompt", "Hello") as terminal:
        terminal.until(lambda: '"finish"' in session_text())
    with Terminal("--resume", "--prompt", "Again") as terminal:
        terminal.until(lambda: session_text().count('"finish"') == 2)
        terminal.until("thinking on")
    (model,) = read_session(find_session()).models
    assert model.adapter == str(adapter)


def test_keys_in_a_burst_keep_their_order_on_a_real_model():
    with Terminal("-m", GPT2, "--temperature", 0, "--prompt", CAT, "--max-tokens", 3) as terminal:
        terminal.until("Reached")
        terminal.type("\t\x1b[F\x1b[D\x1b[D2")  # tab, end, left twice, and the second candidate
        terminal.until("sat on the bed")
        terminal.type("\x07\x1b[B\x1b[C\x1b[C")  # the panel, down, and right twice
        terminal.until(lambda: re.search(r"temperature .* 0\.2 ", terminal.screen))


def test_the_apps_own_process_loads_no_engine(fake):
    with Terminal("-m", fake, "-b", "torch", "--temperature", 0, "--prompt", "Hello") as terminal:
        terminal.until("asleep")
        app, model = ([each.path for each in p.memory_maps()] for p in terminal.family())
        assert "libtorch" in "".join(model) and "libtorch" not in "".join(app)


def test_ascii_with_no_colour(greedy):
    with Terminal(*greedy, "--prompt", "Hello", "--ascii", NO_COLOR="1") as terminal:
        terminal.until("asleep")
        assert terminal.received.isascii() and "#" in terminal.screen
        assert not re.search(rb"[\[;][34]8;[25];", terminal.received)


def test_a_paste_is_text_whatever_it_holds(greedy):
    log = "\x1b[1;31merror\x1b[0m: no\rq\x11\x03\x1b[A2\x0c\x1b\r\x1b[32mok 🦦\x1b[m" * 200
    with Terminal(*greedy) as terminal:
        terminal.until("a message")
        terminal.type(f"one\ntwo \x1b[200~{log}\x1b[201~ end")
        terminal.until(lambda: unsent().endswith(" end"))
        assert unsent() == f"one\ntwo {log} end".replace("\r", "\n")
        assert not session_text() and b"\x1b[1;31merror" not in terminal.received


def test_a_latin_1_byte_does_not_end_the_app(greedy):
    with Terminal(*greedy) as terminal:
        terminal.until("a message")
        terminal.type(b"caf\xe9 au lait")
        terminal.until("caf\ufffd au lait")


def test_a_crash_saves_the_work_and_exits_with_a_failure(greedy):
    with Terminal(*greedy, program=("-c", CRASHING)) as terminal:
        terminal.until("a message")
        terminal.type("unsent")
        terminal.until("unsent")
        terminal.type("!")
        assert terminal.status() == 1 and b"ZeroDivisionError" in terminal.received
    assert unsent() == "unsent"


def test_a_terminal_that_is_not_read_holds_up_neither_the_model_nor_the_keys(greedy):
    with Terminal(*greedy, "--ban", END_ID, "--max-tokens", 300, size=(160, 50)) as terminal:
        terminal.until("a message")
        # Opening and closing the help writes far more than a terminal's buffer holds.
        terminal.type("\x1bOPq" * 6 + "Hello\rstill here")
        eventually(lambda: '"finish"' in session_text() and unsent() == "still here")


def test_copy_goes_through_tmux(tmp_path, monkeypatch):
    (tmp_path / "tmux").write_text('#!/bin/sh\necho "$@" > copied; cat >> copied')
    (tmp_path / "tmux").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("TMUX", "yes")
    copy_through_tmux("$(text)")
    assert (tmp_path / "copied").read_text() == "load-buffer -w -\n$(text)"


def test_the_editor_gets_the_text_and_gives_it_back(greedy, tmp_path):
    (editor := tmp_path / "my editor").write_text('#!/bin/sh\necho " and more" >> "$1"\n')
    editor.chmod(0o700)
    with Terminal(*greedy, VISUAL=f"'{editor}'") as terminal:
        terminal.until("llama.cpp")
        terminal.type("Some\x18")
        terminal.until("Some and more")
        terminal.type("\r")
        terminal.until("asleep")
