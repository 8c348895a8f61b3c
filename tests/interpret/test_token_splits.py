import pytest
from support import BERT, GPT2

import lmtui


@pytest.mark.slow
def test_each_models_method_comes_before_words_and_characters():
    splits = lmtui.tokens("unhappily", [GPT2, BERT])
    assert [each.method for each in splits] == ["BPE", "WordPiece", "Words", "Characters"]


def test_the_bytes_of_the_tokens_spell_the_text(fake):
    pieces = lmtui.tokens("The cat 🦦", [fake])[0].pieces
    assert bytes.fromhex("".join(piece.hex for piece in pieces)).decode() == "The cat 🦦"
