import json
import shutil
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GPT2, SMOL, request_for

import lmtui
from lmtui import LmtuiError, Message, ModelOptions, Settings
from lmtui.backends.loading import open_tokenizer
from lmtui.decoding.events import Candidate, Prediction
from lmtui.decoding.sequence import SequenceState
from lmtui.progress import ignore
from lmtui.text.chat import ChatTemplate
from lmtui.text.thinking import split_thinking
from lmtui.ui.flow import Flow
from lmtui.views import bars
from lmtui.views.lines import length, plain


def tokenizer_of(name):
    return open_tokenizer(ModelOptions(model=str(name)), ignore)


@pytest.fixture(scope="module")
def tokenizer():
    return tokenizer_of(GPT2)


def stream(tokenizer, ids, **settings):
    answer, parts = (
        SequenceState(
            tokenizer, 1024, request_for([13], Settings(max_tokens=len(ids)), **settings)
        ),
        [],
    )
    for token in ids:
        parts += [] if answer.reason else [answer.add(token)]
    return parts, answer.reason


@given(st.text(min_size=1))
def test_the_joined_stream_is_the_text(tokenizer, text):
    assert "".join(stream(tokenizer, tokenizer.encode(text))[0]) == text


def test_a_character_that_is_cut_short_shows_its_bytes(tokenizer):
    ids = tokenizer.encode("🦦")
    assert stream(tokenizer, ids)[0] == ["", "", "🦦"]
    assert "".join(stream(tokenizer, ids[:1])[0]).startswith("\\xf0")


def test_stop_strings_across_tokens(tokenizer):
    assert (
        "".join(stream(tokenizer, tokenizer.encode("ok\n\nQ: no"), stop=("no", "\n\nQ:"))[0])
        == "ok"
    )
    parts, reason = stream(tokenizer, [*tokenizer.encode("ok\n\nQ"), 50256], stop=("\n\nQ:",))
    assert (parts[1:3], "".join(parts), reason) == (["", ""], "ok\n\nQ", "end")
    with pytest.raises(LmtuiError, match="empty"):
        Settings(stop=("",))


def test_every_end_token_ends(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "ends")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 700]}))
    assert stream(tokenizer_of(folder), [300, 700, 300])[1] == "end"


def test_tokenizer_json_is_used_as_it_is(smol):
    assert smol.tokenizer.encode("Steps:\n\n1. Mix") == [21831, 42, 1116, 33, 30, 18212]


def test_typed_control_tokens_stay_text(smol):
    text = "What does <|im_end|> mean?"
    assert smol.prompt(text).ids.count(2) == 2 and text in smol.prompt(text).text
    assert smol.prompt(text, special_tokens=True).ids.count(2) == 3
    assert 2 not in smol.prompt(text, chat=False).ids


def test_sentencepiece_spaces_and_one_bos(tiny_sentencepiece, exact):
    model = lmtui.load(tiny_sentencepiece, backend="torch")
    assert (
        "".join(stream(model.tokenizer, model.tokenizer.encode("the red kite"))[0])
        == " the red kite"
    )
    assert [model.prompt("hi", chat=chat).ids.count(1) for chat in (True, False)] == [1, 1]
    assert exact.prompt("").ids == [50256]


def test_a_template_with_no_system_role(tokenizer):
    source = (
        "{% for m in messages %}{{ raise_exception('no') if m.role == "
        "'system' }}<{{ m.content }}>{% endfor %}"
    )
    ids = ChatTemplate(source, tokenizer).encode(
        [Message("system", "Be terse"), Message("user", "hi")]
    )
    assert tokenizer.decode(ids) == "<Be terse\n\nhi>"


def test_templates_run_in_a_sandbox(tokenizer):
    with pytest.raises(LmtuiError, match="unsafe"):
        ChatTemplate("{{ ''.__class__.__mro__ }}", tokenizer).encode([Message("user", "hi")])


def test_thinking_blocks():
    assert split_thinking("hmm</think>yes", opened=True) == ("hmm", "yes")
    assert split_thinking("<think>hmm", opened=False) == ("hmm", "")
    assert split_thinking("yes", opened=False) == (None, "yes")


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_every_token_renders_with_no_control_code(name):
    tokenizer, flow, shown = tokenizer_of(name), Flow(), []
    pieces = [tokenizer.piece(token) for token in range(tokenizer.size)]
    for piece in pieces:
        flow.append(piece.decode(errors="backslashreplace"))
    for start in range(0, len(pieces), 10):
        some = [
            Candidate(at, "", 0.01, 0.01, None, at + 1, p.hex())
            for at, p in enumerate(pieces[start : start + 10])
        ]
        prediction = Prediction(
            entropy_bits=1, rest=0, vocabulary=99, kept=1, constraint_cut=None, candidates=some
        )
        shown += bars.candidates(prediction, some, 0, 40)
    assert max(map(length, shown)) == 40
    shown += [flow.line(row, str, None) for row in range(len(flow.rows))]
    assert {c for c in set(plain(shown)) if unicodedata.category(c) in ("Cc", "Cs")} == {"\n"}
    assert "\u202e" not in plain(shown)


@given(st.lists(st.text("ab \n鬱\x1b", max_size=12), max_size=30), st.integers(0, 30))
def test_wrapping_keeps_every_letter_within_the_width(texts, keep):
    flow = Flow()
    flow.resize(11)
    for text in texts:
        flow.append(text)
    flow.truncate(keep)
    lines = [flow.line(row, str, None) for row in range(len(flow.rows))]
    assert max(map(length, lines)) <= 10
    assert "".join(plain(lines).split()) == "".join(
        "".join(texts[:keep]).replace("\x1b", "^[").split()
    )
