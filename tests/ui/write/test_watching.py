"""`/serve` and the list of requests, with real clients on loopback and on a socket."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx2
import openai
import pytest
from driving import using, where
from fake_model import ANSWER, CONTINUATION, fake_vector
from serving import ENDLESS, HELLO, KEY

import lmtui
from lmtui.server.control import running_servers, set_overrides
from lmtui.server.exchange import Overrides
from lmtui.server.log import served_requests
from lmtui.sessions.journal import read_session
from lmtui.util import paths

FAKE = {"backend": "llama", "quant": "F16", "threads": 1}
CAT = {"prompt": "The cat sat on the", "temperature": 0}


@asynccontextmanager
async def client_of(url, key=None):
    path = url.removeprefix("unix:") if url.startswith("unix:") else None
    async with httpx2.AsyncClient(
        base_url="http://localhost/v1" if path else url,
        transport=httpx2.AsyncHTTPTransport(uds=path),
        headers={"Authorization": f"Bearer {key}", "User-Agent": "[b]agent/1"},
        timeout=60,
    ) as client:
        yield client


async def complete(client, **fields):
    reply = await client.post("/completions", json=CAT | fields)
    return reply.json()["choices"][0]["text"]


async def chat(client, messages):
    reply = await client.post("/chat/completions", json={"messages": messages, "temperature": 0})
    return reply.json()["choices"][0]["message"]


async def listed(user, number):
    watching = user.own.watching
    await user.until(lambda: sum(not each.running for each in watching.requests) == number)


@pytest.fixture(autouse=True)
def outside_tmux(monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)


async def test_the_app_serves_until_it_is_told_to_stop_and_stores_no_key(fake):
    async with using(fake) as user:
        with socket.create_server(("127.0.0.1", 0)) as taken:
            await user.send(f"/serve {taken.getsockname()[1]}")
        assert "Choose another with /serve PORT" in user.message
        await user.send("/serve everywhere")
        assert "not 'everywhere'" in user.message
        await user.send("/requests")
        await user.until("/serve answers them")
        await user.press("backspace")
        assert "Requests" not in user.screen

        await user.send("/serve 0")
        url = user.app.context.serving.listener.url
        await user.until(f"Point a client of OpenAI's API at {url}")
        assert "serving" in user.screen.splitlines()[0]
        await user.command("/serve")
        await user.press("enter")
        key = user.app.clipboard
        assert key.startswith("lmtui-") and key not in user.screen

        async with openai.AsyncOpenAI(base_url=url, api_key=key) as client:
            for change in ("/free", "/model " + str(fake), ""):
                reply = await client.chat.completions.create(
                    model="any", messages=HELLO, temperature=0
                )
                assert reply.choices[0].message.content == ANSWER
                if change:
                    await user.command(change)
                    await user.rest()
        await listed(user, 3)
        assert "AsyncOpenAI" in user.screen

        await user.command("/serve off")
        await user.until("The server has stopped.")
        assert "serving" not in user.screen.splitlines()[0] and not running_servers()
        async with client_of(url, key) as client:
            with pytest.raises(httpx2.ConnectError):
                await complete(client)

        paths.config_file().parent.mkdir(parents=True, exist_ok=True)
        paths.config_file().write_text("record = false\n")
        await user.command("/serve 0")
        await user.until("Recording is off")
    stored = [path for path in paths.state_dir().parent.rglob("*") if path.is_file()]
    assert paths.requests_file() in stored
    assert not [path for path in stored if key.encode() in path.read_bytes()]


async def test_following_and_opening_requests_keeps_the_users_session(fake, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "lm.sock"
    async with using(fake) as user, client_of(f"unix:{path}") as client:
        await user.ask("My own question")
        own, settings = user.own.document.journal, user.own.setup.chosen
        await user.send(f"/serve {path}")
        watching = user.own.watching

        async with client.stream("POST", "/completions", json=ENDLESS | {"stream": True}):
            await user.until(lambda: watching.preview and len(watching.preview.session.nodes) > 5)
            assert "Requests · following" in user.screen and "My own" not in user.screen
            assert "sampler" in user.screen
        await chat(client, HELLO)
        await listed(user, 2)
        await user.until(lambda: watching.preview.id == watching.requests[1].id)
        assert "Least certain token" in user.screen and "Hello" in user.screen
        row = next(line for line in user.screen.splitlines()[::-1] if "[b]agent/1" in line)
        assert row.strip("│ ").endswith("mat")

        assert "? why read again" in user.screen
        await user.click(*where(user, "hung up"))
        await chat(client, [{"role": "user", "content": "Another"}])
        await listed(user, 3)
        assert "Requests · paused" in user.screen and watching.at == 0
        await user.press("space")
        await user.until("The cat sat on the mat")
        assert watching.at == 2
        await user.press(*"hi")
        assert user.app.base.field.text == "hi" and "My own question" in user.screen
        assert not watching.is_following

        await user.press("ctrl+u", "shift+tab", "alt+m")  # it shows the text that it works on
        assert "My own question" in user.screen
        await user.press("alt+m", "shift+tab", "up")
        await user.until("Hello")
        await user.press("enter")
        assert [each.text for each in user.branch.passages] == ["Hello", ANSWER]
        await user.press("tab", "2")
        await user.rest()
        assert len(user.leaves) == 2
        again = [*HELLO, {"role": "assistant", "content": ANSWER}, *HELLO]
        assert (await chat(client, again))["content"] == ANSWER

        await user.send("/requests")
        await listed(user, 4)
        await user.press("up", "up", "alt+c")  # the session that is open already
        await user.until(lambda: user.app.clipboard == ANSWER)
        await user.ask("And then?")
        opened, nodes = user.own.document.journal, len(user.own.session.nodes)
        await user.send("/my-session")
        assert [each.text for each in user.branch.passages] == ["My own question", ANSWER]
        assert (user.own.document.journal.path, user.own.setup.chosen) == (own.path, settings)
        assert len(read_session(opened.path).nodes) == nodes
    assert not path.exists()


@pytest.mark.parametrize(("role", "speaker"), [("tool", "Tool result"), ("assistant", "Assistant")])
async def test_a_live_request_names_who_spoke_last(fake, tmp_path_factory, role, speaker):
    path = tmp_path_factory.mktemp("s") / "lm.sock"
    body = {"messages": [*HELLO, {"role": role, "content": "Sunny"}], "max_tokens": 1}
    async with using(fake) as user, client_of(f"unix:{path}") as client:
        await user.send(f"/serve {path}")
        await client.post("/chat/completions", json=body)
        await listed(user, 1)
        await user.until(speaker)
        assert user.own.watching.preview.is_live and "You" not in user.screen


async def test_a_second_app_sees_why_a_prompt_was_read_again_and_its_overrides_end_with_it(
    fake, tmp_path
):
    def at(time):
        return [{"role": "system", "content": f"It is {time} now. " + "Be brief. " * 20}, *HELLO]

    server = await asyncio.to_thread(lmtui.serve, fake, port=0, key=KEY, **FAKE)
    with server:
        async with client_of(server.url, KEY) as client:
            async with using(fake, size=(120, 40)) as user:
                await chat(client, at("09:15:07"))
                await chat(client, at("09:16:44"))
                await user.send("/requests")
                await listed(user, 2)
                miss = user.own.watching.chosen.miss
                await user.press("?")
                for told in (
                    "A date or time changed",
                    f"at token {miss.token + 1}, in message 1 (system)",
                    "09:1▸5:07",
                    "09:1▸6:44",
                    f"{miss.tokens} tokens had to be read again",
                ):
                    assert told in user.screen
                await user.press("escape", "escape")

                await user.send("/temperature 0")
                await user.send(f"/steer {fake_vector(tmp_path / 'bed.gguf')} 2")
                await user.rest()
                assert await complete(client) == CONTINUATION
                await user.send("/override")
                await user.until("Served requests now get")
                assert "overriding" in user.screen.splitlines()[0]
                assert await complete(client, temperature=2) == " bed."
                await user.send("/top-k 3")
                await user.until("top_k 3")
                applied = running_servers()[0].overrides

                await user.press("shift+tab", "home", "enter")
                assert user.own.setup.chosen.top_k == 3
                assert user.app.context.applied.intervention == applied.intervention
                await user.send("/override off")
                await user.until("no longer apply")
                assert await complete(client) == CONTINUATION
                own = Overrides(settings={"min_p": 0.1})
                await asyncio.to_thread(set_overrides, server.listener.id, own)
                await user.send("/override on")
                await user.until("Served requests now get")
                assert "min_p 0.1" in user.message
            assert running_servers()[0].overrides == own
            assert await complete(client) == CONTINUATION
    overridden = [bool(each.overrides.summary) for each in served_requests()]
    assert overridden == [False, False, False, True, False, True]
