"""The Python API of the Inspect views."""

from collections.abc import Sequence

from lmtui.inspection import attention, classes, lens, masks, vectors
from lmtui.inspection.network import Network
from lmtui.inspection.results import Attention, Classes, Filled, Lens, Neighbours, Similarity


class Inspector(Network):
    """A causal or a masked model on PyTorch. `lmtui.inspect` opens one."""

    def neighbours(self, word: str, *, top: int = 10) -> Neighbours:
        return vectors.neighbours(self, word, top)

    def similar(
        self, word: str, sentences: Sequence[str], *, layer: int | None = None
    ) -> Similarity:
        return vectors.similarity(self, word, sentences, layer)

    def attention(self, text: str | list[int], *, layer: int = 1, head: int = 1) -> Attention:
        return attention.attention(self, text, layer, head)

    def lens(self, text: str | list[int], *, position: int = -1, top: int = 5) -> Lens:
        return lens.lens(self, text, position, top)

    def fill(self, text: str, *, top: int = 10, seed: int | None = None) -> Filled:
        """Guess each [MASK]. With a seed, mask 15% of the text at random and score the guesses."""
        if seed is None:
            return masks.fill(self, text, top)
        return masks.fill_at_random(self, text, top, seed)

    def classify(self, text: str) -> Classes:
        return classes.classify(self, text)
