"""A steering vector as the mean difference of activations between contrasting texts."""

from collections.abc import Sequence

import numpy as np

from lmtui.backends.control_vector import FIRST_LAYER, ControlVector, SteeringTarget
from lmtui.inspection.network import InspectedModel
from lmtui.inspection.view import Array, Point, Site
from lmtui.interpret.steering.calibration import useful_strength
from lmtui.interpret.steering.pairs import ContrastPair
from lmtui.tasks.building import encode_chat, encode_raw
from lmtui.text.prompt import Message
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError, shortened
from lmtui.util.progress import Progress, Report

_ANY_PROMPT = "Say something."


def make_vector(
    network: InspectedModel,
    target: SteeringTarget,
    pairs: Sequence[ContrastPair],
    layers: Sequence[int] | None,
    report: Report,
) -> tuple[ControlVector, float]:
    """The vector, which is useful at a strength of 1, and its multiple of the mean difference."""
    chosen = _layers(target, layers)
    points = [Point(Site.RESIDUAL, layer) for layer in chosen]
    total = np.zeros((len(points), target.width), np.float32)
    for done, pair in enumerate(pairs):
        report(Progress("Reading the pairs", done, len(pairs), "pairs"))
        total += _difference(network, pair, points)
    if not np.isfinite(total).all():
        raise LmtuiError(f"{target.name} gives states that are not numbers. Try another dtype.")
    if not total.any():
        raise LmtuiError(f"{target.name} sees no difference between the two sides of these pairs.")
    means = dict(zip(chosen, total / np.float32(len(pairs)), strict=True))
    scale = useful_strength(network, means, report)
    directions = {layer: mean * np.float32(scale) for layer, mean in means.items()}
    return ControlVector(directions, target), scale


def _layers(target: SteeringTarget, layers: Sequence[int] | None) -> list[int]:
    """By default the middle third, where a model holds a text's meaning more than its words."""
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


def _difference(network: InspectedModel, pair: ContrastPair, points: list[Point]) -> Array:
    """(layers, width). Each side is averaged over its tokens from where the two part."""
    sides = [_encode(network, pair.prompt, text) for text in (pair.positive, pair.negative)]
    if (longest := max(map(len, sides))) > network.limit:
        raise LmtuiError(
            f"The pair that begins '{shortened(pair.positive)}' has {longest:,} tokens, and the "
            f"limit is {network.limit:,}. Shorten it."
        )
    parting = common_prefix(*sides)
    means = []
    for ids in sides:
        # The first position is an attention sink, whose state dwarfs the others.
        positions = range(max(1, min(parting, len(ids) - 1)), len(ids))
        means.append(np.mean(network.view.read(ids, points, positions), axis=1))
    difference: Array = means[0] - means[1]
    return difference


def _encode(network: InspectedModel, prompt: str, text: str) -> list[int]:
    """As the model's own words: its answer in a chat, or else what follows the prompt."""
    tokenizer = network.tokenizer
    if tokenizer.chat_template is None:
        return encode_raw(tokenizer, f"{prompt or _ANY_PROMPT}\n{text}")
    asked = encode_chat(tokenizer, [Message("user", prompt or _ANY_PROMPT)], thinking=False)
    return asked + tokenizer.encode_continuation(text)
