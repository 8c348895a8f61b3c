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
from lmtui.text.corpus import encode_corpus
from lmtui.util.progress import ignore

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


def metaspace(scheme):
    """`first` is Mistral v0.3's."""
    core = sentencepiece([AddedToken("<|end|>", special=True), "<tool>"], prefix=False)
    core.normalizer = None
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    return core


def legacy():
    return sentencepiece([AddedToken("<|end|>", special=True)], prefix=True)


KINDS = {
    "olmo2": lambda: byte_level(THREE_DIGITS),
    "smollm3": lambda: byte_level(THREE_DIGITS, ignore_merges=True),
    "phi-3-with-phi-4s-tokenizer": lambda: byte_level(BY_CASE),
    "gemma": gemma,
    "renamed": phi3,
    "legacy": legacy,
    "first": lambda: metaspace("first"),
    "always": lambda: metaspace("always"),
}


def pair(name):
    """The checkpoint's tokenizer and its converted file's."""
    names = (str(name), lmtui.convert(name, quant="F16").path)
    return [open_tokenizer(ModelOptions(model=each), ignore) for each in names]


@pytest.mark.filterwarnings("ignore:The model has no token")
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
    for turn in ("a<|end|>\nif", "<s>if<|end|> red<|end|>", " a<tool>re <s>  if"):
        assert lone.encode(turn, special=True) == own.encode(turn, special=True)
    corpus = "if a<|end|>red<|end|> a\n<|endoftext|>\nif"
    assert encode_corpus(own, corpus) == own.encode(corpus, special=True)
    assert encode_corpus(lone, corpus) == own.encode(corpus, special=True)


@pytest.mark.parametrize(
    ("core", "template", "is_ready_made"),
    [
        (lambda: metaspace("first"), "<s>if<|end|>{{ messages[0].content }}<|end|>", False),
        (lambda: metaspace("first"), "<s><|end|> {{ messages[0].content }}<|end|>", True),
        (legacy, "<s>[INST] {{ messages[0].content }}<|end|>\n", True),
    ],
)
def test_a_chat_has_its_checkpoints_ids(
    tmp_path, own_cache, monkeypatch, core, template, is_ready_made
):
    if is_ready_made:  # other converters set llama.cpp's switch, and say nothing more
        monkeypatch.setattr(
            "lmtui.backends.llama.conversion.vocabulary.Vocabulary._describe_spaces",
            lambda _, writer: writer.add_add_space_prefix(True),
        )
    checkpoint(tmp_path / "model", None, "llama")
    core().save("model/tokenizer.json")
    (tmp_path / "model/chat_template.jinja").write_text(template)
    exported = lmtui.load(lmtui.convert("model", "out.gguf", quant="F16").path)
    wanted = core().encode(template.replace("{{ messages[0].content }}", "red").rstrip("\n")).ids
    assert exported.prompt("red").ids == wanted
    assert exported.prompt("red", chat=False).ids == core().encode("red").ids


@pytest.mark.parametrize("name", [SMOL, "EleutherAI/pythia-70m"])
def test_a_real_tokenizer(name):
    own, lone = pair(name)
    assert lone.chat_template == own.chat_template
    for text in [*TEXTS, "What does <|im_end|> or <|endoftext|> mean?"]:
        assert lone.encode(text) == own.encode(text)
        assert lone.decode(lone.encode(text)) == text
