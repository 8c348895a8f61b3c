"""Filling gaps, as BERT was trained to, beside what a causal model makes of the left side."""

import random
import re

from msgspec import structs

from lmtui.analysis.results import Guess
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.errors import LmtuiError
from lmtui.inspection.network import Network
from lmtui.inspection.results import Filled, Mask
from lmtui.prompts.building import encode_raw

_SHARE = 0.15


def fill(network: Network, text: str, top: int) -> Filled:
    mask = mask_id(network)
    spelling = re.escape(network.tokenizer.named_tokens["mask_token"])
    parts = re.split(rf"\[MASK\]|{spelling}", text, flags=re.IGNORECASE)
    if len(parts) < 2:
        raise LmtuiError("The text has no [MASK]. Put one where a word is missing.")
    ids, places = with_masks(network, parts, mask)
    logits = network.run(ids, head=True).logits[0]
    pairs = zip(parts, places, strict=False)
    masks = [Mask(part, network.guesses(logits[at], top)) for part, at in pairs]
    return Filled(network.name, masks, parts[-1])


def fill_at_random(network: Network, text: str, top: int, seed: int) -> Filled:
    mask, encoding = mask_id(network), network.encode(text)
    words = [at for at, special in enumerate(encoding.special_tokens_mask) if not special]
    if not words or "[MASK]" in text:
        raise LmtuiError("Give whole text, with no [MASK], so that the guesses can be scored.")
    places = sorted(random.Random(seed).sample(words, max(1, round(_SHARE * len(words)))))
    ids = [mask if at in places else token for at, token in enumerate(encoding.ids)]
    logits, masks, done = network.run(ids, head=True).logits[0], [], 0
    for at in places:
        token, (start, end) = encoding.ids[at], encoding.offsets[at]
        hidden = Guess(token, network.name_of(token), float(logits[at].float().softmax(0)[token]))
        masks.append(Mask(text[done:start], network.guesses(logits[at], top), hidden))
        done = end
    right = sum(bool(each.hidden and each.hidden.id == each.candidates[0].id) for each in masks)
    return Filled(network.name, masks, text[done:], right / len(masks))


def beside(filled: Filled, runner: Runner, top: int) -> Filled:
    """Earlier gaps hold the word that was hidden, or else the masked model's best guess."""
    left, masks = "", []
    for mask in filled.masks:
        left += mask.before
        ids = encode_raw(runner.tokenizer, left.rstrip(" "))
        prediction = runner.predict(Request.after(ids, top=top))
        guesses = [Guess(each.id, each.text, each.p) for each in prediction.candidates]
        masks.append(structs.replace(mask, causal=guesses))
        left += (mask.hidden or mask.candidates[0]).text.removeprefix("##").lstrip("Ġ▁")
    return structs.replace(filled, masks=masks)


def mask_id(network: Network) -> int:
    tokenizer = network.tokenizer
    if network.causal:
        raise LmtuiError(
            f"{network.name} reads from left to right, so it cannot see what follows a gap. "
            "Use `lmtui next` for its next token, or fill with a masked model such as BERT."
        )
    spellings = (tokenizer.named_tokens.get("mask_token", ""), "[MASK]", "<mask>")
    found = next((s for s in spellings if tokenizer.core.token_to_id(s) is not None), None)
    if found is None or network.model.get_output_embeddings() is None:
        raise LmtuiError(
            f"{network.name} cannot fill gaps: it has no mask token, or is a classifier."
        )
    tokenizer.named_tokens["mask_token"] = found
    return int(tokenizer.core.token_to_id(found))


def with_masks(network: Network, parts: list[str], mask: int) -> tuple[list[int], list[int]]:
    """The ids of texts with a mask between each two, and the places of those masks."""
    frame = network.encode("a")
    first = frame.special_tokens_mask.index(0)
    last = len(frame.ids) - frame.special_tokens_mask[::-1].index(0)
    ids, places = frame.ids[:first], []
    for part in parts[:-1]:
        ids += network.tokenizer.encode(part.rstrip(" "))  # the space belongs to the missing word
        places.append(len(ids))
        ids.append(mask)
    return ids + network.tokenizer.encode(parts[-1]) + frame.ids[last:], places
