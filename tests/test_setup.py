"""bin/setup, with pretend installers that note how they were called."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# The pretend compiler ends only after the libraries are installed, so steps in a row would hang.
PYTHON = f"""#!/usr/bin/env bash
[ "$1" = - ] && exec {sys.executable} "$@"
[ "$2" = pip ] || exit 0
shift 3
echo "pip $*" >>calls
case "$*" in
"show "*) grep -qx "$2" installed ;;
"wheel "*) read -r <libraries-done; echo "no such header"; [ ! -e broken ] ;;
*" -r "*) cp "${{@: -1}}" libraries; echo >libraries-done ;;
*"torch=="*) [[ $* == *+cpu ]] ;;
esac
"""


@pytest.fixture
def setup(tmp_path):
    def script(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
        (tmp_path / path).chmod(0o755)

    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    subprocess.run(["mkfifo", "libraries-done"], check=True)
    script("bin/setup", (ROOT / "bin/setup").read_text())
    script(".venv/bin/python", PYTHON)
    script(".venv/bin/pip", "")
    script(".venv/bin/uv", '#!/bin/sh\necho "uv $*" >>calls')
    script("tools/uname", "#!/bin/sh\necho Linux")

    def run(*arguments, has_gpu=False, installed=()):
        script("tools/nvidia-smi", f"#!/bin/sh\nexit {0 if has_gpu else 1}")
        Path("installed").write_text("\n".join(installed))
        Path("calls").write_text("")
        environment = {"PATH": f"{tmp_path}/tools:/usr/bin:/bin", "CXX": "true"}
        done = subprocess.run(
            ["bin/setup", *arguments], env=environment, capture_output=True, text=True, timeout=60
        )
        return done, Path("calls").read_text()

    return run


def test_the_libraries_download_while_llama_cpp_compiles(setup):
    done, calls = setup("--dev")
    assert (done.returncode, done.stdout) == (0, "")
    assert "+cpu" in calls and "uv " not in calls and "--torch auto" in done.stderr
    libraries = Path("libraries").read_text()
    assert "textual" in libraries and "pytest" in libraries and "llama" not in libraries
    assert setup("--dev")[1] == setup()[1] == ""


def test_a_gpu_gets_the_build_that_its_driver_supports(setup):
    assert "--torch-backend auto" in setup(has_gpu=True)[1]


def test_the_build_can_be_changed_later(setup):
    setup()
    done, calls = setup("--torch", "cu126", installed=["torch", "llama-cpp-python"])
    assert done.returncode == 0 and "wheel" not in calls
    assert "--reinstall-package torch --torch-backend cu126" in calls


def test_a_failed_compilation_is_shown_and_tried_again(setup):
    Path("broken").touch()
    for _ in range(2):
        done, _ = setup()
        assert done.returncode == 1 and "no such header" in done.stderr


@pytest.mark.parametrize("arguments", [["--torch"], ["--torch", "gpu"], ["--deb"]])
def test_a_mistaken_option_changes_nothing(setup, arguments):
    done, calls = setup(*arguments)
    assert (done.returncode, calls) == (1, "") and "--torch" in done.stderr
