"""bin/setup, with pretend installers that note how they were called."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LIBRARIES = Path(".venv/lib/python3/site-packages")
# A call fails if it matches a line of the file `failing`.
PYTHON = f"""#!/usr/bin/env bash
[ "$1" = -c ] && exec {sys.executable} -S "$@"
call=$(echo "$*" | sed -E 's/^bin.run_uv.py pip install --python .venv/uv/
    s/^-m pip .* install/pip/; s/ --quiet//; s/^-m lmtui.*building/build/')
echo "$call" >>calls
! grep -qEf failing <<<"$call" || exit 1
if [[ $call == *torch==* ]]; then mkdir -p {LIBRARIES}/torch-2.dist-info; fi
"""
CARDS = "#!/bin/sh\ngrep . cards"


@pytest.fixture
def setup(tmp_path):
    def script(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
        (tmp_path / path).chmod(0o755)

    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    script("bin/setup", (ROOT / "bin/setup").read_text())
    script(".venv/bin/python", PYTHON)
    script(".venv/bin/pip", "")
    script(".venv/bin/lmtui", '#!/bin/sh\necho "lmtui $*" >>calls; ! grep -q lmtui failing')
    script("tools/uname", "#!/bin/sh\necho Linux")
    script("tools/nvidia-smi", CARDS)

    def run(*arguments, cards=(), failing=(), at_once=1):
        Path("cards").write_text("".join(f"{each}\n" for each in cards))
        Path("failing").write_text("".join(f"{each}\n" for each in failing))
        Path("calls").write_text("")
        starts = 'bin/setup "$@" & ' * (at_once - 1) + 'bin/setup "$@" && wait'
        done = subprocess.run(
            ["bash", "-c", starts, "-", *arguments],
            env={"PATH": f"{tmp_path}/tools:/usr/bin:/bin"},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.stdout == ""
        return done, Path("calls").read_text().splitlines()

    return run


def test_the_compile_starts_before_the_libraries_and_is_not_waited_for(setup):
    done, calls = setup()
    assert done.returncode == 0 and "--torch auto" in done.stderr
    assert calls[0].startswith("pip uv lazy-loader>=") and calls[1:4] == [
        "build background",
        "uv --reinstall-package torch torch==2.13.0+cpu",
        "uv --editable .",
    ]
    assert "lmtui install-llama" not in calls


def test_a_later_start_only_resumes_the_compile(setup):
    from lmtui.backends.llama.archive import VERSION

    setup()
    assert setup()[1] == ["build background"]
    (LIBRARIES / f"llama_cpp_python-{VERSION}.dist-info").mkdir()
    assert setup()[1] == []


def test_two_first_starts_install_once(setup):
    done, calls = setup(at_once=2)
    assert done.returncode == 0 and calls.count("uv --editable .") == 1


def test_the_tests_wait_for_llama_cpp_and_need_it(setup):
    done, calls = setup("--dev")
    assert done.returncode == 0 and "uv --compile-bytecode --editable .[dev]" in calls
    assert "build background" not in calls and calls[-1] == "lmtui install-llama"
    assert setup("--dev", failing=["lmtui"])[0].returncode == 1
    assert setup("--rebuild")[1] == ["lmtui install-llama --rebuild"]


@pytest.mark.parametrize(
    ("cards", "build"),
    [([], "cpu"), ([9.0], "auto"), ([7.5], "auto"), ([8.0, 7.0], "cu126"), ([6.1, 12.0], "auto")],
)
def test_pytorchs_build_suits_the_cards(setup, cards, build):
    _, calls = setup(cards=cards, failing=[r"\+"])  # no mirror has it
    assert f"uv --reinstall-package torch --torch-backend {build} torch==2.13.0" in calls


def test_pip_does_what_uv_cannot(setup):
    done, calls = setup(failing=["^uv"])
    assert done.returncode == 0 and {"pip torch==2.13.0+cpu", "pip --editable ."} < set(calls)


def test_a_build_that_is_out_of_reach_gives_way_unless_it_was_chosen(setup):
    failing = [r"\+", "--torch-backend"]
    done, calls = setup(failing=failing)
    assert done.returncode == 0 and "uv --editable . torch==2.13.0" in calls
    done, _ = setup("--torch", "cu126", failing=failing)
    assert done.returncode == 1 and "cu126 build" in done.stderr


def test_a_failed_install_is_tried_again(setup):
    assert setup(failing=["--editable"])[0].returncode == 1
    assert "uv --editable ." in setup()[1]


@pytest.mark.parametrize("arguments", [["--torch"], ["--torch", "gpu"], ["--deb"]])
def test_a_mistaken_option_changes_nothing(setup, arguments):
    done, calls = setup(*arguments)
    assert (done.returncode, calls) == (1, []) and "--torch" in done.stderr


def test_uv_is_given_pips_settings(monkeypatch):
    Path("pip.conf").write_text(
        "[global]\nindex-url = file:///first\nextra-index-url =\n file:///a\n file:///b\n"
        "find-links = /unused\ncert = /ours.pem\n[install]\nindex-url = file:///second\n"
    )
    variables = {"PIP_CONFIG_FILE": "pip.conf", "PIP_FIND_LINKS": "/c /d", "PIP_NO_INDEX": "1"}
    variables |= {"SSL_CERT_FILE": "/theirs.pem"}
    calls, run = [], subprocess.run
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(subprocess, "run", lambda *given, **how: run(*given, **how, env=variables))
    monkeypatch.setattr(os, "execv", lambda _, arguments: calls.append(arguments[1:]))
    monkeypatch.setattr(sys, "argv", ["run_uv.py", "pip", "install"])
    runpy.run_path(ROOT / "bin/run_uv.py")["main"]()
    assert calls == [["pip", "install", "--no-index"]]
    assert (
        variables.items()
        >= {
            "UV_DEFAULT_INDEX": "file:///second",
            "UV_INDEX": "file:///a file:///b",
            "UV_FIND_LINKS": "/c,/d",
            "SSL_CERT_FILE": "/theirs.pem",
        }.items()
    )
