"""Fetching llama.cpp's source, with the real pip and a tiny archive in a folder of links."""

import hashlib
import io
import os
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest

from lmtui.backends.llama import archive
from lmtui.util import paths
from lmtui.util.errors import LmtuiError

NAME = f"llama_cpp_python-{archive.VERSION}"
BACKEND = f"""
import pathlib
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    info = pathlib.Path(folder, "{NAME}.dist-info")
    info.mkdir()
    (info / "METADATA").write_text(
        "Metadata-Version: 2.1\\nName: llama_cpp_python\\nVersion: {archive.VERSION}"
    )
    return info.name
"""
FILES = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]',
    "b.py": BACKEND,
    ".git/HEAD": "",
    "vendor/llama.cpp/convert_hf_to_gguf.py": "the converter",
}


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The archive, where pip's own settings lead. The environment is an empty folder."""
    path = tmp_path / "links" / f"{NAME}.tar.gz"
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as members:
        for name, text in FILES.items():
            member = tarfile.TarInfo(f"{NAME}/{name}")
            member.size = len(text)
            members.addfile(member, io.BytesIO(text.encode()))
    settings = {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": str(path.parent)}
    for name, value in settings.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "environment").mkdir()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "environment"))
    return path


def test_the_source_is_fetched_once_through_the_users_index(published, monkeypatch):
    monkeypatch.setattr(archive, "SHA256", hashlib.sha256(published.read_bytes()).hexdigest())
    source = archive.llama_cpp_source()
    assert (source / "convert_hf_to_gguf.py").read_text() == "the converter"
    assert source.is_relative_to(sys.prefix) and not (source.parent.parent / ".git").exists()
    published.unlink()
    monkeypatch.setattr(os, "access", lambda *_: False)  # as another user of the environment
    assert archive.llama_cpp_source() == source


def test_a_read_only_environment_leaves_the_source_to_the_cache(published, monkeypatch):
    monkeypatch.setattr(archive, "SHA256", hashlib.sha256(published.read_bytes()).hexdigest())
    monkeypatch.setattr(archive, "_download", lambda *_: published)
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert archive.llama_cpp_source().is_relative_to(paths.sources_dir())


@pytest.mark.parametrize("checker", ["pip", "lmtui"])
def test_another_archive_is_refused(published, monkeypatch, checker):
    if checker == "lmtui":
        monkeypatch.setattr(archive, "_download", lambda *_: published)
    with pytest.raises(LmtuiError, match=r"DO NOT MATCH THE HASHES|has the SHA-256"):
        archive.llama_cpp_source()
    assert not list(paths.environment_dir().iterdir())


def test_the_archive_is_of_the_pinned_release():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"llama-cpp-python=={archive.VERSION}" in str(project)
