"""What the app is started with, given its flags."""

import json
from pathlib import Path

import pytest

from lmtui.cli import app

SESSION = Path(__file__).parents[1] / "released/written/session.jsonl"


@pytest.fixture
def launch(cli, monkeypatch):
    def run(*arguments):
        launches = []
        monkeypatch.setattr(
            app, "_launch", lambda *given, real=app._launch: launches.append(real(*given))
        )
        assert "needs a terminal" in cli(*arguments).err
        return launches[0]

    return run


@pytest.fixture
def session():
    """One that was written with an adapter, at a revision."""
    lines = [json.loads(line) for line in SESSION.read_text("utf-8").splitlines()]
    lines[2]["model"] |= {"name": "owner/model", "adapter": "/lora", "branch": "step1"}
    text = "".join(json.dumps(line) + "\n" for line in lines)
    Path("s.jsonl").write_text(text)
    return "s.jsonl"


@pytest.mark.parametrize("flags", [(), ("-m", "owner/model")])
def test_a_session_goes_on_with_its_adapter_and_revision(launch, session, flags):
    options = launch("--session", session, *flags).options
    assert (options.model, options.adapter, options.revision) == ("owner/model", "/lora", "step1")


def test_another_model_gets_none_of_the_sessions(launch, session):
    options = launch("--session", session, "-m", "owner/other").options
    assert (options.model, options.adapter, options.revision) == ("owner/other", None, None)


def test_trust_is_given_to_the_sessions_model(launch, session):
    assert launch("--session", session, "--trust-remote-code").options.trust_remote_code


def test_a_warning_from_a_flags_file_waits_for_the_screen(launch):
    Path("t.toml").write_bytes(b'example = "{a} {b}"\nanswer = "b"\n# caf\xe9')
    (warning,) = launch("--template", "t.toml").warnings
    assert "t.toml, line 3 is not UTF-8" in warning


def test_a_data_file_that_is_not_clear_is_left_for_the_app_to_ask_about(launch):
    Path("news.csv").write_text("Kind,Title,Body\n1,a b,c d\n2,e f,g h\n1,i j,k l\n2,m n,o p\n")
    assert launch("--task", "news.csv").opening["fewshot"] == {"task": "news.csv"}
