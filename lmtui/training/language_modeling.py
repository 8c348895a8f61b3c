"""The two ways to learn from bare text: predict the next token, or fill in hidden ones."""

import math
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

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
from torch.nn.functional import cross_entropy

from lmtui.text.corpus import END_OF_TEXT
from lmtui.training.loop import Objective
from lmtui.training.plan import Recipe
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE, Progress, Report

IGNORED = -100
"""The target of a position that is not scored."""
_HIDDEN_SHARE = 0.15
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


class TrainingBatch(NamedTuple):
    inputs: torch.Tensor
    """(rows, positions)"""
    targets: torch.Tensor
    """The token that is wanted at each position."""


class LanguageModeling(Objective):
    """Cross-entropy on bare text, for a model that `new_model` makes from random weights."""

    window: int
    """How many tokens of the text make one row."""

    def __init__(self, recipe: Recipe, tokenizer: Any) -> None:
        self._recipe, self._tokenizer = recipe, tokenizer

    @abstractmethod
    def new_model(self) -> Any: ...

    @abstractmethod
    def for_training(self, ids: torch.Tensor, random: torch.Generator) -> TrainingBatch: ...

    @abstractmethod
    def for_validation(self, ids: torch.Tensor) -> TrainingBatch:
        """Returns all of a text, in rows that do not overlap."""

    def loss(self, batch: TrainingBatch) -> torch.Tensor:
        return cross_entropy(*self._predict(batch))

    def evaluate(self, batch: TrainingBatch, report: Report) -> tuple[float, float]:
        """Returns the mean loss, and the accuracy."""
        loss, right = 0.0, 0
        self.model.eval()
        with torch.no_grad(), self.autocast():
            for part in zip(*(each.split(self._recipe.batch) for each in batch), strict=True):
                report(PULSE)
                logits, targets = self._predict(TrainingBatch(*part))
                loss += float(cross_entropy(logits, targets, reduction="sum"))
                right += int((logits.argmax(dim=1) == targets).sum())
        count = int((batch.targets != IGNORED).sum())
        return loss / count, right / count

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        try:
            self._tokenizer.save_pretrained(folder)
        except Exception as error:  # the library raises nothing more specific for a full disk
            raise OSError(str(error)) from None

    def _predict(self, batch: TrainingBatch) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns logits (positions, vocabulary) and targets (positions)."""
        inputs, targets = (each.to(self.model.device) for each in batch)
        logits = self.model(input_ids=inputs, use_cache=False).logits
        return logits.float().flatten(0, 1), targets.flatten()

    def _random_rows(self, ids: torch.Tensor, length: int, random: torch.Generator) -> torch.Tensor:
        starts = torch.randint(len(ids) - length + 1, (self._recipe.batch,), generator=random)
        return ids.unfold(0, length, 1)[starts].long()


class Causal(LanguageModeling):
    def __init__(self, recipe: Recipe, tokenizer: Any) -> None:
        super().__init__(recipe, tokenizer)
        self.window = recipe.context + 1

    def new_model(self) -> Any:
        recipe = self._recipe
        config = transformers.GPT2Config(
            vocab_size=len(self._tokenizer),
            n_positions=recipe.context,
            n_embd=recipe.width,
            n_layer=recipe.layers,
            n_head=recipe.heads,
            activation_function="gelu_pytorch_tanh",  # GPT-2's function, as one kernel
            initializer_range=_initial_spread(recipe.width),
            embd_pdrop=recipe.dropout,
            attn_pdrop=recipe.dropout,
            resid_pdrop=recipe.dropout,
            bos_token_id=self._tokenizer.bos_token_id,
            eos_token_id=self._tokenizer.eos_token_id,
        )
        return transformers.GPT2LMHeadModel(config)

    def for_training(self, ids: torch.Tensor, random: torch.Generator) -> TrainingBatch:
        rows = self._random_rows(ids, self.window, random)
        return TrainingBatch(rows[:, :-1], rows[:, 1:])

    def for_validation(self, ids: torch.Tensor) -> TrainingBatch:
        rows = ids.unfold(0, self.window, self.window - 1).long()
        return TrainingBatch(rows[:, :-1], rows[:, 1:])


class Masked(LanguageModeling):
    def __init__(self, recipe: Recipe, tokenizer: Any) -> None:
        super().__init__(recipe, tokenizer)
        self.window = recipe.context - 2  # between [CLS] and [SEP]

    def new_model(self) -> Any:
        recipe = self._recipe
        config = transformers.BertConfig(
            vocab_size=len(self._tokenizer),
            max_position_embeddings=recipe.context,
            hidden_size=recipe.width,
            intermediate_size=4 * recipe.width,
            num_hidden_layers=recipe.layers,
            num_attention_heads=recipe.heads,
            initializer_range=_initial_spread(recipe.width),
            hidden_dropout_prob=recipe.dropout,
            attention_probs_dropout_prob=recipe.dropout,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        model = transformers.BertForMaskedLM(config)
        _start_with_neighbours(model.bert, config.initializer_range)
        return model

    def for_training(self, ids: torch.Tensor, random: torch.Generator) -> TrainingBatch:
        """Draws a batch. Of the chosen tokens, a tenth stay and a tenth are swapped for others, as
        in BERT."""
        length = self.window
        if torch.rand((), generator=random) < 0.25:  # so that it knows short texts too
            length = int(torch.randint(length // 4, length, (), generator=random))
        rows = self._random_rows(ids, length, random)
        others = ids[torch.randint(len(ids), rows.shape, generator=random)]
        draws = torch.rand(rows.shape, generator=random)
        replacements = torch.where(draws < 0.1, rows, others)
        replacements[draws >= 0.2] = self._tokenizer.mask_token_id
        return self._hide(rows, replacements, random)

    def for_validation(self, ids: torch.Tensor) -> TrainingBatch:
        """Masks every chosen token, so that copying earns nothing."""
        rows = ids.unfold(0, self.window, self.window).long()
        masks = torch.full_like(rows, self._tokenizer.mask_token_id)
        return self._hide(rows, masks, torch.Generator().manual_seed(0))

    def _hide(
        self, rows: torch.Tensor, replacements: torch.Tensor, random: torch.Generator
    ) -> TrainingBatch:
        places = torch.rand(rows.shape, generator=random).argsort(dim=1)
        is_chosen = places < max(1, round(_HIDDEN_SHARE * rows.shape[1]))
        pad = torch.nn.functional.pad
        inputs = pad(torch.where(is_chosen, replacements, rows), (1, 1))
        inputs[:, 0], inputs[:, -1] = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        return TrainingBatch(
            inputs, pad(torch.where(is_chosen, rows, IGNORED), (1, 1), value=IGNORED)
        )


def objective_of(recipe: Recipe, tokenizer: Any) -> LanguageModeling:
    return Masked(recipe, tokenizer) if recipe.objective == "masked" else Causal(recipe, tokenizer)


def _initial_spread(width: int) -> float:
    """Returns the weights' first standard deviation. The usual 0.02 suits a width of 768, and is
    too small for a narrow model."""
    return 0.02 * math.sqrt(768 / width)


def _start_with_neighbours(bert: Any, spread: float) -> None:
    """Positions start as sine waves, so that those which are near each other look alike.

    A mask says nothing of itself, so from random positions a small BERT is slow to find its
    neighbours, and guesses by frequency until it does.
    """
    table = bert.embeddings.position_embeddings.weight.data
    positions, width = table.shape
    rates = torch.logspace(0, -math.log10(positions), width) * math.pi / 2
    phases = torch.arange(width) % 2 * math.pi / 2
    table.copy_(2 * spread * torch.sin(torch.arange(positions)[:, None] * rates + phases))


def learn_tokenizer(text: str, recipe: Recipe) -> Any:
    """Learns a tokenizer, in the form that transformers saves."""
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
    """Loads the tokenizer that a run saved."""
    try:
        return transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    except Exception as error:  # the library raises nothing more specific for a damaged file
        raise LmtuiError(f"The tokenizer in {folder} is damaged ({error}).") from None


def encode(tokenizer: Any, text: str, report: Report) -> torch.Tensor:
    """Encodes a text a little at a time, since the library keeps some hundred bytes for each
    token."""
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
    """Yields short pieces of the text, with None for each mark that ends a document."""
    for number, document in enumerate(text.split(END_OF_TEXT)):
        if number:
            yield None
        yield from (match[0] for match in _CHUNK.finditer(document))
