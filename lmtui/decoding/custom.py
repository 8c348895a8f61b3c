"""A script's own logits processors, which are called as transformers calls its own."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.decoding.candidates import Candidates

LogitsProcessor = Callable[[Any, Any], Any]
"""It takes `input_ids`, (1, tokens), and `scores`, (1, vocabulary), and returns the new scores."""
LogitsProcessors = LogitsProcessor | Sequence[LogitsProcessor] | None


def as_processors(given: LogitsProcessors) -> tuple[LogitsProcessor, ...]:
    """Returns the processors in order, and refuses any that could not be called."""
    # transformers' `LogitsProcessorList` is both a list and a function.
    listed = tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)
    for each in listed:
        if not callable(each) or isinstance(each, type):
            raise LmtuiError(
                "logits_processor must be a function of (input_ids, scores), or a list of them, "
                f"not {each!r:.60}."
            )
        try:
            with suppress(ValueError):  # a built-in function may have no signature
                inspect.signature(each).bind("input_ids", "scores")
        except TypeError as error:
            raise LmtuiError(
                f"A function for logits_processor= must take (input_ids, scores): {error}."
            ) from None
    return listed


def apply_processors(
    processors: Sequence[LogitsProcessor], left: "Candidates", ids: Sequence[int], width: int
) -> "Candidates":
    """Runs processors on the tokens that are left. The others are minus infinity, and stay out."""
    import numpy as np
    import torch

    from lmtui.decoding.candidates import Candidates

    row = np.full((1, width), -np.inf, np.float32)
    row[0, left.ids] = left.scores
    input_ids, scores = torch.tensor([ids]), torch.from_numpy(row)
    for processor in processors:
        name = getattr(processor, "__name__", type(processor).__name__)
        result = processor(input_ids, scores)
        if not isinstance(result, torch.Tensor | np.ndarray) or result.shape != (1, width):
            found = tuple(getattr(result, "shape", ())) or type(result).__name__
            raise LmtuiError(
                f"The logits processor {name} must return scores of the shape (1, {width}), "
                f"and returned {found}."
            )
        scores = torch.as_tensor(result).detach().to("cpu", torch.float32)
        if not (scores < torch.inf).all():
            raise LmtuiError(f"The logits processor {name} returned NaN or plus infinity.")
    changed = scores[0].numpy()[left.ids]
    return Candidates(left.ids, changed).keep(changed > -np.inf)
