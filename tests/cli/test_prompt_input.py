"""How `next` and `generate` get their prompt: the argument, --file and standard input."""

import io
import os
import sys
from pathlib import Path

import pytest
from support import run_lmtui


@pytest.fixture
def prompt_of(cli, fake_raw, loaded):
    """The text that the model was given, and what the command said beside it."""
    tokenizer = loaded(str(fake_raw), "llama").tokenizer

    def run(*arguments):
        result = cli("next", *arguments, "-m", fake_raw, "-b", "llama", "--json")
        return result.json and tokenizer.decode(result.json["prompt_ids"]), result.err

    return run


@pytest.fixture
def stdin(monkeypatch):
    """Puts a file descriptor in the place of standard input."""
    usual = os.dup(0)

    def attach(number):
        os.dup2(number, 0)
        os.close(number)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.FileIO(0, closefd=False)))

    yield attach
    os.dup2(usual, 0)
    os.close(usual)


def piped(text):
    reader, writer = os.pipe()
    os.write(writer, text.encode())
    os.close(writer)
    return reader


def redirected(text):
    Path("lines.txt").write_text(text)
    return os.open("lines.txt", os.O_RDONLY)


def test_a_dash_is_standard_input(prompt_of, stdin):
    stdin(piped("The cat\n"))
    assert prompt_of("-")[0] == "The cat"


def test_files_come_in_order_before_the_prompt(prompt_of, stdin):
    Path("a.log").write_text("first\n")
    stdin(piped("second\n"))
    text, told = prompt_of("Why?", "--file", "a.log", "--file", "-")
    assert text == "a.log:\nfirst\n\nsecond\n\nWhy?" and "not read" not in told


@pytest.mark.parametrize("source", [piped, redirected])
def test_text_beside_a_prompt_is_told_of_and_left_unread(prompt_of, stdin, source):
    stdin(source("one\ntwo\n"))
    text, told = prompt_of("Why?")
    assert text == "Why?" and "--file -" in told
    assert os.read(0, 100) == b"one\ntwo\n"


@pytest.mark.parametrize("source", [piped, redirected])
def test_an_empty_standard_input_is_not_told_of(prompt_of, stdin, source):
    stdin(source(""))
    assert "--file" not in prompt_of("Why?")[1]


def test_a_pipe_that_stays_open_is_not_waited_for(fake_raw):
    reader, writer = os.pipe()
    arguments = ("generate", "The cat", "-m", fake_raw, "-b", "llama", "--preset", "greedy")
    result = run_lmtui(*arguments, stdin=reader, timeout=120)
    os.close(reader)
    os.close(writer)
    assert result.stdout.startswith(" sat on") and "--file -" in result.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (b"\x7fELF\0", "is a binary file"), (b"a" * 2_000_001, "takes the prompt")],
    ids=["empty", "binary", "oversized"],
)
def test_a_file_that_cannot_go_in_is_refused_by_name(prompt_of, content, cause):
    Path("a.log").write_bytes(content)
    assert f"a.log {cause}" in prompt_of("Why?", "--file", "a.log")[1]


def test_standard_input_cannot_be_named_twice(prompt_of):
    assert "only once" in prompt_of("-", "--file", "-")[1]
