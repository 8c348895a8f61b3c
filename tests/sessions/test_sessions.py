import csv
import io
import json
import os
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import request_for

from lmtui import LmtuiError, Settings
from lmtui.prompts.building import Question
from lmtui.sessions import store
from lmtui.sessions.branch import Branch
from lmtui.sessions.export import export
from lmtui.sessions.journal import Journal, read_session
from lmtui.sessions.records import Title
from lmtui.sessions.tree import Session
from lmtui.text.chat import ChatTemplate

HOSTILE = "=1+1 <script>alert(1)</script> ``` \x1b[2J 🦦"


def converse(session, model, text, answer):
    branch = Branch(session, session.head)
    prompt = model.prompt(text, history=branch.history())
    session.add_question(session.head, branch.ids(), Question(text=text), prompt, model.info)
    assert Branch(session, session.head).ids() == prompt.ids
    for token in model.runner.teacher_force(
        request_for(prompt.ids, Settings()), model.tokenizer.encode(answer), "chosen"
    ):
        session.add_token(token, model.info, Settings())


@pytest.fixture
def saved(smol):
    journal = Journal(Session())
    converse(journal.session, smol, "Hello", "Good morning")
    converse(journal.session, smol, "Again", HOSTILE)
    journal.close()
    return journal.path


def test_it_reopens_whole_and_is_private(saved):
    session = read_session(saved)
    assert [each.text for each in Branch(session, session.head).passages] == [
        "Hello",
        "Good morning",
        "Again",
        HOSTILE,
    ]
    assert session.nodes[session.head].prediction.candidates
    assert saved.stat().st_mode & 0o777 == 0o600 and '" morning"' in saved.read_text()


def test_a_template_that_rewrites_earlier_turns(smol, monkeypatch):
    source = (
        "{% for m in messages %}{{ m.role }}: {{ m.content.split('</think>')[-1] "
        "}}\n{% endfor %}assistant:"
    )
    monkeypatch.setattr(smol.tokenizer, "chat", ChatTemplate(source, smol.tokenizer))
    converse(session := Session(), smol, "2+2?", "<think>hm</think>4")
    converse(session, smol, "and doubled?", "8")
    assert "hm" not in smol.tokenizer.decode(Branch(session, session.head).ids())


def test_any_torn_or_damaged_file_opens_or_is_refused(saved):
    data = saved.read_bytes()

    @given(st.integers(data.index(b"\n") + 1, len(data) - 1), st.binary(min_size=1, max_size=3))
    def check(at, noise):
        saved.write_bytes(data[:at])
        assert len(read_session(saved).nodes) == data[: data.rfind(b"\n", 0, at)].count(b'"parent"')
        saved.write_bytes(data[:at] + noise + data[at + 1 :])
        try:
            export(read_session(saved), "json")
        except LmtuiError as error:
            assert "damaged" in str(error)

    check()


def test_a_newer_format_is_refused_and_untouched(saved):
    saved.write_text(newer := saved.read_text().replace('"format":1', '"format":9', 1))
    with pytest.raises(LmtuiError, match="format 9"):
        Journal.open(saved)
    assert saved.read_text() == newer


def test_two_instances_never_share_a_file(saved):
    journals = [Journal.open(saved), Journal.open(saved)]
    for journal, title in zip(journals, "ab", strict=True):
        journal.session.record(Title(title))
        journal.flush()
    assert [read_session(journal.path).title for journal in journals] == ["a", "b"]


def test_a_full_disk_loses_nothing(saved, monkeypatch):
    def full(*given):
        raise OSError(28, "No space left on device")

    journal = Journal.open(saved)
    journal.session.record(Title("kept"))
    with monkeypatch.context() as patch, pytest.raises(LmtuiError, match="No space"):
        patch.setattr(os, "write", full)
        journal.flush()
    journal.close()
    assert read_session(saved).title == "kept"


def test_model_text_stays_text_in_each_export(saved):
    session, tags = read_session(saved), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(export(session, "html"))
    assert "script" not in tags and "span" in tags
    assert not any(
        row[3].startswith("=") for row in csv.reader(io.StringIO(export(session, "csv")))
    )
    assert "````text" in export(session, "markdown") and "\x1b" not in export(session, "text")
    assert json.loads(export(session, "json"))["messages"][-1]["text"] == HOSTILE


def test_search_rename_export_and_delete_from_a_script(saved, cli):
    assert len(cli("sessions", "--search", "GOOD morn", "--json").json["sessions"]) == 1
    assert not list(store.saved_sessions("absent"))
    assert (
        cli("sessions", "--rename", saved.stem, "New", "--json").json["sessions"][0]["title"]
        == "New"
    )
    assert "Good morning" in cli("export").out
    cli("sessions", "--delete", saved.stem)
    assert not saved.exists()
