"""The ids of a prompt under real tokenizers."""

import pytest

pytestmark = pytest.mark.slow


def test_tokenizer_json_is_used_as_it_is(smol):
    assert smol.tokenizer.encode("Steps:\n\n1. Mix") == [21831, 42, 1116, 33, 30, 18212]


def test_typed_control_tokens_stay_text(smol):
    text = "What does <|im_end|> mean?"
    assert smol.prompt(text).ids.count(2) == 2 and text in smol.prompt(text).text
    assert smol.prompt(text, special_tokens=True).ids.count(2) == 3
    assert 2 not in smol.prompt(text, chat=False).ids


@pytest.mark.parametrize("chat", [True, False])
def test_a_prompt_has_one_bos(loaded, tiny_sentencepiece, chat):
    assert loaded(tiny_sentencepiece, "torch").prompt("hi", chat=chat).ids.count(1) == 1


def test_an_empty_prompt_is_the_start_token(exact):
    assert exact.prompt("").ids == [50256]
