"""From tokens to text, as they arrive."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GPT2, info_of, request_for

from lmtui import LmtuiError, ModelOptions, Settings
from lmtui.backends.loading import open_tokenizer
from lmtui.decoding.sequence import SequenceState
from lmtui.util.progress import ignore

pytestmark = pytest.mark.slow


def tokenizer_of(name):
    return open_tokenizer(ModelOptions(model=str(name)), ignore)


@pytest.fixture(scope="module")
def tokenizer():
    return tokenizer_of(GPT2)


def stream(tokenizer, ids, **settings):
    """The text that each token releases, and why the answer ended."""
    request = request_for([13], Settings(max_tokens=len(ids)), **settings)
    sequence, parts = SequenceState(tokenizer, info_of(), request), []
    for token in ids:
        if not sequence.reason:
            parts.append(sequence.add(token))
    return parts, sequence.reason


@given(st.text(min_size=1))
def test_the_joined_stream_is_the_text(tokenizer, text):
    assert "".join(stream(tokenizer, tokenizer.encode(text))[0]) == text


def test_a_character_that_is_cut_short_shows_its_bytes(tokenizer):
    ids = tokenizer.encode("🦦")
    assert stream(tokenizer, ids)[0] == ["", "", "🦦"]
    assert "".join(stream(tokenizer, ids[:1])[0]).startswith("\\xf0")


def test_a_stop_string_across_tokens(tokenizer):
    parts, _ = stream(tokenizer, tokenizer.encode("ok\n\nQ: no"), stop=("no", "\n\nQ:"))
    assert "".join(parts) == "ok"


def test_the_start_of_a_stop_string_is_held_back_until_the_end(tokenizer):
    parts, reason = stream(tokenizer, [*tokenizer.encode("ok\n\nQ"), 50256], stop=("\n\nQ:",))
    assert (parts[1:3], "".join(parts), reason) == (["", ""], "ok\n\nQ", "end")


def test_an_empty_stop_string_is_refused():
    with pytest.raises(LmtuiError, match="empty"):
        Settings(stop=("",))


def test_every_end_token_ends(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "ends")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 700]}))
    assert stream(tokenizer_of(folder), [300, 700, 300])[1] == "end"


def test_sentencepiece_keeps_its_spaces(tiny_sentencepiece):
    tokenizer = tokenizer_of(tiny_sentencepiece)
    assert "".join(stream(tokenizer, tokenizer.encode("the red kite"))[0]) == " the red kite"
