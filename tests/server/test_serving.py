"""`lmtui serve` on the fake model, as its clients meet it."""

import json
import math
import os
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import openai
import pytest
from fake_model import ANSWER, CONTINUATION, HEAD_PUSH, ODDS, pushed_odds
from msgspec import structs
from serving import ENDLESS, HELLO, KEY, Recorder, http_client, until

import lmtui
from lmtui import LmtuiError, Token
from lmtui.backends.intervention import Intervention
from lmtui.host.engine import Engine
from lmtui.server import routes
from lmtui.server.exchange import Overrides
from lmtui.server.listening import Endpoint, Listener

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the route for completions

FAKE = {"backend": "llama", "quant": "F16", "threads": 1}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "nap",
            "parameters": {
                "type": "object",
                "properties": {"where": {"enum": ["mat", "bed"]}},
                "required": ["where"],
                "additionalProperties": False,
            },
        },
    }
]


@pytest.fixture(scope="module")
def served(fake, tmp_path_factory):
    recorder = Recorder()
    with pytest.MonkeyPatch.context() as patch:
        for kind in ("CONFIG", "DATA", "STATE"):
            patch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp("home")))
        server = lmtui.serve(fake, port=0, key=KEY, observer=recorder, record=False, **FAKE)
    with server:
        yield server, recorder


@pytest.fixture
def server(served):
    return served[0]


@pytest.fixture
def recorder(served):
    until(lambda: not served[1].open)
    served[1].__init__()
    return served[1]


@pytest.fixture(scope="module")
def client(served):
    with openai.OpenAI(base_url=served[0].url, api_key=KEY, max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def http(served):
    with http_client(served[0]) as client:
        yield client


@pytest.fixture(scope="module")
def model(fake):
    with lmtui.load(fake, **FAKE) as model:
        yield model


def chat(client, messages=HELLO, **fields):
    return client.chat.completions.create(model="gpt-4o", messages=messages, **fields)


def test_any_model_is_accepted_and_the_reply_names_the_real_one(client, fake, model, recorder):
    reply = chat(client, temperature=0, user="ada", metadata={"run": "7"})
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason, choice.logprobs) == (ANSWER, "stop", None)
    assert [reply.model] == [each.id for each in client.models.list()] == [str(fake)]
    assert reply.usage.prompt_tokens == len(model.prompt("Hello").ids)
    tokens = reply.usage.completion_tokens
    assert recorder.heard == ["began", "prompted", *["Token"] * tokens, "Done", "ended"]
    (exchange,) = recorder.closed
    assert (exchange.body["user"], exchange.body["metadata"]) == ("ada", {"run": "7"})
    assert "OpenAI" in exchange.client and KEY not in repr(exchange)


def test_each_choice_has_the_tokens_and_probabilities_of_generate(client, model):
    reply = chat(client, n=3, seed=5, top_p=0.95, logprobs=True, top_logprobs=2)
    events = list(model.generate("Hello", samples=3, seed=5, top_p=0.95))
    for choice in reply.choices:
        own = [e for e in events if isinstance(e, Token) and e.sample == choice.index][:-1]
        listed = choice.logprobs.content
        assert "".join(each.token for each in listed) == choice.message.content
        assert [each.token for each in listed] == [each.text for each in own]
        assert [each.logprob for each in listed] == pytest.approx([each.logprob for each in own])
        assert [math.exp(top.logprob) for each in listed for top in each.top_logprobs] == (
            pytest.approx([top.p for each in own for top in each.candidates[:2]])
        )
    assert len({each.message.content for each in reply.choices}) > 1


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"stop": ["at, an"]}, "stop"),
        ({"max_completion_tokens": 3}, "length"),
        ({"extra_body": THINKING}, "stop"),
        ({"tools": TOOLS, "tool_choice": "required", "extra_body": THINKING}, "tool_calls"),
    ],
)
def test_a_stream_adds_up_to_the_whole_reply(client, fields, reason):
    fields = fields | {"temperature": 0, "seed": 0, "logprobs": True}
    whole = chat(client, **fields)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True}, **fields)
    parts, (choice,) = [each.choices[0] for each in chunks], whole.choices
    message, deltas = choice.message.to_dict(), [each.delta.to_dict() for each in parts]
    for key in ("content", "reasoning_content"):
        assert "".join(each.get(key, "") for each in deltas) == (message.get(key) or "")
    calls = [call for each in deltas for call in each.get("tool_calls", ())]
    assert calls == [{"index": 0} | call for call in message.get("tool_calls", ())]
    streamed = [token for each in parts if each.logprobs for token in each.logprobs.content]
    assert [each.token for each in streamed] == [each.token for each in choice.logprobs.content]
    assert parts[-1].finish_reason == choice.finish_reason == reason
    assert last.usage.total_tokens == whole.usage.total_tokens
    if "stop" in fields:
        assert message["content"] == "The cat sat on the m"
    if fields.get("extra_body") and reason == "stop":
        assert (message["reasoning_content"], message["content"]) == ("hmm", ANSWER)
    if "tools" in fields:
        assert json.loads(calls[0]["function"]["arguments"])["where"] in ("mat", "bed")


def test_a_response_format_is_enforced(client):
    schema = {"name": "nap", "schema": TOOLS[0]["function"]["parameters"]}
    reply = chat(client, response_format={"type": "json_schema", "json_schema": schema}, seed=0)
    assert json.loads(reply.choices[0].message.content)["where"] in ("mat", "bed")


def test_a_last_message_of_the_assistant_is_gone_on_with(client):
    begun = [*HELLO, {"role": "assistant", "content": "The cat sat on the"}]
    assert chat(client, begun, temperature=0).choices[0].message.content == CONTINUATION


def test_a_later_turn_finds_the_earlier_one_cached(client):
    messages = [{"role": "user", "content": "A turn of its own"}]
    first = chat(client, messages, temperature=0)
    second = chat(client, [*messages, first.choices[0].message.to_dict(), *HELLO])
    assert first.usage.prompt_tokens_details.cached_tokens < 10
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens - 1


def test_completions_echo_their_prompts_with_probabilities(client, model):
    text = "The cat sat on the"
    asked = {"model": "", "temperature": 0, "echo": True, "logprobs": 1, "max_tokens": 1}
    reply = client.completions.create(prompt=[text, "A dog"], **asked)
    assert [each.text for each in reply.choices] == [text + " mat", "A dog sat"]
    logprobs = reply.choices[0].logprobs
    assert logprobs.tokens == ["The", " cat", " sat", " on", " the", " mat"]
    assert logprobs.text_offset == [0, 3, 7, 11, 14, 18] and logprobs.token_logprobs[0] is None
    odds = [math.exp(each) for each in logprobs.token_logprobs[1:]]
    assert odds == pytest.approx([0.7, 0.99, 0.99, 0.99, 0.5], abs=0.01)
    ids = model.tokenizer.encode(text)
    parts = [e.choices[0] for e in client.completions.create(prompt=ids, stream=True, **asked)]
    assert "".join(each.text for each in parts) == text + " mat"
    assert [at for each in parts for at in each.logprobs.text_offset] == logprobs.text_offset
    scored = client.completions.create(prompt=text, **asked | {"max_tokens": 0}).choices[0]
    assert (scored.text, scored.finish_reason) == (text, "length")


def image(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.parametrize(
    ("route", "body", "param"),
    [
        ("chat/completions", {}, "messages"),
        ("chat/completions", {"messages": [{"role": "cat", "content": ""}]}, "messages"),
        ("chat/completions", {"messages": [{"role": "user", "content": "x" * 5000}]}, "messages"),
        ("chat/completions", {"messages": HELLO, "temperature": "hot"}, "temperature"),
        ("chat/completions", {"messages": HELLO, "temprature": 0}, "temprature"),
        ("chat/completions", {"messages": HELLO, "min_tokens": 5}, "min_tokens"),
        ("chat/completions", {"messages": HELLO, "modalities": ["audio"]}, "modalities"),
        ("chat/completions", {"messages": HELLO, "n": 0}, "n"),
        ("chat/completions", {"messages": HELLO, "beams": 2}, "beams"),
        ("chat/completions", {"messages": HELLO, "tools": [{"type": "web_search"}]}, "tools"),
        ("chat/completions", {"messages": HELLO, "logit_bias": {"99999": 1}}, None),
        ("completions", {"prompt": "a", "suffix": "b"}, "suffix"),
        ("completions", {"prompt": "a", "best_of": 3}, "best_of"),
        ("completions", {"prompt": [1.5]}, "prompt"),
        ("completions", {"prompt": [10**30]}, None),
        ("completions", {"prompt": "a", "guided_regex": "(", "stream": True}, None),
        ("completions", [], None),
    ],
)
def test_a_bad_request_is_refused_by_the_name_of_its_field(http, route, body, param):
    reply = http.post(route, json=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert reply.json()["error"]["type"] == "invalid_request_error"


def test_an_images_path_or_address_is_never_opened(http, tmp_path):
    os.mkfifo(pipe := tmp_path / "cat.png")  # opening it would never return
    with socket.create_server(("127.0.0.1", 0)) as bait:
        bait.setblocking(False)
        for url in (str(pipe), pipe.as_uri(), f"http://127.0.0.1:{bait.getsockname()[1]}/cat.png"):
            assert http.post("chat/completions", json={"messages": image(url)}).status_code == 400
        with pytest.raises(BlockingIOError):
            bait.accept()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer sesame"}, 401),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost:9000"}, 200),  # as through a tunnel
    ],
)
def test_only_a_local_program_with_the_key_is_answered(http, headers, status):
    reply = http.get("models", headers=headers)
    assert reply.status_code == status and KEY not in reply.text


def test_limits_and_mistakes_are_answered_in_openais_form(server, http, recorder, monkeypatch):
    assert "/v1/completions" in http.post("embeddings").json()["error"]["message"]
    assert "not valid JSON" in http.post("completions", content=b"{\xff").json()["error"]["message"]
    with socket.create_connection(("127.0.0.1", httpx2.URL(server.url).port)) as raw:
        raw.sendall(
            f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
            f"Content-Length: {routes.MAX_BODY_BYTES + 1}\r\n\r\n".encode()
        )
        assert raw.recv(12) == b"HTTP/1.1 413"  # with none of the body sent
    monkeypatch.setattr(routes, "MAX_BODY_BYTES", 200)
    assert http.post("completions", content=iter([b" " * 150] * 2)).status_code == 413
    monkeypatch.setattr(routes, "MAX_REQUESTS", 1)
    with http.stream("POST", "completions", json=ENDLESS | {"stream": True, "n": 8}):
        assert http.post("completions", json=ENDLESS).status_code == 429


@pytest.mark.parametrize("stream", [True, False])
def test_a_request_joins_the_running_one_and_a_hang_up_stops_that(server, client, recorder, stream):
    body = json.dumps(ENDLESS | {"n": 8, "stream": stream})
    with socket.create_connection(("127.0.0.1", httpx2.URL(server.url).port)) as raw:
        raw.sendall(
            f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        until(lambda: "Token" in recorder.heard)
        assert chat(client, temperature=0).choices[0].message.content == ANSWER
        (endless,) = recorder.open
    until(lambda: not recorder.open and not server.engine.process.is_busy)
    assert endless.hung_up and not any(each.done for each in endless.choices)


def test_a_crash_costs_only_a_request_that_was_alone(server, http, model, recorder, monkeypatch):
    kills = [2, 1]  # how many requests are being written at each, last first

    def wrote(exchange, event):
        if kills and sum(each.completion_tokens > 0 for each in recorder.open) == kills[-1]:
            kills.pop()
            os.kill(server.engine.process.pid, signal.SIGKILL)

    monkeypatch.setattr(recorder, "wrote", wrote)
    alone = http.post("completions", json=ENDLESS)
    assert alone.status_code == 500 and "SIGKILL" in alone.text
    with ThreadPoolExecutor() as pool:
        bodies = [ENDLESS | {"max_tokens": 500, "seed": seed} for seed in (1, 2)]
        together = [pool.submit(http.post, "completions", json=body) for body in bodies]
    assert not kills
    for seed, reply in enumerate(together, 1):
        *_, done = model.generate("The cat", chat=False, max_tokens=500, seed=seed, bias={1: -100})
        assert reply.result().json()["choices"][0]["text"] == done.text


def test_overrides_reach_the_model_and_the_record(server, client, recorder, monkeypatch):
    overrides = Overrides(intervention=Intervention.of(ablate="2.2"), settings={"max_tokens": 1})
    monkeypatch.setattr(server.listener.application, "overrides", overrides)
    reply = client.completions.create(model="", prompt="on the", logprobs=4, max_tokens=9)
    (top,) = reply.choices[0].logprobs.top_logprobs
    pushed = pushed_odds(" the", HEAD_PUSH)[" bed"]
    assert math.exp(top[" bed"]) == pytest.approx(pushed, abs=0.01) != ODDS[" the"][" bed"]
    assert recorder.closed[0].overrides == overrides and recorder.closed[0].model.applied


def test_llm_gets_its_answer(server, tmp_path, monkeypatch):
    from click.testing import CliRunner
    from llm.cli import cli

    monkeypatch.setenv("LLM_USER_PATH", str(tmp_path))
    entry = {"model_id": "own", "model_name": "any", "api_base": server.url, "api_key_name": "own"}
    Path("extra-openai-models.yaml").write_text(json.dumps([entry]))
    Path("keys.json").write_text(json.dumps({"own": KEY}))
    result = CliRunner().invoke(cli, ["-m", "own", "-o", "temperature", "0", "--no-log", "Hello"])
    assert result.output == ANSWER + "\n"


def test_the_command_serves_a_private_socket_that_our_own_backend_can_front(fake, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "lm.sock"
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(str(path))
    flags = [each for name, value in FAKE.items() for each in (f"--{name}", str(value))]
    command = [sys.executable, "-m", "lmtui", "serve", "-m", fake, "--socket", path, "--json"]
    with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE) as child:
        try:
            started = json.loads(child.stdout.readline())
            assert (started["url"], started["key"]) == (f"unix:{path}", None)
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            with pytest.raises(LmtuiError, match="A server is listening"):
                lmtui.serve(fake, socket=path)
            with lmtui.serve(url=started["url"], port=0) as front, http_client(front) as http:
                body = {"messages": HELLO, "temperature": 0, "n": 2, "logprobs": True}
                choices = http.post("chat/completions", json=body).json()["choices"]
                refused = http.post("chat/completions", json=body | {"typical_p": 0.5})
            assert [each["message"]["content"] for each in choices] == [ANSWER] * 2
            assert math.exp(choices[1]["logprobs"]["content"][1]["logprob"]) == (
                pytest.approx(0.7, abs=0.01)
            )
            assert refused.status_code == 400 and "typical-p" in refused.text
            assert json.loads(child.stdout.readline())["event"] == "request"
        finally:
            child.terminate()
            child.communicate()
    assert child.returncode == 128 + signal.SIGTERM and not path.exists()


async def test_a_port_always_has_a_key_and_no_file_is_replaced(monkeypatch):
    engine = Engine(lmtui.ModelOptions())
    monkeypatch.setenv("LMTUI_SERVE_KEY", " ")
    async with Listener(engine, Endpoint(port=0)) as made:
        assert made.has_made_key and len(made.key) > 32
        with pytest.raises(LmtuiError, match="Could not listen on port"):
            Listener(engine, Endpoint(port=httpx2.URL(made.url).port))
    monkeypatch.setenv("LMTUI_SERVE_KEY", KEY)
    async with Listener(engine, Endpoint(port=0)) as given:
        assert (given.key, given.has_made_key) == (KEY, False)
    Path("notes").write_text("mine")
    with pytest.raises(LmtuiError, match="already a file"):
        Listener(engine, Endpoint(socket="notes"))
    assert Path("notes").read_text() == "mine"


def test_an_idle_gpu_is_freed_and_the_next_request_loads_the_model(server, client, monkeypatch):
    engine = server.engine
    assert not engine.holds_idle_gpu(1e-9)
    monkeypatch.setattr(engine, "info", structs.replace(engine.info, device="cuda:0"))
    monkeypatch.setattr(engine, "_used", engine._used - 31 * 60)
    until(lambda: engine.state == "unloaded")
    assert chat(client, temperature=0).choices[0].message.content == ANSWER
