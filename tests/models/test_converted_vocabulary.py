"""A converted file that is opened on its own cuts text as the checkpoint's tokenizer does."""

import json

import pytest
from support import SMOL
from tiny_checkpoints import checkpoint
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

import lmtui
from lmtui import ModelOptions
from lmtui.backends.loading import open_tokenizer
from lmtui.progress import ignore

pytestmark = pytest.mark.slow

TEXTS = ["90817", "I'LL", "a  1", "\n\n1. myWord", "🦦鬱", "=" * 64, "if x:\n    return  y\t#"]
CORPUS = [*TEXTS, "the red kite pays 90817 and I'LL myWord isn't it"] * 3
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
ENDING = r"(?i:'(?:s|t|re|ve|m|ll|d))"
LEAD = r"[^\r\n\p{L}\p{N}]?"
THREE_DIGITS = rf"{ENDING}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}{REST}"
BY_CASE = rf"{LEAD}(?:\p{{Lu}}*[\p{{Ll}}\p{{Lo}}]+|\p{{Lu}}+){ENDING}?|\p{{N}}{{1,3}}{REST}"


def byte_level(pattern, ignore_merges=False):
    core = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.pre_tokenizer, core.decoder = (
        pre_tokenizers.Sequence([split, to_bytes]),
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    )
    core.add_special_tokens(["<|end|>"])
    return core


def sentencepiece(added, prefix):
    merges = [("▁", "▁"), ("▁▁", "▁▁"), ("▁▁", "▁"), ("r", "e"), ("▁", "re"), ("i", "f")]
    names = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), *"▁aefir\n"]
    names += map("".join, merges)
    core = Tokenizer(models.BPE({n: at for at, n in enumerate(names)}, merges, byte_fallback=True))
    core.normalizer = normalizers.Replace(" ", "▁")
    if prefix:
        core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), core.normalizer])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    core.decoder = decoders.Sequence(steps)
    core.add_special_tokens([*names[:3], "<|endoftext|>"])
    core.add_tokens(added)
    return core


def gemma():
    runs = [AddedToken(text, normalized=False) for text in ("\n", "\n\n", "▁▁", "▁▁▁", "▁▁▁▁")]
    return sentencepiece([*runs, AddedToken("<|end|>", special=True)], prefix=False)


def phi3():
    return sentencepiece([AddedToken("<|end|>", special=True, rstrip=True)], prefix=True)


KINDS = {
    "olmo2": lambda: byte_level(THREE_DIGITS),
    "smollm3": lambda: byte_level(THREE_DIGITS, ignore_merges=True),
    "phi-3-with-phi-4s-tokenizer": lambda: byte_level(BY_CASE),
    "gemma": gemma,
    "renamed": phi3,
}


def pair(name):
    """The checkpoint's tokenizer and its converted file's."""
    names = (str(name), lmtui.convert(name, quant="F16").path)
    return [open_tokenizer(ModelOptions(model=each), ignore) for each in names]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_tokenizer(tmp_path, own_cache, kind):
    folder = tmp_path / kind
    checkpoint(folder, None, "llama")
    KINDS[kind]().save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|end|>"}))
    own, lone = pair(folder)
    for text in TEXTS:
        assert lone.encode(text) == own.encode(text)
        assert own.decode(own.encode_continuation(text)) == text
        assert lone.decode(lone.encode_continuation(text)) == text
    turn = "a<|end|>\nif"
    assert lone.encode(turn, special=True) == own.encode(turn, special=True)


@pytest.mark.parametrize("name", [SMOL, "EleutherAI/pythia-70m"])
def test_a_real_tokenizer(name):
    own, lone = pair(name)
    assert lone.chat_template == own.chat_template
    for text in [*TEXTS, "What does <|im_end|> or <|endoftext|> mean?"]:
        assert lone.encode(text) == own.encode(text)
        assert lone.decode(lone.encode(text)) == text
