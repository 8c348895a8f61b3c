"""Standard streams and arguments that are not what a command expects."""

import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fake_model import END_ID

from lmtui.util import paths

SESSION = Path(__file__).parents[1] / "released/written/session.jsonl"
needs_a_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="Linux has it")


def shell(line):
    command = f"{shlex.quote(sys.executable)} -m lmtui {line}"
    return subprocess.run(command, shell=True, capture_output=True, text=True)


@needs_a_full_device
@pytest.mark.parametrize("command", ["--help", "config", "config --json"])
def test_a_full_standard_output_is_a_message(command):
    result = shell(f"{command} > /dev/full")
    assert result.stderr == "lmtui: Could not write to standard output: No space left on device.\n"
    assert result.returncode == 2


def test_a_closed_standard_output_is_a_message():
    result = shell("sessions --json >&-")
    assert result.stderr == "lmtui: Could not write to standard output: It is closed.\n"
    assert result.returncode == 2


def test_a_command_that_prints_nothing_needs_no_streams():
    shutil.copy(SESSION, "s.jsonl")
    assert shell("export s.jsonl -o s.txt <&- >&- 2>&-").returncode == 0
    assert Path("s.txt").read_text() == "The cat sat on the floor, its\n"


@needs_a_full_device
def test_a_full_standard_error_does_not_cost_the_result():
    result = shell("config 2> /dev/full")
    assert result.returncode == 0 and "idle_minutes" in result.stdout


@pytest.mark.parametrize(
    "command",
    ["next hi --system {}", "next hi -m {}", "similar {}", "sessions --search {}", "score {}"],
)
def test_bytes_that_are_not_utf8_are_refused_in_any_argument(cli, command):
    result = cli(*command.format("caf\udce9").split())
    assert result.status == 2 and "not UTF-8, at the ? in 'caf?'" in result.err


@pytest.mark.parametrize(
    "command",
    [
        "--seed",
        "generate hi --seed",
        "generate hi --top",
        "fill [MASK] --random",
        "tune sentiment -o new --seed",
        "compare a.txt --free --seed",
        "score a.txt --window",
    ],
)
def test_a_number_of_thirty_digits_is_refused_by_its_flag(cli, command):
    result = cli(*command.split(), 10**29)
    assert result.status == 2 and f"'{command.split()[-1]}': {10**29} is too large" in result.err


def test_an_empty_config_prints_nothing(cli, caplog):
    paths.config_file().parent.mkdir(parents=True)
    paths.config_file().touch()
    assert cli("config", "--json").err == "" and not caplog.records


def test_a_config_that_is_not_utf8_is_told_of_once(cli):
    paths.config_file().parent.mkdir(parents=True)
    paths.config_file().write_bytes(b'theme = "dark"\n# caf\xe9\n')
    result = cli("config", "--json")
    assert result.status == 0 and result.err.count("line 2 is not UTF-8") == 1


@pytest.mark.parametrize("ending", ["pipe", "interrupt"])
def test_a_closed_pipe_and_ctrl_c_end_quietly(cli, fake_raw, ending):
    cli("convert", "-m", fake_raw)  # or else it tells of that
    endless = ["--ban", str(END_ID), "--max-tokens", "4000", "--json"]
    command = [sys.executable, "-m", "lmtui", "generate", "The", "-m", fake_raw, *endless]
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell's background job ignores SIGINT, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while b'"token"' not in process.stdout.readline():
            assert process.poll() is None
        if ending == "pipe":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        assert not process.stderr.read().strip() and process.wait() == (
            1 if ending == "pipe" else 130
        )


LOSING = """
import ctypes, signal, time
from lmtui.cli import main

def send(*_):
    signal.raise_signal(signal.{name})

class Doomed:
    __del__ = send

def swallow():
    try:
        send()
    except BaseException:
        pass

def work():
    try:
        {where}
        time.sleep(20)
    finally:
        time.sleep(0.1)  # a second signal would cut this short
        print("cleaned up")
    print("went on")

signal.signal(signal.{name}, signal.SIG_DFL)
main._run = lambda: main.click.command()(work)([], standalone_mode=False)
main.main()
"""


@pytest.mark.parametrize(
    ("where", "name"),
    [
        ("ctypes.CFUNCTYPE(None)(send)()", "SIGINT"),
        ("Doomed()", "SIGTERM"),
        ("swallow()", "SIGINT"),
        ("send()", "SIGHUP"),
    ],
)
def test_a_signal_ends_a_command_even_where_python_drops_its_exception(where, name):
    script = LOSING.format(where=where, name=name)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr.strip()) == ("cleaned up\n", "")
    assert done.returncode == 128 + getattr(signal, name)
