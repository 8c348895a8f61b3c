import json
import math
import os
import sys
from pathlib import Path

import httpx2
import pytest
from fake_model import ANSWER
from real_servers import llama_server
from support import SMOL, plain_logprobs, written

import lmtui
from lmtui.sessions.branch import Branch
from lmtui.sessions.journal import read_session
from lmtui.sessions.store import find_session, saved_sessions
from lmtui.text.attachments import AttachedFile, end_that_fits, mentions, read_files, unknown_paths

CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": '{"id": 7}'}}
REQUEST = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Is 7 in stock?"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "content": "none left", "tool_call_id": "c1"},
    ],
    "tools": [
        {"type": "function", "function": {"name": "stock", "parameters": {"type": "object"}}}
    ],
    "temperature": 0,
    "max_tokens": 3,
}
HI = {"role": "user", "content": "Hi"}


@pytest.fixture
def run(cli, fake):
    return lambda command, *arguments: cli(command, "-m", fake, "-q", "F16", *arguments)


@pytest.fixture
def pipe(monkeypatch):
    """Puts a text on standard input, for one command."""
    kept = os.dup(0)

    def put(text):
        Path("piped").write_text(text)
        with Path("piped").open() as file:
            os.dup2(file.fileno(), 0)
        monkeypatch.setattr(sys, "stdin", os.fdopen(0, closefd=False))

    put("")
    yield put
    os.dup2(kept, 0)
    os.close(kept)


def saved(value, name="request.json"):
    Path(name).write_text(json.dumps(value))
    return name


def log(lines):
    Path("app.log").write_text("".join(f"line {n}\n" for n in range(1, lines + 1)))


def last_branch():
    session = read_session(find_session())
    return Branch(session, session.head)


def contents():
    return [each.content for each in last_branch().as_conversation().messages]


def test_the_files_settings_lie_under_typed_flags(run):
    done = run("generate", "--messages", saved(REQUEST), "--json").json
    assert done["message"] == {"role": "assistant", "content": "The cat sat"}
    assert done["turn"] == 1
    assert run("generate", "--messages", "request.json", "--max-tokens", 512).out == ANSWER + "\n"
    saved(REQUEST | {"response_format": {"type": "json_object"}})
    assert run("generate", "--messages", "request.json", "--choice", "A").out == "A\n"
    found = run("next", "--messages", "request.json", "--regex", ".+", "--temperature", 1, "--json")
    assert found.json["candidates"][0]["p_sampled"] == pytest.approx(0.9, abs=0.02)


def test_tools_and_a_template_reach_the_prompt(run):
    flags = ["--tools", saved(REQUEST["tools"], "tools.json"), "--json"]
    plain, shown = run("next", "Hi", *flags), run("next", "Hi", *flags, "--chat-template", "hermes")
    assert "tool" in plain.err and len(shown.json["prompt_ids"]) > len(plain.json["prompt_ids"])


@pytest.mark.parametrize("command", ["generate", "next", "attribute", "confidence", "lens"])
def test_a_command_needs_a_prompt_or_messages(run, command):
    assert "or --messages FILE" in run(command).err
    assert run(command, "--messages", saved([HI, {"role": "x"}])).err.count("message 2, 'role'")


def test_a_last_answer_is_scored_whatever_would_cut_it_short(run):
    answer = {"role": "assistant", "content": "A dog sat on the roof."}
    saved({"messages": [HI, answer], "max_tokens": 2, "stop": "sat", "temperature": 0})
    *tokens, done = run("generate", "--messages", "request.json", "--json").lines
    odds = [0.09, 0.7, 0.99, 0.99, 0.99, 0.04, 0.8, 0.9]
    assert [each["p"] for each in tokens] == pytest.approx(odds, abs=0.005)
    assert done["logprob"] == pytest.approx(sum(map(math.log, odds)), abs=0.05)
    assert (done["message"], done["reason"]) == (answer, "end")
    assert "log-probability -6.3" in run("generate", "--messages", "request.json").err


def test_a_last_answers_score_is_that_of_transformers(loaded):
    model = loaded(SMOL, "torch")
    prompt = model.prompt(messages=[HI, {"role": "assistant", "content": "Hello there!"}])
    _, done = written(model.generate(prompt))
    rows = plain_logprobs(SMOL, prompt.ids + prompt.answer)[len(prompt.ids) - 1 :]
    expected = sum(float(rows[at][token]) for at, token in enumerate(prompt.answer))
    assert done.logprob == pytest.approx(expected, abs=1e-3)


def test_ask_reads_the_pipe_prints_the_answer_and_goes_on(run, cli, pipe):
    log(9)
    Path("secret.txt").write_text("never sent")
    pipe("see @secret.txt\n")
    first = run("ask", "why", "@app.log:2-3?", "--temperature", 0, "--system", "Be brief.")
    assert (first.out, first.err) == (ANSWER + "\n", "")
    asked = "see @secret.txt\n\napp.log:2-3:\nline 2\nline 3\n\nwhy @app.log:2-3?"
    pipe("And then?")
    assert cli("ask", "-c", "--json").json["turn"] == 1
    assert contents() == ["Be brief.", asked, ANSWER, "And then?", ANSWER]
    assert len(list(saved_sessions())) == 1
    assert last_branch().answer.tokens[0].prediction.candidates[1].text == "A"
    model = lmtui.load(last_branch().model.name, quant="F16")
    whole = model.prompt(messages=last_branch().as_conversation())
    assert last_branch().ids() == whole.ids + whole.answer


def test_after_a_call_ask_sends_its_result(run, cli, pipe):
    called = REQUEST | {"messages": REQUEST["messages"][:3]}
    first = run("ask", "--messages", saved(called), "--chat-template", "hermes")
    assert json.loads(first.out)["function"] == CALL["function"]
    pipe("none left")
    assert cli("ask", "-c", "--max-tokens", 2).status == 0
    request = json.loads(cli("export", "-f", "openai", "--no-answer").out)
    assert (request["messages"], request["tools"]) == (REQUEST["messages"], REQUEST["tools"])


def test_ask_prints_no_thoughts_and_tells_of_a_cut(run, pipe):
    assert run("ask", "Hi", "--thinking", "--temperature", 0).out == ANSWER + "\n"
    assert "cut short" in run("ask", "Hi", "--max-tokens", 1).err


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ([], "nothing to ask"),
        (["-c", "Hi"], "no earlier `ask`"),
        (["why @ap.log:1-2?"], "No file is named ap.log:1-2"),
        (["@app.log:10-12"], "app.log has lines 1-9"),
    ],
)
def test_ask_sends_nothing_that_was_not_meant(run, pipe, arguments, told):
    log(9)
    refused = run("ask", *arguments)
    assert refused.status == 2 and told in refused.err and not list(saved_sessions())


def test_a_file_that_is_too_long_offers_an_end_that_fits(run, pipe):
    log(300)
    flags = ["--context", 256, "--max-tokens", 2]
    name = run("ask", "why?", "--file", "app.log", *flags).err.split("Its end fits: ")[1].strip()
    assert name.endswith("-300") and run("generate", "why?", "--file", name, *flags).status == 0
    pipe(Path("app.log").read_text())
    assert "tail -n " in run("ask", "why?", *flags).err


def test_ranges_of_lines():
    log(5)
    names = mentions("@app.log:2, @app.log:4- (@app.log:4-9) @gone.jsonl @gone:1-2 @v1.2 @bob")
    assert [each.text for each in read_files(names)] == ["line 2", *["line 4\nline 5"] * 2]
    assert unknown_paths("@app.log:2, @gone.jsonl @gone:1-2 @v1.2 @bob", names) == [
        "gone.jsonl",
        "gone:1-2",
    ]
    file = AttachedFile("app.log:11-19", "\n".join("abcdefghi"))
    for lines in range(11):
        end = end_that_fits(file, lambda part, lines=lines: len(part.text) < 2 * lines)
        kept = min(lines, 9)
        expected = AttachedFile(f"app.log:{20 - kept}-19", file.text[18 - 2 * kept :])
        assert end == (expected if lines else None)


@pytest.fixture
def exported(run, cli, pipe):
    run("ask", "--messages", saved(REQUEST), "--seed", 4, "--chat-template", "hermes")
    return [json.loads(cli("export", "-f", "openai", *no).out) for no in ([], ["--no-answer"])]


def test_an_export_is_the_request_that_came_in(exported, run, cli):
    whole, unanswered = exported
    assert unanswered == REQUEST | {"model": "fake", "seed": 4}
    assert whole["messages"][4:] == [{"role": "assistant", "content": "The cat sat"}]
    assert cli("export", "-o", "fix.openai.json").status == 0
    assert run("ask", "--messages", "fix.openai.json", "--json").json["given"]
    assert json.loads(cli("export", "-f", "openai").out)["messages"] == whole["messages"]
    speakers = [line.split(":")[0] for line in cli("export").out.split("\n\n")]
    assert speakers[:2] == ["System", "You"] and "Tool" in speakers
    run("ask", "--messages", "request.json")  # under a template that ignores calls
    for kind in ("text", "markdown", "html"):
        assert "stock(" in cli("export", "-f", kind).out
    assert json.loads(cli("export", "-f", "json").out)["setups"][1]["tools"] == REQUEST["tools"]


@pytest.mark.slow
def test_llama_server_accepts_an_export(exported):
    with llama_server("-m", lmtui.convert(SMOL, quant="F16").path, "--jinja") as url:
        ending_in_a_call = exported[1] | {"messages": exported[1]["messages"][:3]}
        for request in (*exported, ending_in_a_call):
            reply = httpx2.post(f"{url}/v1/chat/completions", json=request, timeout=60)
            assert reply.status_code == 200, reply.text
            assert reply.json()["usage"]["completion_tokens"] <= 3
