import csv
import errno
import io
import json
import os
import re
from contextlib import contextmanager
from html.parser import HTMLParser
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import request_for

from lmtui import LmtuiError, Settings
from lmtui.sessions import store
from lmtui.sessions.branch import Branch
from lmtui.sessions.export import export
from lmtui.sessions.journal import Journal, read_session
from lmtui.sessions.records import TitleRecord
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Question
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
def model(loaded, fake):
    return loaded(str(fake), "llama")


@pytest.fixture
def saved(model):
    journal = Journal(Session())
    converse(journal.session, model, "Hello", "The cat sat")
    converse(journal.session, model, "Again", HOSTILE)
    journal.close()
    return journal.path


def test_it_reopens_whole(saved):
    session = read_session(saved)
    assert [each.text for each in Branch(session, session.head).passages] == [
        "Hello",
        "The cat sat",
        "Again",
        HOSTILE,
    ]
    assert session.nodes[session.head].prediction.candidates


def test_its_file_is_private(saved):
    assert saved.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_a_real_chats_ids_are_rebuilt_from_its_file(smol):
    journal = Journal(Session())
    converse(journal.session, smol, "Hello", "Good morning")
    history = Branch(journal.session, journal.session.head).history()
    converse(journal.session, smol, HOSTILE, "")
    journal.close()
    session = read_session(journal.path)
    assert Branch(session, session.head).ids() == smol.prompt(HOSTILE, history=history).ids


def test_a_template_that_rewrites_earlier_turns(model, monkeypatch):
    source = (
        "{% for m in messages %}{{ m.role }}: {{ m.content.split('</think>')[-1] "
        "}}\n{% endfor %}assistant:"
    )
    monkeypatch.setattr(model.tokenizer, "chat", ChatTemplate(source, model.tokenizer))
    converse(session := Session(), model, "2+2?", "<think>hm</think>4")
    converse(session, model, "and doubled?", "8")
    assert "hm" not in model.tokenizer.decode(Branch(session, session.head).ids())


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
        journal.session.record(TitleRecord(title))
        journal.flush()
    assert [read_session(journal.path).title for journal in journals] == ["a", "b"]


@contextmanager
def disk_with_room_for(size):
    write, room = os.write, [size]

    def write_what_fits(file, data):
        if not room[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        written = write(file, data[: room[0]])
        room[0] -= written
        return written

    with patch("os.write", write_what_fits), pytest.raises(LmtuiError, match="No space"):
        yield


def test_a_journal_that_could_not_close_goes_on_in_its_own_file(model):
    journal = Journal(Session())
    converse(journal.session, model, "Hello", "The cat")
    with disk_with_room_for(300):
        journal.close()
    journal.close()
    assert export(read_session(journal.path), "json") == export(journal.session, "json")


@pytest.mark.parametrize("room", [0, 5])
def test_a_copy_holds_what_the_full_disk_refused(saved, tmp_path, room):
    journal = Journal.open(saved)
    journal.session.record(TitleRecord("kept"))
    with disk_with_room_for(room):
        journal.flush()
    journal.copy_to(tmp_path / "elsewhere")
    (copy,) = (tmp_path / "elsewhere").iterdir()
    assert export(read_session(copy), "json") == export(journal.session, "json")


def test_model_text_is_no_markup_in_html(saved):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(export(read_session(saved), "html"))
    assert "script" not in tags and "span" in tags


def test_html_needs_none_of_the_figures_that_a_server_lacks(saved):
    text = re.sub(r'"(entropy_bits|p_sampled)":[^,]+', r'"\1":null', saved.read_text())
    saved.write_text(text)
    page = export(read_session(saved), "html")
    assert "others" in page and "entropy" not in page


def test_model_text_is_no_formula_in_csv(saved):
    cells = [row[3] for row in csv.reader(io.StringIO(export(read_session(saved), "csv")))]
    assert "'=" in cells and "=" not in cells


def test_an_answer_is_markdown_and_its_html_is_escaped(saved):
    exported = export(read_session(saved), "markdown")
    assert "**fake**\n\nThe cat sat\n" in exported and "\\<script\\>" in exported


def test_control_codes_are_spelled_out_in_text_and_kept_in_json(saved):
    session = read_session(saved)
    assert "^[[2J" in export(session, "text") and "\x1b" not in export(session, "text")
    assert json.loads(export(session, "json"))["messages"][-1]["text"] == HOSTILE


def test_a_search_looks_in_the_text_whatever_its_case(saved):
    assert [each.id for each in store.saved_sessions("CAT sa")] == [saved.stem]
    assert not list(store.saved_sessions("absent"))


def test_a_script_renames_a_session(saved, cli):
    (renamed,) = cli("sessions", "--rename", saved.stem, "New", "--json").json["sessions"]
    assert renamed["title"] == read_session(saved).title == "New"


def test_a_script_exports_the_last_session(saved, cli):
    assert "The cat sat" in cli("export").out


def test_a_script_deletes_a_session(saved, cli):
    cli("sessions", "--delete", saved.stem)
    assert not saved.exists()
