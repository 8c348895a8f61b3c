"""The uses of a masked model: filling gaps, as BERT was trained to, and classifying."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from lmtui.decoding.events import Guess
from lmtui.decoding.request import Request
from lmtui.inspection.job import InspectionJob
from lmtui.jobs import LoadedModel
from lmtui.result import Provenance, Result
from lmtui.tasks.building import encode_raw
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.decoding.runner import Runner
    from lmtui.inspection.network import InspectedModel


_SHARE = 0.15


class Mask(Struct, frozen=True):
    before: str
    """The text since the mask before."""
    candidates: list[Guess]
    hidden: Guess | None = None
    """The token that was masked at random, with the probability that it got."""
    causal: list[Guess] = []
    """What a causal model predicts here, from the left context alone."""
    filler: str = ""
    """The text that fills the gap: what was hidden, or else the best guess."""


class Filled(Result, frozen=True):
    model: str
    masks: list[Mask]
    after: str
    """The text after the last mask."""
    accuracy: float | None = None
    """For random masks, the share that the model filled correctly."""


class Classes(Result, frozen=True):
    model: str
    labels: list[Guess]
    """Likeliest first."""


class Fill(InspectionJob[Filled], frozen=True):
    """Guesses each [MASK]. A loaded causal model adds its guesses from the left side alone."""

    text: str
    seed: int | None = None
    """With one, 15% of the text is masked at random, and the guesses are scored."""
    top: int = 10

    def run(self, model: LoadedModel) -> Iterator[Filled]:
        for filled in super().run(model):
            yield beside(filled, model.runner, self.top)

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[Filled]:
        if self.seed is None:
            filled = fill(network, self.text, self.top)
        else:
            filled = fill_at_random(network, self.text, self.top, self.seed)
        yield structs.replace(filled, provenance=network.provenance(self.text, seed=self.seed))


class Classify(InspectionJob[Classes], frozen=True):
    """Labels a text, with a model that was tuned with a classification head."""

    text: str

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[Classes]:
        model = network.model
        if not type(model).__name__.endswith("ForSequenceClassification"):
            raise LmtuiError(
                f"{network.name} has no classification head. `lmtui tune` gives a BERT model one."
            )
        import torch  # the other views run on llama.cpp without it

        with torch.inference_mode():
            logits = model(torch.tensor([network.ids_of(self.text)], device=model.device)).logits[0]
        names = model.config.id2label
        labels = [
            Guess(at, names[at], p) for at, p in enumerate(logits.float().softmax(0).tolist())
        ]
        yield Classes(
            network.name,
            sorted(labels, key=lambda label: -label.p),
            provenance=network.provenance(self.text),
        )


def fill(network: InspectedModel, text: str, top: int) -> Filled:
    mask = mask_id(network)
    spelling = re.escape(network.name_of(mask))
    parts = re.split(rf"\[MASK\]|{spelling}", text, flags=re.IGNORECASE)
    if len(parts) < 2:
        raise LmtuiError("The text has no [MASK]. Put one where a word is missing.")
    network.encode(text)  # refuses a text that is far too long, before each part is tokenized
    ids, places = with_masks(network, parts, mask)
    logits = network.view.run(network.ids_of(ids), positions=places)
    masks = []
    for part, row in zip(parts[:-1], logits, strict=True):
        guesses = network.guesses(row, top)
        masks.append(Mask(part, guesses, filler=_filler(network, guesses[0].id)))
    return Filled(network.name, masks, parts[-1])


def fill_at_random(network: InspectedModel, text: str, top: int, seed: int) -> Filled:
    from lmtui.inspection.network import softmax

    mask, encoding = mask_id(network), network.encode(text)
    words = [at for at, special in enumerate(encoding.special_tokens_mask) if not special]
    if not words or "[MASK]" in text:
        raise LmtuiError("Give whole text, with no [MASK], so that the guesses can be scored.")
    places = sorted(random.Random(seed).sample(words, max(1, round(_SHARE * len(words)))))
    ids = network.ids_of(encoding.ids)
    for at in places:
        ids[at] = mask
    masks, done, right = [], 0, 0
    for at, row in zip(places, network.view.run(ids, positions=places), strict=True):
        token, (start, end) = encoding.ids[at], encoding.offsets[at]
        start = max(start, done)  # the bytes of one character may be several tokens
        hidden = Guess(token, network.name_of(token), float(softmax(row)[token]))
        guesses = network.guesses(row, top)
        masks.append(Mask(text[done:start], guesses, hidden, filler=text[start:end]))
        right += guesses[0].id == token
        done = end
    return Filled(network.name, masks, text[done:], right / len(masks))


def beside(filled: Filled, runner: Runner, top: int) -> Filled:
    """Adds a causal model's guesses. Earlier gaps hold the hidden word, or else the best guess."""
    left, masks = "", []
    for mask in filled.masks:
        left += mask.before
        ids = encode_raw(runner.tokenizer, _before_gap(runner.tokenizer, left))
        prediction = runner.predict(Request.after(ids, top=top))
        guesses = [Guess(each.id, each.text, each.p) for each in prediction.candidates]
        masks.append(structs.replace(mask, causal=guesses))
        left += mask.filler
    provenance = Provenance.merged([filled.provenance, Provenance.of(runner.info)])
    return structs.replace(filled, masks=masks, provenance=provenance)


def mask_id(network: InspectedModel) -> int:
    if network.causal:
        raise LmtuiError(
            f"{network.name} reads from left to right, so it cannot see what follows a gap. "
            "Use `lmtui next` for its next token, or fill with a masked model such as BERT."
        )
    if not network.predicts_tokens:
        raise LmtuiError(
            f"{network.name} has no head for filling gaps: it is a classifier, or a bare encoder."
        )
    tokenizer = network.tokenizer
    for spelling in (tokenizer.named_tokens.get("mask_token", ""), "[MASK]", "<mask>"):
        ids = tokenizer.encode(spelling, special=True)
        if len(ids) == 1 and network.name_of(ids[0]) == spelling:
            return ids[0]
    raise LmtuiError(f"{network.name} cannot fill gaps: it has no mask token.")


def with_masks(network: InspectedModel, parts: list[str], mask: int) -> tuple[list[int], list[int]]:
    """Returns the ids of texts with a mask between each two, and the places of those masks."""
    frame = network.encode("a")
    first = frame.special_tokens_mask.index(0)
    last = len(frame.ids) - frame.special_tokens_mask[::-1].index(0)
    ids, places = frame.ids[:first], []
    for part in parts[:-1]:
        ids += network.tokenizer.encode(_before_gap(network.tokenizer, part))
        places.append(len(ids))
        ids.append(mask)
    return ids + network.tokenizer.encode(parts[-1]) + frame.ids[last:], places


def _before_gap(tokenizer: Tokenizer, text: str) -> str:
    """Trims the text before a gap.

    A space at its end belongs to the missing word, unless spaces are tokens of their own.
    """
    return text.rstrip(" ") if tokenizer.joins_spaces else text


def _filler(network: InspectedModel, token: int) -> str:
    """Spells a guess.

    The spaces around a gap are as they were typed. Part of a character is no text.
    """
    if network.wordpiece:
        return network.name_of(token).removeprefix("##")
    text = network.tokenizer.piece(token).decode(errors="ignore")
    return text.lstrip(" ") if network.tokenizer.joins_spaces else text
