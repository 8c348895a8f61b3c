"""In a corpus an end-of-text mark is a token, and in a prompt it is text."""

import math

import pytest
from support import DISTIL, SMOL, plain_logprobs

import lmtui
from lmtui import LmtuiWarning, ModelOptions
from lmtui.backends.loading import open_tokenizer
from lmtui.text.corpus import encode_corpus
from lmtui.util.progress import ignore

pytestmark = pytest.mark.slow
CORPUS = "The ferry left at six.\n<|endoftext|>\nA crow found a key.<|endoftext|>Rain came."


def test_score_and_compare_read_the_marks_as_transformers_does():
    import transformers

    ids = transformers.AutoTokenizer.from_pretrained(DISTIL).encode(CORPUS)
    rows = plain_logprobs(DISTIL, ids)
    wanted = math.exp(-sum(rows[at, token] for at, token in enumerate(ids[1:])) / (len(ids) - 1))
    options = ModelOptions(model=DISTIL, backend="torch")
    with lmtui.load(DISTIL, backend="torch") as model:
        assert model.score(CORPUS).perplexity == pytest.approx(wanted, rel=1e-3)
        assert model.tokenizer.end_ids.isdisjoint(model.prompt(CORPUS).ids)
    compared = lmtui.compare(CORPUS, options, options)
    assert compared.second.perplexity == pytest.approx(wanted, rel=1e-3)


def test_a_chat_model_keeps_its_bases_mark_and_other_control_tokens_stay_text():
    tokenizer = open_tokenizer(ModelOptions(model=SMOL), ignore)
    text = "<|im_start|>a<|endoftext|>b<|im_start|><|endoftext|><|im_end|>"
    ids = encode_corpus(tokenizer, text)
    controls = [tokenizer.decode([token]) for token in ids if token in tokenizer.special_ids]
    assert controls == ["<|endoftext|>", "<|endoftext|>", "<|im_end|>"]
    assert tokenizer.decode(ids) == text


def test_a_long_document_is_cut_where_it_changes_no_token(monkeypatch):
    monkeypatch.setattr("lmtui.text.corpus._PIECE", 5)
    tokenizer = open_tokenizer(ModelOptions(model=DISTIL), ignore)
    assert encode_corpus(tokenizer, CORPUS) == tokenizer.encode(CORPUS, special=True)


def test_a_mark_that_the_model_lacks_gets_a_warning(tmp_path):
    from random_models import causal_checkpoint

    model = lmtui.load(causal_checkpoint(tmp_path / "model", "plain"), backend="torch")
    with pytest.warns(LmtuiWarning, match="put </s> in its place"):
        model.score(CORPUS)
