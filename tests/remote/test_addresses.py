"""Where requests go, and where keys do."""

import os

import pytest
from driving import using

import lmtui
from lmtui import LmtuiError


@pytest.fixture
def proxy(chat_server, monkeypatch):
    """It answers what it is asked to pass on, so nothing leaves this machine."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    server = chat_server()
    monkeypatch.setenv("http_proxy", server.url)
    return server


def test_an_address_is_enough_to_choose_the_server(chat_server, cli, monkeypatch):
    url = chat_server().url
    monkeypatch.setenv("LMTUI_BACKEND", "llama")
    assert cli("next", "hi", "--url", url, "--json").json["candidates"][0]["text"] == "One"
    assert lmtui.load(url=url).info.backend == "server"
    assert "--url names a server" in cli("next", "hi", "--url", url, "-b", "torch").err


def test_a_configured_address_waits_for_the_server_backend(chat_server, cli, fake, monkeypatch):
    server = chat_server()
    monkeypatch.setenv("LMTUI_URL", server.url)
    assert cli("next", "hi", "-m", fake, "--json").json["candidates"][0]["text"] == "The"
    assert not server.keys


@pytest.mark.parametrize("base", ["/v1beta/openai", "/api/v1", "/openai"])
def test_a_base_keeps_its_own_path(chat_server, base):
    model = lmtui.load(url=chat_server(base=base).url + base + "/")
    assert model.next("hi").candidates[0].text == "One"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_this_machine_is_reached_without_the_proxy(chat_server, proxy, host):
    server = chat_server()
    lmtui.load(url=f"http://{host}:{server.server_port}").next("hi")
    assert server.bodies and not proxy.keys


def test_another_machine_is_reached_through_the_proxy(chat_server, proxy, monkeypatch):
    monkeypatch.setattr("lmtui.remote.addresses._is_loopback", lambda host: False)
    server = chat_server()
    lmtui.load(url=server.url)
    assert proxy.bodies and not server.keys
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    lmtui.load(url=server.url)
    assert server.bodies


def test_each_key_goes_to_its_own_address(chat_server, monkeypatch):
    first, second, stranger = chat_server(key="a=="), chat_server(key="b"), chat_server()
    monkeypatch.setenv("LMTUI_API_KEY", f"{first.url}/v1=a==, {second.url}=b")
    lmtui.load(url=f"{first.url},{second.url},{stranger.url}")
    keys = [set(each.keys) for each in (first, second, stranger)]
    assert keys == [{"Bearer a=="}, {"Bearer b"}, {None}]


@pytest.mark.parametrize("start", ["flag", "variable", "python"])
def test_a_bare_key_is_for_the_first_address_alone(chat_server, cli, monkeypatch, start):
    own, other = chat_server(key="ses,ame="), chat_server(key="another")
    monkeypatch.setenv("LMTUI_API_KEY", "ses,ame=")
    monkeypatch.setenv("LMTUI_URL", own.url if start == "variable" else other.url)
    if start == "python":
        lmtui.load(url=own.url)
    else:
        flags = ["--url", f"{own.url}/v1"] if start == "flag" else []
        assert cli("next", "hi", "-b", "server", *flags).status == 0
    with pytest.raises(LmtuiError, match=f"Set LMTUI_API_KEY={other.url}=KEY"):
        lmtui.load(url=other.url)
    assert set(other.keys) == {None}


@pytest.mark.parametrize("keys", ["http://127.0.0.1:1 sesame", "http://127.0.0.1:x=sesame"])
def test_a_mistyped_key_is_not_quoted(chat_server, monkeypatch, keys):
    monkeypatch.setenv("LMTUI_API_KEY", keys)
    with pytest.raises(LmtuiError, match="LMTUI_API_KEY") as caught:
        lmtui.load(url=chat_server().url)
    assert "sesame" not in str(caught.value)


async def test_an_address_that_is_typed_in_the_app_gets_no_key(chat_server, fake, monkeypatch):
    server = chat_server()
    monkeypatch.setenv("LMTUI_API_KEY", "sesame")
    async with using(fake) as user:
        await user.ask(f"/model {server.url}")
        await user.until("server OpenAI API")
        await user.ask("Hello")
        assert user.answer == "One two three"
    assert set(server.keys) == {None}
