"""What a server records of its requests, why they were read again, and who may change them."""

import json
import stat
import subprocess
import sys

import httpx2
import pytest
from fake_model import ANSWER
from serving import ENDLESS, HELLO, KEY, http_client, until
from support import SMOL

import lmtui
from lmtui import LmtuiError
from lmtui.backends.intervention import Intervention
from lmtui.server.control import running_servers, set_overrides
from lmtui.server.exchange import Overrides
from lmtui.server.log import LiveRequest, RequestLog
from lmtui.sessions import store
from lmtui.sessions.branch import Branch
from lmtui.sessions.journal import Journal, read_session
from lmtui.sessions.records import NameRecord
from lmtui.util import paths

FAKE = {"backend": "llama", "quant": "F16", "threads": 1}
RULES = (
    "You look after a house with two cats. Answer briefly, and never guess what you can look up."
)


def said(role, content):
    return {"role": role, "content": content}


def tool(name):
    about = f"Looks up the {name} for the place that the user names."
    return {"type": "function", "function": {"name": name, "description": about, "parameters": {}}}


def send(http, messages=None, **body):
    """Returns a request's line in the log, and its first choice."""
    route, asked = ("chat/", {"messages": messages}) if messages else ("", {})
    reply = http.post(f"{route}completions", json={"temperature": 0} | asked | body).json()

    def logged():
        return [each for each in lmtui.served_requests() if reply["id"].endswith(each.id)]

    until(logged)
    return logged()[0], reply["choices"][0]


def stored():
    return [path for path in paths.sessions_dir().parent.rglob("*") if path.is_file()]


def test_a_conversation_is_one_tree_which_the_user_can_take_and_delete(fake):
    log = RequestLog()
    with lmtui.serve(fake, port=0, key=KEY, **FAKE) as server, http_client(server) as http:
        first, choice = send(http, HELLO, user="ann", logprobs=True, metadata={"key": KEY})
        messages = [*HELLO, choice["message"], said("user", "Go on")]
        second, choice = send(http, messages, n=2)
        session = read_session(second.path)
        branch = Branch(session, second.node)
        assert (second.session, second.miss, first.fields["user"]) == (first.session, None, "ann")
        assert [each.text for each in branch.passages] == ["Hello", ANSWER, "Go on", ANSWER]
        assert len(branch.ids()) == second.prompt_tokens + second.completion_tokens / 2
        assert first.node in [each.id for each in session.lineage(second.node)]
        least = min(branch.answer.tokens, key=lambda node: node.logprob)
        assert (second.least_certain.node, second.least_certain.text) == (least.id, least.text)

        journal = Journal.open(second.path)
        journal.session.record(NameRecord(first.node, "mine"))
        journal.flush()
        mine = journal.path.read_bytes()
        third, _ = send(http, [*messages, choice["message"], said("user", "More")])
        journal.close()
        copy = read_session(third.path)
        assert second.path == journal.path == store.find_session() != third.path
        assert journal.path.read_bytes() == mine and not copy.names
        assert second.node in [each.id for each in copy.lineage(third.node)]

        leaked, _ = send(http, [said("user", f"OPENAI_API_KEY={KEY}")])
        raw, _ = send(http, prompt=["The cat", "on the"], max_tokens=2)
        assert not leaked.session and Branch(read_session(raw.path), raw.node).answer.text
        assert log.poll() and not log.poll() and len(log.requests) == 5
        assert not any(KEY.encode() in path.read_bytes() for path in stored())
        assert {stat.S_IMODE(path.stat().st_mode) for path in stored()} == {0o600}
        for request in (first, raw):
            store.delete_session(request.path)
        assert log.poll() and log.requests == [third, leaked]
        assert not paths.live_request_file().exists()

        live = LiveRequest()
        with http.stream("POST", "completions", json=ENDLESS | {"stream": True}):
            until(lambda: live.poll() and live.tokens)
            assert live.start.message == "The cat" and live.tokens[0].candidates
    assert log.poll() and log.requests[-1].id == live.start.id and not running_servers()
    written = Branch(read_session(log.requests[-1].path), log.requests[-1].node).answer.tokens
    assert [each.token for each in written[: len(live.tokens)]] == [t.id for t in live.tokens]


def test_a_miss_quotes_nothing_of_a_deleted_session(fake):
    with lmtui.serve(fake, port=0, **FAKE) as server, http_client(server) as http:
        first, _ = send(http, prompt=f"Ann: {RULES}", max_tokens=1)
        second, _ = send(http, prompt=f"Bob: {RULES}", max_tokens=1)
        assert (second.miss.cause, second.miss.was[:3]) == ("message", "Ann")
        store.delete_session(first.path)
        assert [each.miss.was for each in lmtui.served_requests()] == [""]
        store.delete_session(second.path)
        third, _ = send(http, prompt=f"Cyd: {RULES}", max_tokens=1)
    assert (third.miss.was, third.miss.now[:3]) == ("", "Cyd")


def test_the_cap_drops_the_oldest_sessions_but_none_that_was_touched(fake):
    with lmtui.serve(fake, port=0, record_mb=0.05, **FAKE) as server, http_client(server) as http:
        touched, _ = send(http, HELLO)
        store.rename_session(store.find_session(touched.session), "Mine")
        later = [send(http, [said("user", f"Hello {number}")])[0] for number in range(10)]
    kept = [each for each in later if each.path]
    assert 1 < len(kept) < 10 and kept == later[-len(kept) :]
    assert sum(each.path.stat().st_size for each in kept) < 50_000
    assert list(lmtui.served_requests()) == [touched, *kept]
    assert [each.title for each in store.saved_sessions(served=False)] == ["Mine"]


def test_the_command_takes_overrides_from_flags_and_from_another_process(fake):
    flags = [each for name, value in FAKE.items() for each in (f"--{name}", str(value))]
    command = [sys.executable, "-m", "lmtui", "serve", "-m", fake, "--port", "0", "--json"]
    command += ["--no-record", "--max-tokens", "2", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            started = json.loads(child.stdout.readline())
            headers = {"Authorization": f"Bearer {started['key']}"}

            def ask(time):
                messages = [said("system", f"It is {time}. {RULES}"), *HELLO]
                body = {"messages": messages, "temperature": 0}
                url = f"{started['url']}/chat/completions"
                httpx2.post(url, json=body, headers=headers, trust_env=False)
                return json.loads(child.stdout.readline())

            assert ask("09:15")["overrides"]["settings"] == {"max_tokens": 2}
            line = ask("09:16")
            assert (line["completion_tokens"], line["session"]) == (2, "")
            assert (line["miss"]["cause"], line["miss"]["now"]) == ("time", "")
            (server,) = running_servers()
            with pytest.raises(LmtuiError, match="cannot be switched off"):
                set_overrides(server.id, Overrides(intervention=Intervention.of(ablate="99.1")))
            wanted = Overrides(intervention=Intervention.of(ablate="1.1"), settings={"top_k": 1})
            set_overrides(server.id, wanted)
            assert running_servers()[0].overrides == wanted
            assert json.loads(child.stdout.readline())["event"] == "overrides"
            line = ask("09:16")
            assert line["overrides"]["intervention"] == {"ablated": [[1, 1]]}
            assert line["completion_tokens"] > 2 and line["miss"]["cause"] == "overrides"
        finally:
            child.terminate()
            child.communicate()
    assert not stored()


@pytest.mark.slow
def test_each_planted_cause_of_a_miss_is_located():
    options = {"backend": "llama", "context": 1024, "chat_template": "hermes"}
    with lmtui.serve(SMOL, port=0, **options) as server, http_client(server) as http:

        def turn(time, tools, *later):
            messages = [said("system", f"The time is {time}. {RULES}"), said("user", "Hi"), *later]
            tools = [tool(name) for name in tools]
            request, choice = send(http, messages, tools=tools, tool_choice="none", max_tokens=6)
            return request, [*later, choice["message"], said("user", "Go on")]

        order = ["weather", "news"]
        first, later = turn("09:15", order)
        clean, later = turn("09:15", order, *later)
        timed, later = turn("09:47", order, *later)
        swapped, later = turn("09:47", order[::-1], *later)
        written = later[-2]["content"]
        later[-2] = said("assistant", f"**{written}**")
        edited, _ = turn("09:47", order[::-1], *later)
        other, _ = send(http, [said("user", "Name a colour.")], max_tokens=1)
    assert first.miss is clean.miss is other.miss is None
    assert first.session == edited.session != other.session
    misses = [each.miss for each in (timed, swapped, edited)]
    assert [(each.cause, each.message, each.role, each.earlier) for each in misses] == [
        ("time", 0, "system", clean.id),
        ("tool_order", None, "tools", timed.id),
        ("reply", 8, "assistant", swapped.id),
    ]
    assert [(each.was[:4], each.now[:2]) for each in misses] == [
        ("15. ", "47"),
        ("weat", "ne"),
        (written[:4], "**"),
    ]
    for request, miss in zip((timed, swapped, edited), misses, strict=True):
        assert miss.token == request.cached_tokens and 0 < miss.seconds < request.seconds
        assert 0 < miss.tokens < request.prompt_tokens - miss.token
    assert misses[0].tokens > 0.7 * timed.prompt_tokens and misses[2].tokens < 12
