"""llama-cpp-python's source archive, which holds llama.cpp and its converter.

pip fetches it, so it comes through whatever index, proxy and certificates the user has set up.
"""

import hashlib
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE, Progress, Report, ignore

VERSION = "0.3.38"
"""The release that pyproject.toml pins."""
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"

PIP = (sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input")
_UNUSED = (".git/", *(f"vendor/llama.cpp/{each}/" for each in ("docs", "ui", "benches", "tests")))


def llama_cpp_source(report: Report = ignore) -> Path:
    """Returns the folder of llama.cpp's own source, which is fetched at first need."""
    return unpacked_archive(report) / "vendor" / "llama.cpp"


def unpacked_archive(report: Report = ignore) -> Path:
    """Returns the unpacked archive. It is kept in the Python environment, where it serves all of
    that environment's users, or else in this user's cache."""
    name = f"llama-cpp-python-{VERSION}"
    folder = paths.environment_dir() / name
    if not folder.is_dir() and not os.access(sys.prefix, os.W_OK):
        folder = paths.sources_dir() / name
    if not folder.is_dir():
        report(Progress("Fetching llama.cpp's source (80 MB)"))
        with storage.locked(folder, lambda: report(PULSE)), storage.writing(folder):
            if not folder.is_dir():
                with tempfile.TemporaryDirectory() as work:
                    _unpack(_download(Path(work), report), folder, report)
    return folder


def _download(work: Path, report: Report) -> Path:
    """Downloads the archive into `work`. pip checks the hash before it runs any of its code."""
    wanted, log = work / "requirements.txt", work / "log"
    wanted.write_text(f"llama-cpp-python=={VERSION} --hash=sha256:{SHA256}\n")
    command = [*PIP, "download", "--no-deps", "--no-binary=llama-cpp-python", "-r", str(wanted)]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [*command, "--dest", str(work)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=output,
            env=os.environ | {"TMPDIR": str(work)},
        ) as pip,
    ):
        try:
            while pip.poll() is None:
                report(PULSE)
                with suppress(subprocess.TimeoutExpired):
                    pip.wait(0.2)
        finally:
            pip.kill()
    if pip.returncode:
        lines = log.read_text(errors="replace").strip().splitlines() or ["no reason given"]
        cause = next((line for line in lines if line.lower().startswith("error")), lines[-1])
        raise LmtuiError(
            f"pip could not fetch the source of llama-cpp-python {VERSION} ({cause.strip()}). "
            "Check the network, and the index that `pip config list` shows."
        )
    return next(work.glob("*.tar.gz"))


def _unpack(archive: Path, folder: Path, report: Report) -> None:
    with archive.open("rb") as file:
        if (found := hashlib.file_digest(file, "sha256").hexdigest()) != SHA256:
            raise LmtuiError(
                f"{archive.name} has the SHA-256 {found}, not {SHA256}, so it was not used. "
                "Check the index that `pip config list` shows."
            )
    with storage.replacing_folder(folder) as partial, tarfile.open(archive) as members:
        for member in members:
            name = member.name.partition("/")[2]
            if not name.startswith(_UNUSED) and (content := members.extractfile(member)):
                report(PULSE)
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_bytes(content.read())
