"""The two ways to learn from bare text: predict the next token, or fill in hidden ones."""

import math
from abc import abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn.functional import cross_entropy

from lmtui.training.loop import Objective
from lmtui.training.plan import Recipe
from lmtui.util.progress import PULSE, Report

IGNORED = -100
"""The target of a position that is not scored."""
_HIDDEN_SHARE = 0.15


class Batch(NamedTuple):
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
    def for_training(self, ids: torch.Tensor, random: torch.Generator) -> Batch: ...

    @abstractmethod
    def for_validation(self, ids: torch.Tensor) -> Batch:
        """All of a text, in rows that do not overlap."""

    def loss(self, batch: Batch) -> torch.Tensor:
        return cross_entropy(*self._predict(batch))

    def evaluate(self, batch: Batch, report: Report) -> tuple[float, float]:
        """The mean loss, and the accuracy."""
        loss, right = 0.0, 0
        self.model.eval()
        with torch.no_grad(), self.autocast():
            for part in zip(*(each.split(self._recipe.batch) for each in batch), strict=True):
                report(PULSE)
                logits, targets = self._predict(Batch(*part))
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

    def _predict(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits (positions, vocabulary) and targets (positions)."""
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

    def for_training(self, ids: torch.Tensor, random: torch.Generator) -> Batch:
        rows = self._random_rows(ids, self.window, random)
        return Batch(rows[:, :-1], rows[:, 1:])

    def for_validation(self, ids: torch.Tensor) -> Batch:
        rows = ids.unfold(0, self.window, self.window - 1).long()
        return Batch(rows[:, :-1], rows[:, 1:])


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

    def for_training(self, ids: torch.Tensor, random: torch.Generator) -> Batch:
        """Of the chosen tokens, a tenth stay and a tenth are swapped for others, as in BERT."""
        length = self.window
        if torch.rand((), generator=random) < 0.25:  # so that it knows short texts too
            length = int(torch.randint(length // 4, length, (), generator=random))
        rows = self._random_rows(ids, length, random)
        others = ids[torch.randint(len(ids), rows.shape, generator=random)]
        draws = torch.rand(rows.shape, generator=random)
        replacements = torch.where(draws < 0.1, rows, others)
        replacements[draws >= 0.2] = self._tokenizer.mask_token_id
        return self._hide(rows, replacements, random)

    def for_validation(self, ids: torch.Tensor) -> Batch:
        """Every chosen token is masked, so that copying earns nothing."""
        rows = ids.unfold(0, self.window, self.window).long()
        masks = torch.full_like(rows, self._tokenizer.mask_token_id)
        return self._hide(rows, masks, torch.Generator().manual_seed(0))

    def _hide(
        self, rows: torch.Tensor, replacements: torch.Tensor, random: torch.Generator
    ) -> Batch:
        places = torch.rand(rows.shape, generator=random).argsort(dim=1)
        is_chosen = places < max(1, round(_HIDDEN_SHARE * rows.shape[1]))
        pad = torch.nn.functional.pad
        inputs = pad(torch.where(is_chosen, replacements, rows), (1, 1))
        inputs[:, 0], inputs[:, -1] = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        return Batch(inputs, pad(torch.where(is_chosen, rows, IGNORED), (1, 1), value=IGNORED))


def objective_of(recipe: Recipe, tokenizer: Any) -> LanguageModeling:
    return Masked(recipe, tokenizer) if recipe.objective == "masked" else Causal(recipe, tokenizer)


def _initial_spread(width: int) -> float:
    """The usual 0.02 suits a width of 768, and is too small for a narrow model."""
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
