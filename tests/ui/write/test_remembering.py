"""A long session is not read again after its model was freed, and its prefix goes when it does."""

import pytest
from driving import using

import lmtui
from lmtui.decoding.jobs import Generate
from lmtui.sessions.branch import Branch

LONG = "x y " * 200


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("LMTUI_CACHE_DISK_GB", "1")


async def test_a_freed_model_leaves_its_sessions_prefix_until_that_is_deleted(fake, cli):
    async with using(fake) as user:
        await user.ask(LONG)
        await user.until_saved()
        engine, session = user.app.context.engine, user.own.session
        request = Branch(session, session.head).request(lmtui.Settings(max_tokens=1))
        await engine.release()
        done = await engine.ask(Generate([request]))
    user.own.document.journal.close()
    name = user.own.document.journal.path.stem
    assert done.cached_tokens == len(request.ids) - 1 > 512
    (listed,) = cli("cache", "--json").json["prefixes"]
    assert (listed["session"], listed["model"]) == (name, "fake") and name in cli("cache").out
    assert cli("sessions", "--delete", name).status == 0
    assert cli("cache", "--json").json["prefixes"] == []


def test_ask_goes_on_without_reading_again_and_other_commands_save_nothing(fake, cli):
    cli("generate", LONG, "-m", fake, "--max-tokens", 2)
    assert cli("cache", "--json").json["prefixes"] == []
    cli("ask", LONG, "-m", fake, "--temperature", 0)
    assert cli("ask", "-c", "And?", "--json").json["cached_tokens"] > 512
    assert len(cli("cache", "--clear", "--json").json["removed_prefixes"]) == 1
    assert cli("ask", "-c", "And?", "--json").json["cached_tokens"] == 0
