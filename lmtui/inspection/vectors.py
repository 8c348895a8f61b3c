"""Tokens as vectors: fixed in the embedding table, and in context further up."""

import re
from collections.abc import Sequence

import torch

from lmtui.errors import LmtuiError
from lmtui.inspection.network import Network
from lmtui.inspection.results import MAX_SENTENCES, Neighbour, Neighbours, Similarity


def neighbours(network: Network, word: str, top: int) -> Neighbours:
    tokenizer = network.tokenizer
    if not word.strip() or not (ids := tokenizer.encode_continuation(f" {word.strip()}")):
        raise LmtuiError("The word is empty. Give a word to look up.")
    with torch.inference_mode():
        table = network.model.get_input_embeddings().weight[: tokenizer.size]
        vector = table[ids].float().mean(0)
        blocks = table.split(8192)  # a whole table in fp32 may not fit beside the model
        cosines = torch.cat(
            [torch.cosine_similarity(each.float(), vector[None]) for each in blocks]
        )
        best = cosines.topk(min(top + len(ids), len(cosines)))
    pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    found = [Neighbour(t, network.name_of(t), cosine) for t, cosine in pairs if t not in ids]
    return Neighbours(network.name, word, list(map(network.name_of, ids)), found[:top])


def similarity(
    network: Network, word: str, sentences: Sequence[str], layer: int | None
) -> Similarity:
    spans = find_word(word, sentences)
    vectors = []  # (sentences, layers, width)
    for sentence, (start, end) in zip(sentences, spans, strict=True):
        encoding = network.encode(sentence)
        places = [at for at, (a, b) in enumerate(encoding.offsets) if a < end and b > start]
        if not places:
            raise LmtuiError(f"{network.name} has no token for '{word}'. Try another word.")
        states = network.run(encoding.ids, output_hidden_states=True).hidden_states
        vectors.append(torch.stack([state[0, places].float().mean(0).cpu() for state in states]))
    units = torch.nn.functional.normalize(torch.stack(vectors, dim=1).double(), dim=2)
    layers = (units @ units.mT).clamp(-1, 1).tolist()
    layer = len(layers) - 1 if layer is None else layer
    if not -len(layers) <= layer < len(layers):
        raise LmtuiError(f"{network.name} has layers from 0 to {len(layers) - 1}, not {layer}.")
    return Similarity(network.name, word, layer % len(layers), layers[layer], layers)


def find_word(word: str, sentences: Sequence[str]) -> list[tuple[int, int]]:
    """The characters of its first use in each sentence, as a whole word if it is one."""
    if not word.strip() or not 0 < len(sentences) <= MAX_SENTENCES:
        raise LmtuiError(f"Give a word, and from 1 to {MAX_SENTENCES} sentences that use it.")
    # Scripts that put no spaces between words have no edges to look for.
    letter = r"[^\W\u0e00-\u0eff\u3040-\u9fff]"
    pattern = re.compile(rf"(?<!{letter}){re.escape(word.strip())}(?!{letter})", re.IGNORECASE)
    spans = []
    for number, sentence in enumerate(sentences, 1):
        if not (match := pattern.search(sentence)):
            raise LmtuiError(f"Sentence {number} does not have the word '{word}': {sentence[:80]}")
        spans.append(match.span())
    return spans
