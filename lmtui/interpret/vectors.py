"""Tokens as vectors: fixed in the embedding table, and in context further up."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from lmtui.inspection.job import InspectionJob
from lmtui.result import Result
from lmtui.util.errors import LmtuiError, check_utf8
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.inspection.network import InspectedModel
    from lmtui.inspection.view import Array


MAX_SENTENCES = 32
_BLOCK = 8192
"""Rows of the embedding table at a time, since all in fp32 may not fit beside the model."""


class Neighbour(Struct, frozen=True):
    id: int
    text: str
    cosine: float


class Neighbours(Result, frozen=True):
    model: str
    word: str
    pieces: list[str]
    """The word's tokens, whose embeddings are averaged."""
    neighbours: list[Neighbour]
    engine: str = ""
    """The backend and the precision, as in `llama.cpp Q8_0`, and any adapter."""


class Similarity(Result, frozen=True):
    model: str
    word: str
    layer: int
    cosine: list[list[float]]
    layers: list[list[list[float]]]
    """The matrix of every layer. Layer 0 is the embeddings."""
    engine: str = ""
    sentences: list[str] = []


class FindNeighbours(InspectionJob[Neighbours], frozen=True):
    """Finds the tokens whose embeddings are nearest to a word's."""

    word: str
    top: int = 20

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[Neighbours]:
        import numpy as np

        from lmtui.inspection.network import check_top, largest

        word, top = self.word, self.top
        check_top(top)
        check_utf8(word, "The word")
        if not word.strip() or not (
            ids := network.tokenizer.encode_continuation(f" {word.strip()}")
        ):
            raise LmtuiError("The word is empty. Give a word to look up.")
        view = network.view
        size = min(network.tokenizer.size, view.vocabulary)
        if max(ids) >= size:
            raise LmtuiError(f"{network.name} has no embedding for a token of '{word[:80]}'.")
        pieces = [view.embeddings(token, token + 1)[0] for token in network.ids_of(ids)]
        vector = _unit(np.mean(pieces, axis=0))
        blocks = (view.embeddings(at, min(at + _BLOCK, size)) for at in range(0, size, _BLOCK))
        cosines = np.concatenate([_unit(block) @ vector for block in blocks])
        nearest = [token for token in largest(cosines, top + len(ids)) if token not in ids]
        found = [
            Neighbour(token, network.name_of(token), float(cosines[token])) for token in nearest
        ]
        names = list(map(network.name_of, ids))
        yield Neighbours(
            network.name,
            word,
            names,
            found[:top],
            network.engine,
            provenance=network.provenance(word),
        )


class CompareVectors(InspectionJob[Similarity], frozen=True):
    """Compares a word's vectors across sentences, in every layer."""

    word: str
    sentences: list[str]
    layer: int | None = None
    """The one to show first. By default, the last."""

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[Similarity]:
        import numpy as np

        from lmtui.inspection.view import Point, Site

        word, sentences, layer = self.word, self.sentences, self.layer
        if not word.strip() or not 0 < len(sentences) <= MAX_SENTENCES:
            raise LmtuiError(f"Give a word, and from 1 to {MAX_SENTENCES} sentences that use it.")
        uses = [_find_word(network, word, each, number) for number, each in enumerate(sentences, 1)]
        view = network.view
        if layer is None:
            layer = view.layers
        if not -view.layers - 1 <= layer <= view.layers:
            raise LmtuiError(f"{network.name} has layers from 0 to {view.layers}, not {layer}.")
        # As in transformers' hidden_states, the last layer's has been through the final norm.
        points = [Point(Site.RESIDUAL, number) for number in range(view.layers)]
        points.append(Point(Site.FINAL, view.layers))
        by_sentence = [
            [states.mean(axis=0) for states in view.read(ids, points, places)]
            for ids, places in uses
        ]
        layers = [_cosines(np.stack(vectors)) for vectors in zip(*by_sentence, strict=True)]
        layer %= len(layers)
        yield Similarity(
            network.name,
            word,
            layer,
            layers[layer],
            layers,
            network.engine,
            sentences,
            provenance=network.provenance(word, *sentences),
        )


def _find_word(
    network: InspectedModel, word: str, sentence: str, number: int
) -> tuple[list[int], list[int]]:
    """Returns the ids that a word's vectors depend on, and the places of its first use."""
    # Scripts that put no spaces between words have no edges to look for.
    letter = r"[^\W\u0e00-\u0eff\u3040-\u9fff]"
    pattern = re.compile(rf"(?<!{letter}){re.escape(word.strip())}(?!{letter})", re.IGNORECASE)
    if not pattern.search(sentence):
        raise LmtuiError(f"Sentence {number} does not have the word '{word}': {sentence[:80]}")
    encoding = network.encode(sentence)
    match = pattern.search(encoding.text)
    start, end = match.span() if match else (0, 0)
    places = [at for at, (a, b) in enumerate(encoding.offsets) if a < end and b > start]
    if not places:
        raise LmtuiError(f"{network.name} has no token for '{word}'. Try another word.")
    # What follows could still change a causal model's rounding, most of all when it is quantized.
    ids = encoding.ids[: places[-1] + 1] if network.causal else encoding.ids
    return network.ids_of(ids), places


def _unit(vectors: Array) -> Array:
    import numpy as np

    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    units: Array = vectors / np.maximum(lengths, 1e-12)
    return units


def _cosines(vectors: Array) -> list[list[float]]:
    import numpy as np

    if not np.isfinite(vectors).all():
        raise LmtuiError("The model gives vectors that are not numbers. Try another dtype.")
    units = _unit(vectors.astype(np.float64))
    matrix: list[list[float]] = (units @ units.T).clip(-1, 1).tolist()
    return matrix
