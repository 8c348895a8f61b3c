"""The real program on a real pseudo-terminal."""

import os
import re
import signal
import time

import psutil
import pytest
from driving import Terminal
from support import CAT, GPT2

from lmtui.ui.terminal import copy_through_tmux

WRITING = (
    "-m",
    GPT2,
    "--temperature",
    0,
    "--prompt",
    CAT,
    "--max-tokens",
    1000,
    "--no-speculation",
)


def alive(processes):
    return [
        each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE
    ]


@pytest.mark.parametrize("ending", ["close", "close with no SIGHUP", "SIGTERM", "SIGKILL", "quit"])
def test_every_ending_saves_the_session_and_leaves_no_process(ending):
    with Terminal(*WRITING, controlling=ending != "close with no SIGHUP") as terminal:
        terminal.until("she said")
        family = terminal.family()
        assert len(family) == 2 and not any(
            "torch" in each.path for each in family[0].memory_maps()
        )
        if ending.startswith("close"):
            os.close(terminal.fd)
        elif ending == "quit":
            terminal.type("\x11")
        else:
            time.sleep(0.5)
            terminal.process.send_signal(getattr(signal, ending))
        for _ in range(100):
            time.sleep(0.1 * bool(alive(family)))
        assert not alive(family)
    with Terminal("--resume") as terminal:
        terminal.until("still asleep")
        terminal.until("entropy")
        terminal.until("max\xa0tokens\xa01000")


def test_keys_in_a_burst_keep_their_order():
    with Terminal("-m", GPT2, "--temperature", 0, "--prompt", CAT, "--max-tokens", 3) as terminal:
        terminal.until("Reached")
        terminal.type("\x1b[A\x1b[D\x1b[D2")  # up, left twice, and the second candidate
        terminal.until("sat on the bed")
        terminal.type("\x07\x1b[B\x1b[C\x1b[C")  # the panel, down, and right twice
        terminal.until("temperature         0.2")


def test_ascii_with_no_colour():
    with Terminal(*WRITING, "--ascii", NO_COLOR="1") as terminal:
        terminal.until("still asleep")
        assert terminal.received.isascii() and "#" in terminal.screen
        assert not re.search(rb"[\[;][34]8;[25];", terminal.received)


def test_newlines_and_pastes_do_not_send():
    with Terminal("-m", GPT2) as terminal:
        terminal.until("Type text")
        terminal.type("one\ntwo \x1b[200~three\rfour\x1b[201~")
        terminal.until("four")
        assert terminal.screen.count("two three") == 1 and "Type below" in terminal.screen


def test_a_terminal_that_is_not_read_holds_up_neither_the_model_nor_the_keys(tmp_path):
    with Terminal(*WRITING, "--max-tokens", 150, size=(120, 40)) as terminal:
        terminal.until("floor")
        for _ in range(600):
            time.sleep(0.1)
            if any(b'"finish"' in file.read_bytes() for file in tmp_path.rglob("*.jsonl")):
                break
        else:
            pytest.fail("the answer never ended")


def test_copy_goes_through_tmux(tmp_path, monkeypatch):
    (tmp_path / "tmux").write_text('#!/bin/sh\necho "$@" > copied; cat >> copied')
    (tmp_path / "tmux").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("TMUX", "yes")
    copy_through_tmux("$(text)")
    assert (tmp_path / "copied").read_text() == "load-buffer -w -\n$(text)"
