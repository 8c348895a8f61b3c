"""A steering vector as the mean difference of activations between contrasting texts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from lmtui.backends.intervention import Steering
from lmtui.inspection.job import InspectionJob
from lmtui.interpret.steering.pairs import ContrastPair
from lmtui.models.options import ModelInfo
from lmtui.result import Provenance, Result, sha256
from lmtui.tasks.building import encode_chat, encode_raw, use_chat
from lmtui.text.prompt import Message
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError, shortened
from lmtui.util.progress import Progress, Report

if TYPE_CHECKING:
    from lmtui.backends.control_vector import SteeringTarget
    from lmtui.inspection.network import InspectedModel
    from lmtui.inspection.view import Array, Point


_ANY_PROMPT = "Say something."


class _VectorFacts(Result, frozen=True, kw_only=True):
    layers: list[int]
    """Those after which it is added, from 1."""
    width: int
    pairs: int
    scale: float
    """What the pairs' mean difference was multiplied by, so that a strength of 1 is useful."""
    model: ModelInfo


class Vector(_VectorFacts, frozen=True, kw_only=True):
    """A steering vector that was written to a file."""

    path: str


class UnsavedVector(_VectorFacts, frozen=True, kw_only=True):
    gguf: bytes
    """The contents of its control-vector file."""

    def saved_as(self, path: str) -> Vector:
        facts = {name: getattr(self, name) for name in _VectorFacts.__struct_fields__}
        return Vector(path=path, **facts)


class MakeVector(InspectionJob[UnsavedVector], frozen=True):
    """Makes a vector from contrasting pairs, scaled so that a strength of 1 is useful."""

    pairs: list[ContrastPair]
    layers: list[int] | None = None
    """By default the middle third, where a model holds a text's meaning more than its words."""
    chat: bool | None = None
    """Whether each text is read as an answer in a chat. By default, if the model can chat."""
    system: str = ""

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[UnsavedVector]:
        import numpy as np

        from lmtui.backends.control_vector import ControlVector, encode
        from lmtui.inspection.view import Point, Site
        from lmtui.interpret.steering.calibration import useful_strength

        target, pairs = network.target(), self.pairs
        chosen = _layers(target, self.layers)
        points = [Point(Site.RESIDUAL, layer) for layer in chosen]
        total = np.zeros((len(points), target.width), np.float32)
        for done, pair in enumerate(pairs):
            report(Progress("Reading the pairs", done, len(pairs), "pairs"))
            total += self._difference(network, pair, points)
        if not np.isfinite(total).all():
            raise LmtuiError(f"{target.name} gives states that are not numbers. Try another dtype.")
        if not total.any():
            raise LmtuiError(
                f"{target.name} sees no difference between the two sides of these pairs."
            )
        means = dict(zip(chosen, total / np.float32(len(pairs)), strict=True))
        scale = useful_strength(network, means, report)
        directions = {layer: mean * np.float32(scale) for layer, mean in means.items()}
        yield UnsavedVector(
            gguf=encode(ControlVector(directions, target)),
            layers=chosen,
            width=target.width,
            pairs=len(pairs),
            scale=scale,
            model=network.info,
            provenance=Provenance.of(network.info, data={"pairs": sha256(pairs)}),
        )

    def _difference(
        self, network: InspectedModel, pair: ContrastPair, points: list[Point]
    ) -> Array:
        """Returns (layers, width). Each side is averaged from where the two part."""
        import numpy as np

        sides = [
            self._encode(network, pair.prompt, text) for text in (pair.positive, pair.negative)
        ]
        if (longest := max(map(len, sides))) > network.limit:
            raise LmtuiError(
                f"The pair that begins '{shortened(pair.positive)}' has {longest:,} tokens, and "
                f"the limit is {network.limit:,}. Shorten it."
            )
        parting = common_prefix(*sides)
        means = []
        for ids in sides:
            # The first position is an attention sink, whose state dwarfs the others.
            positions = range(max(1, min(parting, len(ids) - 1)), len(ids))
            means.append(np.mean(network.view.read(ids, points, positions), axis=1))
        difference: Array = means[0] - means[1]
        return difference

    def _encode(self, network: InspectedModel, prompt: str, text: str) -> list[int]:
        """Tokenizes a text as the model's answer in a chat, or else as what follows the prompt."""
        tokenizer, prompt = network.tokenizer, prompt or _ANY_PROMPT
        if not use_chat(tokenizer, self.chat):
            return encode_raw(tokenizer, "\n".join(filter(None, (self.system, prompt, text))))
        opening = [Message("system", self.system)] if self.system else []
        asked = encode_chat(tokenizer, [*opening, Message("user", prompt)], thinking=False)
        return asked + tokenizer.encode_continuation(text)


class MeasureVector(InspectionJob[float], frozen=True):
    """Finds the strength at which a vector is useful. It fails if that does not fit the model."""

    vector: Steering

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[float]:
        from lmtui.backends.control_vector import load, offsets
        from lmtui.interpret.steering.calibration import useful_strength

        directions = offsets([self.vector.at(1.0)], network.target())
        # Ours are scaled when they are made. Other tools' are as long as they happen to be.
        yield 1.0 if load(self.vector).is_scaled else useful_strength(network, directions, report)


def _layers(target: SteeringTarget, layers: Sequence[int] | None) -> list[int]:
    from lmtui.backends.control_vector import FIRST_LAYER

    if target.layers < FIRST_LAYER:
        raise LmtuiError(f"{target.name} has one layer, and a control vector starts at the second.")
    if layers is None:
        first = max(FIRST_LAYER, target.layers // 3 + 1)
        return list(range(first, max(first, 2 * target.layers // 3) + 1))
    if not layers or not all(FIRST_LAYER <= layer <= target.layers for layer in layers):
        raise LmtuiError(
            f"Choose layers from {FIRST_LAYER} to {target.layers} of {target.name}. A control "
            "vector has no place for layer 1."
        )
    return sorted(set(layers))
