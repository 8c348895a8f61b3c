"""A tokenizer that is learned from a text. Either kind can spell any other text too."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from lmtui.text.corpus import END_OF_TEXT
from lmtui.training.plan import Recipe
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

_SPECIAL = {
    "causal": {"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT},
    "masked": {
        "pad_token": "[PAD]",
        "cls_token": "[CLS]",
        "sep_token": "[SEP]",
        "mask_token": "[MASK]",
    },
}
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_MOST_CHARACTERS = 20_000
_CHUNK = re.compile(r".{1,2000}\s{0,1000}\S{0,1000}", re.DOTALL)
"""It ends with a word, where BPE would split the text anyway."""
_CHUNKS_AT_ONCE = 100


def learn_tokenizer(text: str, recipe: Recipe) -> Any:
    """As transformers saves it."""
    named = _SPECIAL[recipe.objective]
    special = list(dict.fromkeys(named.values()))
    if recipe.vocabulary:
        core = _byte_pairs(text, special, recipe.vocabulary)
    else:
        core = _characters(text, special)
    if recipe.objective == "masked":
        marks = [(name, core.token_to_id(name)) for name in ("[CLS]", "[SEP]")]
        core.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=marks)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, model_max_length=recipe.context, **named
    )


def load_tokenizer(folder: Path) -> Any:
    """The one that a run saved."""
    try:
        return transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    except Exception as error:  # the library raises nothing more specific for a damaged file
        raise LmtuiError(f"The tokenizer in {folder} is damaged ({error}).") from None


def encode(tokenizer: Any, text: str, report: Report) -> torch.Tensor:
    """A little at a time, since the library keeps some hundred bytes for each token."""
    core = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    core.encode_special_tokens = True  # so that a text which spells another one stays text
    end = [tokenizer.eos_token_id if tokenizer.eos_token else tokenizer.sep_token_id]
    parts, chunks, done = [np.zeros(0, np.int32)], _chunks(text), 0
    while some := list(islice(chunks, _CHUNKS_AT_ONCE)):
        report(Progress("Tokenizing", done, len(text), "characters"))
        found = core.encode_batch_fast([each or "" for each in some], add_special_tokens=False)
        parts += [
            np.array(each.ids if chunk else end, np.int32)
            for chunk, each in zip(some, found, strict=True)
        ]
        done += sum(len(each or END_OF_TEXT) for each in some)
    return torch.from_numpy(np.concatenate(parts))


def _characters(text: str, special: list[str]) -> Tokenizer:
    """SentencePiece's form with no merges, which llama.cpp reads. Other characters become bytes."""
    common = {
        char for char, _ in Counter(text.replace(END_OF_TEXT, "")).most_common(_MOST_CHARACTERS)
    }
    characters = sorted({char.replace(" ", _SPACE) for char in common} | {_SPACE})
    spelled = {ord(char) for char in common | {" "} if char.isascii()}
    names = [*special, *characters, *(f"<0x{n:02X}>" for n in range(256) if n not in spelled)]
    core = Tokenizer(
        models.BPE({name: at for at, name in enumerate(names)}, [], byte_fallback=True)
    )
    core.normalizer = normalizers.Replace(" ", _SPACE)
    core.decoder = decoders.Sequence(
        [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    core.add_special_tokens(special)
    return core


def _byte_pairs(text: str, special: list[str], size: int) -> Tokenizer:
    """GPT-2's kind."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(filter(None, _chunks(text)), trainer)
    return core


def _chunks(text: str) -> Iterator[str | None]:
    """Short pieces of the text, with None for each mark that ends a document."""
    for number, document in enumerate(text.split(END_OF_TEXT)):
        if number:
            yield None
        yield from (match[0] for match in _CHUNK.finditer(document))
