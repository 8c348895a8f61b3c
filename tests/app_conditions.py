"""Conditions to put the app in: killed, or with no model."""

import shutil
from pathlib import Path

from lmtui.host.engine import Engine
from lmtui.util import paths


async def kill(user, monkeypatch):
    """The next app gets the data folder as it is now, before this one saves on its way out."""
    await user.until_saved()
    folder = Path.cwd() / f"after-kill-{len(list(Path().glob('after-kill-*')))}"
    shutil.copytree(paths.state_dir().parent, folder / "lmtui")
    monkeypatch.setenv("XDG_DATA_HOME", str(folder))


def without_a_model(monkeypatch):
    """For a test of editing alone: no model process starts, and every job gives nothing."""

    async def ready(engine):
        pass

    async def run(engine, job):
        return
        yield

    monkeypatch.setattr(Engine, "ready", ready)
    monkeypatch.setattr(Engine, "run", run)
