"""What an ablated head puts out, on every backend."""

from collections.abc import Callable, Iterable

import numpy as np

from lmtui.backends.control_vector import SAME_WEIGHTS, Array, SteeringTarget
from lmtui.backends.intervention import AblatedHead, MeanHead
from lmtui.util.errors import LmtuiError


def output_of(head: AblatedHead, width: int) -> Array:
    """Returns what takes the place of a head's output: zeros, or its mean."""
    if not isinstance(head, MeanHead):
        return np.zeros(width, np.float32)
    if head.over is None:
        raise LmtuiError(
            f"{head} takes its mean over a task's prompts, and here there is no task. Save the "
            f"means with `lmtui heads --task TASK --save-means FILE.json`, and give "
            f"{head}=FILE.json."
        )
    if len(head.output) != 4 * width or not np.isfinite(mean := _floats(head.output)).all():
        raise LmtuiError(f"The mean of head {head.place} is not {width} numbers. Measure it again.")
    return mean


def ablate(heads: Iterable[AblatedHead], outputs: Array) -> Array:
    """Overwrites these heads in one layer's outputs, which are (tokens, heads, head width)."""
    for each in heads:
        outputs[:, each.head - 1] = output_of(each, outputs.shape[-1])
    return outputs


def fingerprint_of(target: SteeringTarget) -> bytes:
    return np.array(target.fingerprint[::4], np.float32).tobytes()


def check_means(heads: Iterable[AblatedHead], target: Callable[[], SteeringTarget]) -> None:
    """Refuses a mean that was measured on a model with unrelated weights."""
    for head in heads:
        if not isinstance(head, MeanHead) or head.over is None:
            continue
        own, other = _floats(head.fingerprint), _floats(fingerprint_of(model := target()))
        least = SAME_WEIGHTS * np.linalg.norm(own) * np.linalg.norm(other)
        if own.size and other.size and (own.size != other.size or own @ other < least):
            raise LmtuiError(
                f"The mean of head {head.place} was measured on {head.over.model}, and does not "
                f"fit {model.name}. Measure it on this model, or switch the head on again."
            )


def _floats(data: bytes) -> Array:
    return np.frombuffer(data, np.float32, len(data) // 4).copy()
